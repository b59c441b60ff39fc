//! Statements on rows by primary key, gathered so that they reach MySQL in one round trip.
//!
//! The server stops at the first statement that fails. Each statement carries what is needed to
//! explain its failure, such as the ids that a lock on its table would block.

use std::time::Duration;

use tao_model::within_bytes;

use super::connection::{Connection, Dialect};
use super::error_class::{BAD_NULL, QUERY_TIMEOUTS};
use super::locked_tables::Access;
use super::locking::{self, LockCheck, Target};
use super::param::Param;
use super::row::Row;
use super::table::{Suffix, Table, Tuple, placeholders};
use crate::{Result, StoreError};

/// The most rows in one statement. SQLite limits the depth of a condition to 1,000.
pub const MAX_ROWS: usize = 512;
const MAX_PARAMS: usize = 8192;
/// A statement may pass this size by its last row, of up to 2 MiB, and a round trip may pass it by
/// its last statement. MySQL would take 16 MiB, but each lane holds several copies of the text.
const MAX_BYTES: usize = 1 << 20;

/// `T` tells the caller which read a row comes from.
pub struct Script<'a, T = ()> {
    dialect: Dialect,
    steps: Vec<Step<'a, T>>,
}

struct Step<'a, T> {
    sql: String,
    params: Vec<Param<'a>>,
    target: Target,
    kind: Kind<T>,
}

enum Kind<T> {
    Read(T),
    /// `patient_sql` is the statement without its time limit, if it has one.
    Lock {
        tag: T,
        check: LockCheck,
        patient_sql: Option<String>,
    },
    Change,
    Insert,
    /// The first `insert_len` bytes of the SQL are a plain insert.
    Upsert {
        insert_len: usize,
    },
}

impl<'a, T: Copy + Send + Sync> Script<'a, T> {
    pub fn new(connection: &Connection) -> Self {
        Self { dialect: connection.dialect(), steps: Vec::new() }
    }

    /// Reads the rows with the given distinct keys: key columns first, then the values.
    pub fn select(&mut self, tag: T, table: Table<'_>, keys: &[Tuple<'a>], suffix: Suffix<'a>) {
        let access =
            if suffix.sql.starts_with("FOR UPDATE") { Access::Write } else { Access::Read };
        for batch in keys.chunks(MAX_ROWS) {
            let (sql, mut params) = self.selection(table, batch);
            params.extend_from_slice(suffix.params);
            let (sql, target) =
                (format!("{sql} {}", suffix.sql), Target::new(table, access, batch));
            self.steps.push(Step { sql, params, target, kind: Kind::Read(tag) });
        }
    }

    /// Like [`Self::select`], but locks the rows. If another session holds any of them for longer
    /// than `wait`, the error names those. SQLite's writer already holds the whole database.
    pub fn lock(&mut self, tag: T, table: Table<'_>, keys: &[Tuple<'a>], wait: Duration) {
        if self.dialect == Dialect::Sqlite {
            return self.select(tag, table, keys, Suffix::default());
        }
        for batch in keys.chunks(MAX_ROWS) {
            let (select, params) = self.selection(table, batch);
            let (check, locking) =
                (LockCheck::new(table, &select), format!("{select} {}", locking::FOR_UPDATE));
            let (sql, patient_sql) = match wait {
                Duration::ZERO => (locking + " NOWAIT", None),
                _ => (locking::within(&locking, wait), Some(locking)),
            };
            let target = Target::new(table, Access::Write, batch);
            self.steps.push(Step {
                sql,
                params,
                target,
                kind: Kind::Lock { tag, check, patient_sql },
            });
        }
    }

    /// Reads the table's columns from the rows that `source` selects. It begins with `FROM`, and `key`
    /// only serves to explain a lock.
    pub fn select_from(
        &mut self,
        tag: T,
        table: Table<'_>,
        key: Tuple<'_>,
        (source, params): (String, Tuple<'a>),
    ) {
        let (sql, target) = (
            format!("SELECT {} {source}", table.columns()),
            Target::new(table, Access::Read, &[key]),
        );
        self.steps.push(Step { sql, params, target, kind: Kind::Read(tag) });
    }

    /// Reads one row if the table has any.
    pub fn select_any(&mut self, tag: T, table: Table<'_>) {
        self.select_unkeyed(tag, table, format!("SELECT 1 FROM {} LIMIT 1", table.name));
    }

    /// Reads the whole of a small table.
    pub fn select_all(&mut self, tag: T, table: Table<'_>) {
        self.select_unkeyed(tag, table, format!("SELECT {} FROM {}", table.columns(), table.name));
    }

    fn select_unkeyed(&mut self, tag: T, table: Table<'_>, sql: String) {
        let target = Target::new(table, Access::Read, &[]);
        self.steps.push(Step { sql, params: Vec::new(), target, kind: Kind::Read(tag) });
    }

    fn selection(&self, table: Table<'_>, keys: &[Tuple<'a>]) -> (String, Vec<Param<'a>>) {
        let ((condition, params), hint) =
            (table.matching(self.dialect, keys), self.dialect.by_primary_key());
        (format!("SELECT {} FROM {} {hint} WHERE {condition}", table.columns(), table.name), params)
    }

    /// Runs the statements in order, and passes each row to `on_row`. After a lock has timed out
    /// and then turned out to be free, a row may be passed twice.
    pub async fn read(
        mut self,
        connection: &mut Connection,
        on_row: &mut (dyn FnMut(T, &Row) -> Result<()> + Send),
    ) -> Result<()> {
        self.steps.iter().try_for_each(|step| step.target.check_unlocked(connection))?;
        let mut first = 0;
        while first < self.steps.len() {
            let size = |step: &&Step<'_, T>| step.sql.len() + literal_bytes(&step.params);
            let steps: Vec<_> = within_bytes(self.steps[first..].iter(), MAX_BYTES, size).collect();
            let statements: Vec<_> = steps.iter().map(|step| (&*step.sql, &*step.params)).collect();
            let take = &mut |index: usize, row: &Row| match steps[index].kind {
                Kind::Read(tag) | Kind::Lock { tag, .. } => on_row(tag, row),
                Kind::Change | Kind::Insert | Kind::Upsert { .. } => Ok(()),
            };
            connection.last_error = None;
            match connection.run(&statements, take).await {
                Ok(()) => first += steps.len(),
                Err((index, error)) => {
                    first += index;
                    let step = &mut self.steps[first];
                    let recovered = step.recover(connection, error).await;
                    recovered.map_err(|error| step.target.blame(connection, error))?;
                }
            }
        }
        Ok(())
    }
}

impl<'a> Script<'a> {
    pub fn delete(&mut self, table: Table<'_>, keys: &[Tuple<'a>]) {
        for batch in keys.chunks(MAX_ROWS) {
            let (condition, params) = table.matching(self.dialect, batch);
            self.delete_where(table, batch, &condition, params);
        }
    }

    /// `keys` are those of the rows, or prefixes of them. They only serve to explain a lock.
    pub fn delete_where(
        &mut self,
        table: Table<'_>,
        keys: &[Tuple<'_>],
        condition: &str,
        params: Vec<Param<'a>>,
    ) {
        let name = table.name;
        let sql = match self.dialect {
            // Only the multi-table form of DELETE takes an index hint.
            Dialect::MySql => {
                format!("DELETE {name} FROM {name} FORCE INDEX (PRIMARY) WHERE {condition}")
            }
            Dialect::Sqlite => format!("DELETE FROM {name} WHERE {condition}"),
        };
        let target = Target::new(table, Access::Write, keys);
        self.steps.push(Step { sql, params, target, kind: Kind::Change });
    }

    /// Gives each key its values, or deletes it if it has none.
    pub fn set(
        &mut self,
        table: Table<'_>,
        rows: impl IntoIterator<Item = (Tuple<'a>, Option<Tuple<'a>>)>,
    ) {
        let (mut deleted, mut written) = (Vec::new(), Vec::new());
        for (mut key, values) in rows {
            let target = if values.is_some() { &mut written } else { &mut deleted };
            key.extend(values.into_iter().flatten());
            target.push(key);
        }
        self.delete(table, &deleted);
        self.upsert(table, written);
    }

    /// Changes rows that exist, in a table with one key column and one value. MySQL does this at
    /// three quarters of the cost of an upsert.
    pub fn update(&mut self, table: Table<'_>, rows: Vec<Tuple<'a>>) {
        let (name, key, value) = (table.name, table.key[0], table.values[0]);
        let most = if self.dialect == Dialect::MySql { MAX_ROWS } else { 1 };
        for batch in rows.chunks(most) {
            let list = vec!["?"; batch.len()].join(",");
            let (sql, columns): (_, &[usize]) = match self.dialect {
                Dialect::MySql => (
                    format!(
                        "UPDATE {name} FORCE INDEX (PRIMARY) SET {value} = ELT(FIELD({key}, {list}), {list}) WHERE {key} IN ({list})"
                    ),
                    &[0, 1, 0],
                ),
                Dialect::Sqlite => {
                    (format!("UPDATE {name} SET {value} = ? WHERE {key} = ?"), &[1, 0])
                }
            };
            let column = |&index: &usize| batch.iter().map(move |row| row[index].clone());
            let params = columns.iter().flat_map(column).collect();
            let target = Target::new(table, Access::Write, batch);
            self.steps.push(Step { sql, params, target, kind: Kind::Change });
        }
    }

    /// Inserts rows whose keys are known to be new. A duplicate is tao's fault, not the caller's.
    pub fn insert(&mut self, table: Table<'_>, rows: Vec<Tuple<'a>>) {
        self.add_rows(table, rows, "");
    }

    /// Inserts or updates rows by primary key only. If an operator has added a unique index,
    /// MySQL's `ON DUPLICATE KEY` could update a different row that has the same value. So the
    /// statement compares the keys, and on a mismatch fails by assigning NULL to a key column.
    pub fn upsert(&mut self, table: Table<'_>, rows: Vec<Tuple<'a>>) {
        if rows.is_empty() {
            return;
        }
        let each = |columns: &[&str], form: fn(&str) -> String| {
            columns.iter().map(|column| form(column)).collect::<Vec<_>>().join(", ")
        };
        // SQLite needs an assignment, so a table without values assigns its key to itself.
        let assigned = if table.values.is_empty() { table.key } else { table.values };
        let (key, first) = (table.key.join(", "), table.key[0]);
        let on_conflict = match self.dialect {
            Dialect::MySql => format!(
                " ON DUPLICATE KEY UPDATE {first} = IF(({key}) = ({}), {first}, NULL){}",
                each(table.key, |c| format!("VALUES({c})")),
                table.values.iter().map(|c| format!(", {c} = VALUES({c})")).collect::<String>(),
            ),
            Dialect::Sqlite => format!(
                " ON CONFLICT ({key}) DO UPDATE SET {}",
                each(assigned, |c| format!("{c} = excluded.{c}"))
            ),
        };
        self.add_rows(table, rows, &on_conflict);
    }

    fn add_rows(&mut self, table: Table<'_>, rows: Vec<Tuple<'a>>, on_conflict: &str) {
        let (width, mut rows) = (table.key.len() + table.values.len(), rows.into_iter());
        while rows.len() > 0 {
            let most = rows.as_slice().iter().take(MAX_ROWS.min(MAX_PARAMS / width));
            let fitting = within_bytes(most, MAX_BYTES, |row| literal_bytes(row)).count();
            // SQLite caches statements by their text, so it gets only a few sizes.
            let count =
                if self.dialect == Dialect::Sqlite { 1 << fitting.ilog2() } else { fitting };
            let target = Target::new(table, Access::Write, &rows.as_slice()[..count]);
            let tuples = vec![&*placeholders(width); count].join(",");
            let insert =
                format!("INSERT INTO {} ({}) VALUES {tuples}", table.name, table.columns());
            let kind = if on_conflict.is_empty() {
                Kind::Insert
            } else {
                Kind::Upsert { insert_len: insert.len() }
            };
            let params = rows.by_ref().take(count).flatten().collect();
            self.steps.push(Step { sql: insert + on_conflict, params, target, kind });
        }
    }

    pub async fn write(self, connection: &mut Connection) -> Result<()> {
        self.read(connection, &mut |(), _| Ok(())).await
    }
}

impl<T> Step<'_, T> {
    /// Returns the error that best explains the step's failure, or `Ok` if it should run again.
    async fn recover(&mut self, connection: &mut Connection, error: StoreError) -> Result<()> {
        let has_timed_out = connection.last_error.is_some_and(|it| QUERY_TIMEOUTS.contains(&it));
        match (&mut self.kind, error) {
            (Kind::Lock { check, patient_sql: patient_sql @ Some(_), .. }, _) if has_timed_out => {
                check.lock_or_name(connection, &self.params).await?;
                self.sql = patient_sql.take().unwrap_or_default();
                Ok(())
            }
            (Kind::Lock { check, .. }, StoreError::Locked(_)) if self.sql.ends_with("NOWAIT") => {
                check.lock_or_name(connection, &self.params).await?;
                // Fail even so, because MariaDB may have rolled back the whole transaction.
                Err(self.target.locked("another session had locked a row for a moment".into()))
            }
            (Kind::Insert, StoreError::Duplicate(cause)) => Err(StoreError::Fault(cause)),
            // Retry as a plain insert, whose error names the index. The caller rolls both back.
            (Kind::Upsert { insert_len }, error @ StoreError::Constraint(_))
                if connection.last_error == Some(BAD_NULL) =>
            {
                connection.execute(&self.sql[..*insert_len], &self.params).await.and(Err(error))
            }
            (_, error) => Err(error),
        }
    }
}

fn literal_bytes(params: &[Param<'_>]) -> usize {
    params.iter().map(Param::literal_bytes).sum()
}
