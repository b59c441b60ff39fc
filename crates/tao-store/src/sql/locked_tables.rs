//! Remembers the tables that someone else has locked, by `LOCK TABLES` or slow DDL.
//!
//! MySQL waits at least a second for a table, and a whole batch would wait with the one statement
//! that needs it. So after one time-out, such statements fail at once until the table is free.

use std::collections::BTreeSet;
use std::sync::Arc;

use parking_lot::Mutex;
use sqlx::{AssertSqlSafe, Executor};

use super::error_class::{self, Class};
use super::mysql_pools::MySqlPools;

/// A table that is locked for reading still lets other readers in.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum Access {
    Read,
    Write,
}

#[derive(Default)]
pub struct LockedTables(Mutex<BTreeSet<(Access, String)>>);

impl LockedTables {
    pub fn contains(&self, table: &str, access: Access) -> bool {
        self.0.lock().iter().any(|(locked, name)| *locked == access && name == table)
    }
}

/// Marks a table after a lock time-out, and waits in the background until it can be used. If the
/// lock was only a row's, that takes one round trip.
pub fn watch(pools: &Arc<MySqlPools>, table: &str, access: Access) {
    let (key, pools) = ((access, table.to_owned()), Arc::clone(pools));
    if !pools.locked_tables.0.lock().insert(key.clone()) {
        return;
    }
    let locking = if access == Access::Write { "FOR UPDATE" } else { "" };
    let sql = format!("SELECT 1 FROM {table} WHERE FALSE {locking}");
    let is_locked = async move |pools: &MySqlPools| {
        let acquired = match access {
            Access::Read => pools.reader().await,
            Access::Write => pools.writer().await,
        };
        let Ok(mut connection) = acquired else { return false };
        let tried = connection.execute(AssertSqlSafe(sql.as_str())).await;
        tried.is_err_and(|error| error_class::of(&error) == Class::Locked)
    };
    tokio::spawn(async move {
        let timeout = pools.limits.read_timeout + super::pool::ACQUIRE_TIMEOUT;
        while tokio::time::timeout(timeout, is_locked(&pools)).await == Ok(true) {}
        pools.locked_tables.0.lock().remove(&key);
    });
}
