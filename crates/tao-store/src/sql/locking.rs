//! Locks rows without waiting long for them, and finds out which ones someone else holds.
//!
//! A group of writes that waited for one row would hold all of its shards meanwhile.

use std::collections::BTreeSet;
use std::time::Duration;

use tao_model::{Id, Shard};

use super::connection::{Connection, Param};
use super::locked_tables::Access;
use super::table::{Suffix, Table, Tuple};
use crate::{Lock, Locked, Result, StoreError};

impl Table<'_> {
    /// Whether the key's second column is an id, as it is in the graph's tables.
    fn is_keyed_by_id(self) -> bool {
        matches!(self.key, [_, "id" | "id1" | "anchor", ..])
    }

    /// The id or shard that a row or key belongs to.
    fn lock_of(self, row: &[Param<'_>]) -> Option<Lock> {
        match row {
            [_, Param::Unsigned(id), ..] if self.is_keyed_by_id() => Some(Lock::Id(Id(*id))),
            [Param::Unsigned(shard), ..] if self.key.first() == Some(&"shard") => {
                Some(Lock::Shard(Shard(*shard as u16)))
            }
            _ => None,
        }
    }

    pub fn locks_of(self, rows: &[Tuple<'_>]) -> Vec<Lock> {
        rows.iter().filter_map(|row| self.lock_of(row)).collect()
    }

    /// Fails at once if the table is known to be locked.
    pub fn check_unlocked(
        self,
        connection: &Connection,
        access: Access,
        rows: &[Tuple<'_>],
    ) -> Result<()> {
        if !connection.is_table_locked(self.name, access) {
            return Ok(());
        }
        let cause = format!("another session has locked table {}", self.name.trim_matches('`'));
        Err(StoreError::locked(cause, self.locks_of(rows)))
    }

    /// Adds the table and the statement's rows to a lock time-out, since any of them may be locked.
    pub fn blame(
        self,
        connection: &Connection,
        access: Access,
        rows: &[Tuple<'_>],
        error: StoreError,
    ) -> StoreError {
        match error {
            StoreError::Locked(error) if error.locks.is_empty() => {
                connection.watch_table(self.name, access);
                let name = self.name.trim_matches('`');
                let cause = format!("another session has locked table {name}, or a part of it");
                StoreError::Locked(Locked { cause, locks: self.locks_of(rows), is_exact: false })
            }
            error => error,
        }
    }

    /// Locks the rows that are free. If another session holds any row, the error names those rows.
    pub async fn lock_or_name(self, connection: &mut Connection, keys: &[Tuple<'_>]) -> Result<()> {
        let keys_only = Table { values: &[], ..self };
        let mut rows = Vec::new();
        for sql in ["FOR UPDATE SKIP LOCKED", ""] {
            let (sql, params) = keys_only.selection(connection.dialect(), keys, Suffix::sql(sql));
            let key = |row: &super::row::Row| -> Result<Vec<u64>> {
                (0..self.key.len()).map(|column| row.unsigned(column)).collect()
            };
            rows.push(BTreeSet::from_iter(connection.select(&sql, &params, key).await?));
        }
        let lock = |key: &Vec<u64>| {
            self.lock_of(&Vec::from_iter(key.iter().copied().map(Param::Unsigned)))
        };
        let held: Vec<_> = rows[1].difference(&rows[0]).filter_map(lock).collect();
        if held.is_empty() {
            return Ok(());
        }
        let cause = format!("another session has locked a row of {}", self.name.trim_matches('`'));
        Err(StoreError::locked(cause, held))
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

/// Gives a `SELECT … FOR UPDATE` a time limit, since MySQL's lock time-outs cannot go below 1 s.
pub fn within(select: &str, wait: Duration) -> String {
    let (ms, rest) = (wait.as_millis().max(1), select.trim_start_matches("SELECT"));
    format!(
        "/*M! SET STATEMENT max_statement_time = {} FOR */ SELECT /*+ MAX_EXECUTION_TIME({ms}) */{rest}",
        ms as f64 / 1e3
    )
}
