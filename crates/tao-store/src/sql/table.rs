//! Statements on many rows at once, by primary key.
//!
//! Servers cache statements by their text, so batches come only in sizes that are powers of two.

use tao_model::within_bytes;

use super::connection::{Connection, Dialect, Param};
use super::row::Row;
use crate::Result;

const MAX_BATCH_ROWS: usize = 256;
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

impl Table<'_> {
    /// The rows with the given distinct keys: key columns first, then the values.
    pub async fn select<T>(
        self,
        connection: &mut Connection,
        keys: Vec<Tuple<'_>>,
        suffix: Suffix<'_>,
        mut convert: impl FnMut(&Row) -> Result<T>,
    ) -> Result<Vec<T>> {
        let dialect = connection.dialect();
        // On a small table MySQL would rather scan, and so wait for rows that others have locked.
        let hint = if dialect == Dialect::MySql { "FORCE INDEX (PRIMARY)" } else { "" };
        let mut rows = Vec::new();
        for batch in keys.chunks(MAX_BATCH_ROWS) {
            let (condition, mut params) = self.matching(dialect, batch);
            params.extend_from_slice(suffix.params);
            let sql = format!(
                "SELECT {} FROM {} {hint} WHERE {condition} {}",
                self.columns(),
                self.name,
                suffix.sql
            );
            rows.extend(connection.select(&sql, &params, &mut convert).await?);
        }
        Ok(rows)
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
            connection.execute(&sql, &params).await?;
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

    pub async fn insert(self, connection: &mut Connection, rows: Vec<Tuple<'_>>) -> Result<()> {
        self.write(connection, &rows, "").await
    }

    pub async fn upsert(self, connection: &mut Connection, rows: Vec<Tuple<'_>>) -> Result<()> {
        // With no value to assign, assigning a key column to itself says the same.
        let assigned = if self.values.is_empty() { self.key } else { self.values };
        let assign = |form: fn(&str) -> String| {
            assigned.iter().map(|c| form(c)).collect::<Vec<_>>().join(", ")
        };
        let on_conflict = match connection.dialect() {
            Dialect::MySql => {
                format!("ON DUPLICATE KEY UPDATE {}", assign(|c| format!("{c} = VALUES({c})")))
            }
            Dialect::Sqlite => {
                format!("ON CONFLICT DO UPDATE SET {}", assign(|c| format!("{c} = excluded.{c}")))
            }
        };
        self.write(connection, &rows, &on_conflict).await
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
            connection.execute(&sql, &batch.concat()).await?;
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

/// The condition for rows whose `key` follows `after`, if that is not empty. Each server seeks
/// straight to a key only when it is spelled its own way.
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
