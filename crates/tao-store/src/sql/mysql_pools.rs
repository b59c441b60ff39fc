//! The connections to one MySQL address: a pool for reads and one for writes, so that neither can
//! starve the other.
//!
//! After a switch-over, the address leads to a new server while connections to the old server stay
//! open. So all older connections are dropped when a server turns read-only, or when a new
//! connection finds a different writable server. While the server is read-only, a new connection is
//! tried each second.

use std::sync::Arc;
use std::time::{Duration, Instant};

use parking_lot::Mutex;
use sqlx::mysql::{MySqlConnectOptions, MySqlPoolOptions};
use sqlx::{AssertSqlSafe, ConnectOptions, Connection, Executor, MySqlConnection, Row};
use tokio::time::sleep;

use super::error_class::{self, Class};
use super::locked_tables::{Access, LockedTables};
use super::mysql_pool::{FRESH_TIME, KeptPool, Lent};
use super::session;
use crate::limits::ACQUIRE_TIMEOUT;
use crate::{Result, SqlLimits};

const LOOK_AGAIN_INTERVAL: Duration = Duration::from_secs(1);
/// The pause between attempts to connect while the server is at its connection limit.
const CONNECT_PAUSE: Duration = Duration::from_millis(250);

pub struct MySqlPools {
    readers: KeptPool,
    writers: KeptPool,
    pub limits: SqlLimits,
    pub locked_tables: LockedTables,
    state: Arc<Mutex<State>>,
}

/// The server behind a connection.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Identity {
    pub is_read_only: bool,
    pub server_id: u64,
}

#[derive(Default)]
struct State {
    last_seen: Option<Identity>,
    /// Connections that were made before this are not used again.
    outdated_at: Option<Instant>,
    looked_again_at: Option<Instant>,
}

impl State {
    /// Retires older connections if the server has changed. A change between read-only servers does
    /// not count, because one address may balance over several replicas.
    fn observe(&mut self, seen: Identity) {
        let last = self.last_seen.replace(seen).unwrap_or(seen);
        if last != seen && !(last.is_read_only && seen.is_read_only) {
            self.outdated_at = Some(Instant::now());
        }
    }
}

impl MySqlPools {
    pub fn lazy(options: &MySqlConnectOptions, limits: SqlLimits) -> Self {
        let (options, state) = (options.clone().disable_statement_logging(), Arc::default());
        let pool = |size, session| {
            pool_options(size + SqlLimits::SPARE_CONNECTIONS, session, &state)
                .connect_lazy_with(options.clone())
        };
        Self {
            readers: KeptPool::new(pool(limits.readers, session::of_reader(limits)), false),
            writers: KeptPool::new(pool(limits.writers, session::of_writer(limits)), true),
            locked_tables: LockedTables::default(),
            limits,
            state,
        }
    }

    pub async fn reader(&self) -> Result<Lent> {
        self.acquire(&self.readers, &self.writers).await
    }

    pub async fn writer(&self) -> Result<Lent> {
        self.acquire(&self.writers, &self.readers).await
    }

    /// Takes back a connection that has no open transaction and no unread result.
    pub fn release(&self, lent: Lent) {
        if lent.is_writer { &self.writers } else { &self.readers }.release(lent);
    }

    /// Takes a connection from `pool`. At the server's connection limit, it waits for an idle one. If
    /// `pool` has no connections at all, it closes an idle connection of `other` to make room.
    async fn acquire(&self, pool: &KeptPool, other: &KeptPool) -> Result<Lent> {
        let started = Instant::now();
        loop {
            let outdated_at = self.state.lock().outdated_at;
            // A ping has no time limit of its own.
            let acquired = tokio::time::timeout(ACQUIRE_TIMEOUT, pool.acquire(outdated_at)).await;
            match acquired.unwrap_or(Err(sqlx::Error::PoolTimedOut)) {
                Err(error)
                    if error_class::of(&error) == Class::NoConnectionLeft
                        && started.elapsed() < ACQUIRE_TIMEOUT => {}
                acquired => return Ok(acquired?),
            }
            let refused_at = Instant::now();
            while !pool.has_idle() && refused_at.elapsed() < CONNECT_PAUSE {
                if let Some(idle) = (pool.sqlx.size() == 0).then(|| other.take_idle()).flatten() {
                    _ = idle.close().await;
                    break;
                }
                sleep(Duration::from_millis(2)).await;
            }
        }
    }

    /// Records the server that a connection reached, and tries a new connection if it is read-only.
    pub fn observe(&self, seen: Identity) {
        let mut state = self.state.lock();
        state.observe(seen);
        let is_due = state.looked_again_at.is_none_or(|at| at.elapsed() > LOOK_AGAIN_INTERVAL);
        if seen.is_read_only && is_due {
            state.looked_again_at = Some(Instant::now());
            let (options, state) = (self.readers.sqlx.connect_options(), Arc::clone(&self.state));
            tokio::spawn(tokio::time::timeout(ACQUIRE_TIMEOUT, async move {
                let mut connection = options.connect().await?;
                let seen = identify(&mut connection).await?;
                state.lock().observe(seen);
                connection.close().await
            }));
        }
    }

    pub fn note_failure(&self, error: &sqlx::Error) {
        if error_class::of(error) == Class::ReadOnly {
            self.state.lock().outdated_at = Some(Instant::now());
        }
    }

    /// Marks a table after a lock time-out, and waits in the background until it can be used again.
    /// If only a row was locked, the mark is gone after one round trip.
    pub fn watch_locked_table(self: &Arc<Self>, table: &str, access: Access) {
        if !self.locked_tables.insert(table, access) {
            return;
        }
        let (pools, table) = (Arc::clone(self), table.to_owned());
        tokio::spawn(async move {
            let timeout = pools.limits.read_timeout + ACQUIRE_TIMEOUT;
            let is_locked = || tokio::time::timeout(timeout, pools.is_locked(&table, access));
            while is_locked().await == Ok(true) {}
            pools.locked_tables.remove(table, access);
        });
    }

    async fn is_locked(&self, table: &str, access: Access) -> bool {
        let (acquired, locking) = match access {
            Access::Read => (self.reader().await, ""),
            Access::Write => (self.writer().await, "FOR UPDATE"),
        };
        let Ok(Lent { mut connection, .. }) = acquired else { return false };
        let sql = format!("SELECT 1 FROM {table} WHERE FALSE {locking}");
        let tried = connection.execute(AssertSqlSafe(sql)).await;
        tried.is_err_and(|error| error_class::of(&error) == Class::Locked)
    }
}

async fn identify(connection: &mut MySqlConnection) -> sqlx::Result<Identity> {
    let sql = format!("SELECT {}, CAST(@@server_id AS UNSIGNED) LIMIT 1", session::IS_READ_ONLY);
    let row = connection.fetch_one(AssertSqlSafe(sql)).await?;
    Ok(Identity { is_read_only: row.try_get_unchecked(0)?, server_id: row.try_get_unchecked(1)? })
}

fn pool_options(size: u32, session: String, state: &Arc<Mutex<State>>) -> MySqlPoolOptions {
    let (connecting, acquiring) = (Arc::clone(state), Arc::clone(state));
    MySqlPoolOptions::new()
        .max_connections(size)
        .acquire_timeout(ACQUIRE_TIMEOUT)
        .after_connect(move |connection, _| {
            let (session, state) = (session.clone(), Arc::clone(&connecting));
            Box::pin(async move {
                connection.execute(AssertSqlSafe(session)).await?;
                let seen = identify(connection).await?;
                state.lock().observe(seen);
                Ok(())
            })
        })
        .test_before_acquire(false)
        .before_acquire(move |connection, meta| {
            let is_current = acquiring.lock().outdated_at.is_none_or(|at| meta.age < at.elapsed());
            let is_fresh = meta.idle_for < FRESH_TIME;
            Box::pin(async move { Ok(is_current && (is_fresh || connection.ping().await.is_ok())) })
        })
}
