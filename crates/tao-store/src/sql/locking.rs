//! Locks rows without waiting long for them, and finds out which ones someone else holds.
//!
//! A group of writes that waited for one row would hold all of its shards meanwhile.

use std::collections::BTreeSet;
use std::time::Duration;

use tao_model::{Id, Shard};

use super::connection::Connection;
use super::error_class::QUERY_TIMEOUTS;
use super::locked_tables::Access;
use super::param::Param;
use super::row::Row;
use super::table::{Table, Tuple};
use crate::{Lock, Locked, Result, StoreError};

pub const FOR_UPDATE: &str = "FOR UPDATE";
const PROBE_TIME: Duration = Duration::from_millis(100);

/// What the rows of a table belong to.
#[derive(Clone, Copy)]
enum Owner {
    /// The key's second column is an id, as it is in the graph's tables.
    Id,
    Shard,
    Nothing,
}

impl Owner {
    fn of(table: Table<'_>) -> Self {
        match table.key {
            [_, "id" | "id1" | "c.id1" | "anchor", ..] => Self::Id,
            ["shard", ..] => Self::Shard,
            _ => Self::Nothing,
        }
    }

    /// The id or shard that a row or key belongs to.
    fn lock_of(self, row: &[Param<'_>]) -> Option<Lock> {
        match (self, row) {
            (Self::Id, [_, Param::Unsigned(id), ..]) => Some(Lock::Id(Id(*id))),
            (Self::Id | Self::Shard, [Param::Unsigned(shard), ..]) => {
                Some(Lock::Shard(Shard(*shard as u16)))
            }
            _ => None,
        }
    }
}

/// The table that a statement uses, and the ids or shards of its rows there.
pub struct Target {
    table: String,
    access: Access,
    locks: Vec<Lock>,
}

impl Target {
    pub fn new(table: Table<'_>, access: Access, rows: &[Tuple<'_>]) -> Self {
        let owner = Owner::of(table);
        Self {
            table: table.name.into(),
            access,
            locks: rows.iter().filter_map(|row| owner.lock_of(row)).collect(),
        }
    }

    /// Fails at once if the table is known to be locked.
    pub fn check_unlocked(&self, connection: &Connection) -> Result<()> {
        if !connection.is_table_locked(&self.table, self.access) {
            return Ok(());
        }
        Err(self
            .locked(format!("another session has locked table {}", self.table.trim_matches('`'))))
    }

    /// Tries the table, and fails if it is locked. This explains the time-out of a statement on
    /// several tables, since the server does not say which one it waited for.
    pub async fn probe(&self, connection: &mut Connection) -> Result<()> {
        let sql = within(&format!("SELECT 1 FROM {} LIMIT 1", self.table), PROBE_TIME);
        match connection.execute(&sql, &[]).await {
            Err(_) if connection.last_error.is_some_and(|it| QUERY_TIMEOUTS.contains(&it)) => {
                Err(self.blame(connection, StoreError::locked(String::new(), Vec::new())))
            }
            result => result,
        }
    }

    pub fn locked(&self, cause: String) -> StoreError {
        StoreError::locked(cause, self.locks.clone())
    }

    /// Adds the table and the statement's rows to a lock time-out, since any of them may be locked.
    pub fn blame(&self, connection: &Connection, error: StoreError) -> StoreError {
        match error {
            StoreError::Locked(error) if error.locks.is_empty() => {
                connection.watch_table(&self.table, self.access);
                let name = self.table.trim_matches('`');
                let cause = format!("another session has locked table {name}, or a part of it");
                StoreError::Locked(Locked { cause, locks: self.locks.clone(), is_exact: false })
            }
            error => error,
        }
    }
}

/// Finds out which rows of a read another session has locked.
pub struct LockCheck {
    /// Selects only the keys of the read's rows.
    sql: String,
    table: String,
    key_len: usize,
    owner: Owner,
}

impl LockCheck {
    /// `select` reads [`Table::columns`].
    pub fn new(table: Table<'_>, select: &str) -> Self {
        let sql = select.replacen(&table.columns(), &table.key.join(", "), 1);
        Self {
            sql,
            table: table.name.trim_matches('`').into(),
            key_len: table.key.len(),
            owner: Owner::of(table),
        }
    }

    /// Locks the rows that are free. If another session holds any row, the error names those rows.
    pub async fn lock_or_name(
        &self,
        connection: &mut Connection,
        params: &[Param<'_>],
    ) -> Result<()> {
        let mut rows = Vec::new();
        for suffix in ["FOR UPDATE SKIP LOCKED", ""] {
            let key = |row: &Row| -> Result<Vec<u64>> {
                (0..self.key_len).map(|at| row.unsigned(at)).collect()
            };
            let sql = format!("{} {suffix}", self.sql);
            rows.push(BTreeSet::from_iter(connection.select(&sql, params, key).await?));
        }
        let lock = |key: &Vec<u64>| {
            self.owner.lock_of(&Vec::from_iter(key.iter().copied().map(Param::Unsigned)))
        };
        let held: Vec<_> = rows[1].difference(&rows[0]).filter_map(lock).collect();
        if held.is_empty() {
            return Ok(());
        }
        Err(StoreError::locked(format!("another session has locked a row of {}", self.table), held))
    }
}

/// Describes a session that holds a metadata lock matching `condition`, as a suffix for an error
/// message. The text is empty if our user may not see other sessions.
pub async fn holders(connection: &mut Connection, condition: &str, params: &[&str]) -> String {
    let sql = format!(
        "SELECT CONCAT(': connection ', processlist_id, ' of ', processlist_user, ' has held it for ', \
         processlist_time, ' s or more') FROM performance_schema.metadata_locks \
         JOIN performance_schema.threads ON thread_id = owner_thread_id \
         WHERE lock_status = 'GRANTED' AND processlist_id <> CONNECTION_ID() AND {condition} \
         ORDER BY processlist_time DESC LIMIT 1"
    );
    connection.text(&sql, params).await.unwrap_or_default()
}

/// Gives a `SELECT` a time limit, since MySQL's lock time-outs cannot go below 1 s.
pub fn within(select: &str, wait: Duration) -> String {
    let (ms, rest) = (wait.as_millis().max(1), select.trim_start_matches("SELECT"));
    format!(
        "/*M! SET STATEMENT max_statement_time = {} FOR */ SELECT /*+ MAX_EXECUTION_TIME({ms}) */{rest}",
        ms as f64 / 1e3
    )
}
