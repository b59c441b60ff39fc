//! Statements on many rows at once, by primary key.
//!
//! Servers cache statements by their text, so batches come only in sizes that are powers of two.

use tao_model::within_bytes;

use super::connection::{Connection, Dialect, Param};
use super::error_class::BAD_NULL;
use super::locked_tables::Access;
use super::row::Row;
use crate::{Result, StoreError};

pub const MAX_BATCH_ROWS: usize = 256;
/// MySQL's packet limit is 16 MiB or more, and the last row of a batch may add 1 MiB.
const MAX_BATCH_BYTES: usize = 4 << 20;
const MAX_BATCH_PARAMS: usize = 4096;

#[derive(Clone, Copy)]
pub struct Table<'a> {
    pub name: &'a str,
    /// The primary key, or for reads a prefix of it.
    pub key: &'a [&'a str],
    pub values: &'a [&'a str],
}

/// A key, or a key and then its values.
pub type Tuple<'a> = Vec<Param<'a>>;

/// What follows the key condition of a read.
#[derive(Clone, Copy, Default)]
pub struct Suffix<'a> {
    pub sql: &'a str,
    pub params: &'a [Param<'a>],
}

impl<'a> Suffix<'a> {
    pub fn sql(sql: &'a str) -> Self {
        Self { sql, params: &[] }
    }
}

impl Table<'_> {
    /// The rows with the given distinct keys: key columns first, then the values.
    pub async fn select<T>(
        self,
        connection: &mut Connection,
        keys: Vec<Tuple<'_>>,
        suffix: Suffix<'_>,
        mut convert: impl FnMut(&Row) -> Result<T>,
    ) -> Result<Vec<T>> {
        let (locks_rows, mut rows) = (connection.locks_rows, Vec::new());
        let is_write = locks_rows || suffix.sql.starts_with("FOR UPDATE");
        let access = if is_write { Access::Write } else { Access::Read };
        for batch in keys.chunks(MAX_BATCH_ROWS) {
            let (mut sql, params) = self.selection(connection.dialect(), batch, suffix);
            sql.push_str(if locks_rows { " FOR UPDATE NOWAIT" } else { "" });
            self.check_unlocked(connection, access, batch)?;
            let mut found = connection.select(&sql, &params, &mut convert).await;
            if locks_rows && let Err(StoreError::Locked(_)) = found {
                self.lock_or_name(connection, batch)
                    .await
                    .map_err(|error| self.blame(connection, access, batch, error))?;
                // Fail even so, because MariaDB may have rolled back the whole transaction.
                let cause = "another session had locked a row for a moment".into();
                found = Err(StoreError::locked(cause, self.locks_of(batch)));
            }
            rows.extend(found.map_err(|error| self.blame(connection, access, batch, error))?);
        }
        Ok(rows)
    }

    /// The statement that reads one batch of keys.
    pub fn selection<'p>(
        self,
        dialect: Dialect,
        keys: &[Tuple<'p>],
        suffix: Suffix<'p>,
    ) -> (String, Vec<Param<'p>>) {
        // Without the hint, MySQL scans a small table and waits for unrelated locked rows.
        let hint = if dialect == Dialect::MySql { "FORCE INDEX (PRIMARY)" } else { "" };
        let (condition, mut params) = self.matching(dialect, keys);
        params.extend_from_slice(suffix.params);
        let (columns, name) = (self.columns(), self.name);
        (format!("SELECT {columns} FROM {name} {hint} WHERE {condition} {}", suffix.sql), params)
    }

    async fn change(
        self,
        connection: &mut Connection,
        rows: &[Tuple<'_>],
        (sql, params): (&str, &[Param<'_>]),
    ) -> Result<()> {
        self.check_unlocked(connection, Access::Write, rows)?;
        let changed = connection.execute(sql, params).await;
        changed.map_err(|error| self.blame(connection, Access::Write, rows, error))
    }

    pub async fn delete(self, connection: &mut Connection, keys: Vec<Tuple<'_>>) -> Result<()> {
        let (dialect, name) = (connection.dialect(), self.name);
        for batch in keys.chunks(MAX_BATCH_ROWS) {
            let (condition, params) = self.matching(dialect, batch);
            let sql = match dialect {
                // Only the multi-table form of DELETE takes an index hint.
                Dialect::MySql => {
                    format!("DELETE {name} FROM {name} FORCE INDEX (PRIMARY) WHERE {condition}")
                }
                Dialect::Sqlite => format!("DELETE FROM {name} WHERE {condition}"),
            };
            self.change(connection, batch, (&sql, &params)).await?;
        }
        Ok(())
    }

    /// Gives each key its values, or deletes it if it has none.
    pub async fn set(
        self,
        connection: &mut Connection,
        rows: Vec<(Tuple<'_>, Option<Tuple<'_>>)>,
    ) -> Result<()> {
        let (mut deleted, mut written) = (Vec::new(), Vec::new());
        for (mut key, values) in rows {
            let target = if values.is_some() { &mut written } else { &mut deleted };
            key.extend(values.into_iter().flatten());
            target.push(key);
        }
        self.delete(connection, deleted).await?;
        self.upsert(connection, written).await
    }

    /// Inserts rows whose keys are known to be new. A duplicate is tao's fault, not the caller's.
    pub async fn insert(self, connection: &mut Connection, rows: Vec<Tuple<'_>>) -> Result<()> {
        self.write(connection, &rows, "").await.map_err(|error| match error {
            StoreError::Duplicate(cause) => StoreError::Fault(cause),
            error => error,
        })
    }

    /// Inserts or updates rows by primary key only. If an operator has added a unique index,
    /// MySQL's `ON DUPLICATE KEY` could update a different row that has the same value. So the
    /// statement compares the keys, and on a mismatch fails by assigning NULL to a key column.
    pub async fn upsert(self, connection: &mut Connection, rows: Vec<Tuple<'_>>) -> Result<()> {
        let each = |columns: &[&str], form: fn(&str) -> String| {
            columns.iter().map(|column| form(column)).collect::<Vec<_>>().join(", ")
        };
        // SQLite needs an assignment, so a table without values assigns its key to itself.
        let assigned = if self.values.is_empty() { self.key } else { self.values };
        let (key, first) = (self.key.join(", "), self.key[0]);
        let on_conflict = match connection.dialect() {
            Dialect::MySql => format!(
                "ON DUPLICATE KEY UPDATE {first} = IF(({key}) = ({}), {first}, NULL){}",
                each(self.key, |c| format!("VALUES({c})")),
                self.values.iter().map(|c| format!(", {c} = VALUES({c})")).collect::<String>(),
            ),
            Dialect::Sqlite => format!(
                "ON CONFLICT ({key}) DO UPDATE SET {}",
                each(assigned, |c| format!("{c} = excluded.{c}"))
            ),
        };
        match self.write(connection, &rows, &on_conflict).await {
            // Retry as a plain insert, whose error names the index. The caller rolls both back.
            Err(error @ StoreError::Constraint(_)) if connection.last_error == Some(BAD_NULL) => {
                self.write(connection, &rows, "").await.and(Err(error))
            }
            result => result,
        }
    }

    async fn write(
        self,
        connection: &mut Connection,
        mut rows: &[Tuple<'_>],
        on_conflict: &str,
    ) -> Result<()> {
        let tuple = placeholders(self.key.len() + self.values.len());
        while let Some(fitting) = fitting_rows(rows).checked_ilog2() {
            let (batch, rest) = rows.split_at(1 << fitting);
            let tuples = vec![tuple.as_str(); batch.len()].join(",");
            let sql = format!(
                "INSERT INTO {} ({}) VALUES {tuples} {on_conflict}",
                self.name,
                self.columns()
            );
            self.change(connection, batch, (&sql, &batch.concat())).await?;
            rows = rest;
        }
        Ok(())
    }

    fn columns(self) -> String {
        [self.key, self.values].concat().join(", ")
    }

    /// A condition for the keys, padded to a fixed size by repeating the last.
    fn matching<'p>(self, dialect: Dialect, keys: &[Tuple<'p>]) -> (String, Vec<Param<'p>>) {
        let size = keys.len().next_power_of_two();
        let padded = keys.iter().chain(keys.last().into_iter().cycle()).take(size);
        let (columns, tuple) = (self.key.join(", "), placeholders(self.key.len()));
        let condition = match dialect {
            Dialect::MySql => format!("({columns}) IN ({})", vec![tuple; size].join(",")),
            // SQLite scans the table for an IN list of rows.
            Dialect::Sqlite => {
                format!("({})", vec![format!("({columns}) = {tuple}"); size].join(" OR "))
            }
        };
        (condition, padded.flatten().cloned().collect())
    }
}

fn placeholders(count: usize) -> String {
    format!("({})", vec!["?"; count].join(","))
}

fn fitting_rows(rows: &[Tuple<'_>]) -> usize {
    let size = |param: &Param<'_>| match param {
        Param::Text(text) => text.len(),
        Param::Blob(bytes) => bytes.len(),
        _ => 8,
    };
    let most = MAX_BATCH_ROWS.min(MAX_BATCH_PARAMS / rows.first().map_or(1, Vec::len));
    within_bytes(rows.iter().take(most), MAX_BATCH_BYTES, |row| row.iter().map(size).sum()).count()
}

/// The condition for rows whose `key` follows `after`, or nothing if `after` is empty. MySQL and
/// SQLite each need a different form of the comparison to seek in the index.
pub fn following<'a>(dialect: Dialect, key: &[&str], after: Tuple<'a>) -> (String, Tuple<'a>) {
    let Some((last, firsts)) = key.split_last().filter(|_| !after.is_empty()) else {
        return Default::default();
    };
    if dialect == Dialect::Sqlite {
        return (format!("AND ({}) > {}", key.join(", "), placeholders(key.len())), after);
    }
    let nest = |inner, column| format!("({column} > ? OR ({column} = ? AND {inner}))");
    let condition = firsts.iter().rev().fold(format!("{last} > ?"), nest);
    let mut params: Vec<_> = after.into_iter().flat_map(|value| [value.clone(), value]).collect();
    params.pop();
    (format!("AND {condition}"), params)
}
