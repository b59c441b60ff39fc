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
use sqlx::pool::PoolConnection;
use sqlx::{
    AssertSqlSafe, ConnectOptions, Connection, Executor, MySql, MySqlConnection, MySqlPool, Row,
};
use tokio::time::sleep;

use super::error_class::{self, Class};
use super::locked_tables::{Access, LockedTables};
use super::session;
use crate::limits::{ACQUIRE_TIMEOUT, CACHED_STATEMENTS};
use crate::{Result, SqlLimits};

const LOOK_AGAIN_INTERVAL: Duration = Duration::from_secs(1);
/// How long statement caching stays off after the server hits its limit on prepared statements.
const UNCACHED_TIME: Duration = Duration::from_mins(10);
/// The pause between attempts to connect while the server is at its connection limit.
const CONNECT_PAUSE: Duration = Duration::from_millis(250);

pub struct MySqlPools {
    pub readers: MySqlPool,
    pub writers: MySqlPool,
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
    ran_out_of_statements_at: Option<Instant>,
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
        let options = options.clone().statement_cache_capacity(CACHED_STATEMENTS);
        let (options, state) = (options.disable_statement_logging(), Arc::default());
        let pool = |size, session| {
            pool_options(size + SqlLimits::SPARE_CONNECTIONS, session, &state)
                .connect_lazy_with(options.clone())
        };
        Self {
            readers: pool(limits.readers, session::of_reader(limits)),
            writers: pool(limits.writers, session::of_writer(limits)),
            locked_tables: LockedTables::default(),
            limits,
            state,
        }
    }

    pub async fn reader(&self) -> Result<PoolConnection<MySql>> {
        acquire(&self.readers, &self.writers).await
    }

    pub async fn writer(&self) -> Result<PoolConnection<MySql>> {
        acquire(&self.writers, &self.readers).await
    }

    /// Records the server that a connection reached, and tries a new connection if it is read-only.
    pub fn observe(&self, seen: Identity) {
        let mut state = self.state.lock();
        state.observe(seen);
        let is_due = state.looked_again_at.is_none_or(|at| at.elapsed() > LOOK_AGAIN_INTERVAL);
        if seen.is_read_only && is_due {
            state.looked_again_at = Some(Instant::now());
            let (options, state) = (self.readers.connect_options(), Arc::clone(&self.state));
            tokio::spawn(tokio::time::timeout(ACQUIRE_TIMEOUT, async move {
                let mut connection = options.connect().await?;
                let seen = identify(&mut connection).await?;
                state.lock().observe(seen);
                connection.close().await
            }));
        }
    }

    pub fn note_failure(&self, error: &sqlx::Error) {
        let (mut state, now) = (self.state.lock(), Some(Instant::now()));
        match error_class::of(error) {
            Class::ReadOnly => state.outdated_at = now,
            Class::NoStatementLeft => {
                (state.outdated_at, state.ran_out_of_statements_at) = (now, now);
                // Close idle connections to free their prepared statements.
                for pool in [&self.readers, &self.writers] {
                    std::iter::from_fn(|| pool.try_acquire()).for_each(|mut it| it.close_on_drop());
                }
            }
            _ => {}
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
        let Ok(mut connection) = acquired else { return false };
        let sql = format!("SELECT 1 FROM {table} WHERE FALSE {locking}");
        let tried = connection.execute(AssertSqlSafe(sql)).await;
        tried.is_err_and(|error| error_class::of(&error) == Class::Locked)
    }

    pub fn caches_statements(&self) -> bool {
        self.state.lock().ran_out_of_statements_at.is_none_or(|at| at.elapsed() > UNCACHED_TIME)
    }
}

/// Takes a connection from `pool`. At the server's connection limit, it waits for an idle one. If
/// `pool` has no connections at all, it closes an idle connection of `other` to make room.
async fn acquire(pool: &MySqlPool, other: &MySqlPool) -> Result<PoolConnection<MySql>> {
    let started = Instant::now();
    loop {
        match pool.acquire().await {
            Err(error)
                if error_class::of(&error) == Class::NoConnectionLeft
                    && started.elapsed() < ACQUIRE_TIMEOUT => {}
            acquired => return Ok(acquired?),
        }
        let refused_at = Instant::now();
        while pool.num_idle() == 0 && refused_at.elapsed() < CONNECT_PAUSE {
            if let Some(idle) = (pool.size() == 0).then(|| other.try_acquire()).flatten() {
                _ = idle.close().await;
                break;
            }
            sleep(Duration::from_millis(2)).await;
        }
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
        // A ping costs a round trip, so ping only connections that have been idle for a while.
        .test_before_acquire(false)
        .before_acquire(move |connection, meta| {
            let is_current = acquiring.lock().outdated_at.is_none_or(|at| meta.age < at.elapsed());
            let is_fresh = meta.idle_for < Duration::from_millis(500);
            Box::pin(async move { Ok(is_current && (is_fresh || connection.ping().await.is_ok())) })
        })
}
