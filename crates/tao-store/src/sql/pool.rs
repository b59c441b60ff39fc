//! The connections of either back end, and the kinds of transaction that they are used for.

use std::fs::File;
use std::path::Path;
use std::sync::Arc;
use std::time::Duration;

use sqlx::mysql::MySqlConnectOptions;
use sqlx::sqlite::{SqliteConnectOptions, SqliteJournalMode, SqlitePoolOptions, SqliteSynchronous};
use sqlx::{AssertSqlSafe, ConnectOptions, Connection as _, Executor, SqlitePool};
use tokio::sync::Mutex;

use super::connection::{Connection, Pooled};
use super::error_class::{UNKNOWN_DATABASE, mysql_number};
use super::mysql_pools::MySqlPools;
use super::session::TransactionSql;
use crate::limits::ACQUIRE_TIMEOUT;
use crate::url::Location;
use crate::{DatabaseUrl, Result, SqlLimits, StoreError};

pub enum Pools {
    MySql(Arc<MySqlPools>),
    Sqlite { readers: SqlitePool, writer: SqlitePool },
}

/// The prepared statements that a SQLite connection keeps.
const CACHED_STATEMENTS: usize = 200;
const REBALANCE_LOCK: &str = "CONCAT('tao moves ', LEFT(DATABASE(), 50))";

pub enum Exclusive {
    Session(Box<Mutex<Connection>>),
    File { _locked: File },
}

impl Exclusive {
    /// Fails if the lock's connection has closed, which releases the lock.
    pub async fn check(&self) -> Result<()> {
        match self {
            Self::Session(connection) => connection.lock().await.script("DO 0").await,
            Self::File { .. } => Ok(()),
        }
    }
}

impl Pools {
    /// Connects at once, and creates the database if it is missing.
    pub async fn open(url: &DatabaseUrl) -> Result<Self> {
        match &url.location {
            Location::MySql(options) if mysql_exists(options).await? => {}
            Location::MySql(options) => create_mysql(options).await?,
            Location::Sqlite(path) => create_sqlite(path).await?,
        }
        Ok(Self::lazy(url))
    }

    pub async fn open_existing(url: &DatabaseUrl) -> Result<Option<Self>> {
        let exists = match &url.location {
            Location::MySql(options) => mysql_exists(options).await?,
            Location::Sqlite(path) => path.exists(),
        };
        Ok(exists.then(|| Self::lazy(url)))
    }

    pub fn lazy(url: &DatabaseUrl) -> Self {
        match &url.location {
            Location::MySql(options) => {
                Self::MySql(Arc::new(MySqlPools::lazy(options, url.limits)))
            }
            Location::Sqlite(path) => {
                let pool = |size| {
                    let pool = SqlitePoolOptions::new().max_connections(size);
                    pool.test_before_acquire(false).connect_lazy_with(sqlite_options(path))
                };
                let readers = pool(url.limits.readers + SqlLimits::SPARE_CONNECTIONS);
                Self::Sqlite { readers, writer: pool(1) }
            }
        }
    }

    async fn reader(&self) -> Result<Pooled> {
        Ok(match self {
            Self::MySql(pools) => Pooled::MySql(pools.reader().await?, Arc::clone(pools)),
            Self::Sqlite { readers, .. } => Pooled::Sqlite(readers.acquire().await?),
        })
    }

    pub async fn writer(&self) -> Result<Pooled> {
        Ok(match self {
            Self::MySql(pools) => Pooled::MySql(pools.writer().await?, Arc::clone(pools)),
            Self::Sqlite { writer, .. } => Pooled::Sqlite(writer.acquire().await?),
        })
    }

    /// Begins a read-only transaction. Its first statement takes the snapshot.
    pub async fn snapshot(&self) -> Result<Connection> {
        let begin = if let Self::MySql(_) = self { "START TRANSACTION READ ONLY" } else { "BEGIN" };
        Connection::begin(self.reader().await?, TransactionSql::starting_with(begin)).await
    }

    /// A connection for reads that need no common snapshot. It saves the `BEGIN` and the `COMMIT`.
    pub async fn single_reads(&self) -> Result<Connection> {
        Connection::begin(self.reader().await?, TransactionSql::default()).await
    }

    /// For writes that each commit by themselves.
    pub async fn single_writes(&self) -> Result<Connection> {
        Connection::begin(self.writer().await?, TransactionSql::default()).await
    }

    pub async fn transaction(&self) -> Result<Connection> {
        self.write_transaction(false).await
    }

    /// With `is_group`, the transaction waits for locks as briefly as the server allows.
    pub async fn write_transaction(&self, is_group: bool) -> Result<Connection> {
        let brackets = match self {
            Self::MySql(pools) => TransactionSql::of_mysql_write(pools.limits, is_group),
            Self::Sqlite { .. } => TransactionSql::starting_with("BEGIN IMMEDIATE"),
        };
        Connection::begin(self.writer().await?, brackets).await
    }

    /// Takes the lock for changing the layout. The lock is released if the process dies.
    pub async fn exclusive(&self, url: &DatabaseUrl) -> Result<Exclusive> {
        let taken = || StoreError::Refused("a rebalance is running; wait for its end".into());
        if let Location::Sqlite(path) = &url.location {
            let file =
                File::create(path.with_added_extension("rebalance")).map_err(sqlx::Error::Io)?;
            for _ in 0..300 {
                if file.try_lock().is_ok() {
                    return Ok(Exclusive::File { _locked: file });
                }
                tokio::time::sleep(Duration::from_millis(10)).await;
            }
            return Err(taken());
        }
        let mut connection = self.single_writes().await?;
        let lock = format!("SELECT GET_LOCK({REBALANCE_LOCK}, 3)");
        let is_ours = connection.select(&lock, &[], |row| row.int(0)).await? == [1];
        is_ours.then(|| Exclusive::Session(Box::new(connection.into()))).ok_or_else(taken)
    }

    /// A connection that excludes every other server's set-up until [`Connection::finish_setup`].
    pub async fn setup(&self) -> Result<Connection> {
        let mut connection = self.transaction().await?;
        if let Self::MySql(_) = self {
            // DDL commits implicitly, so a transaction cannot exclude other servers; a named lock
            // does. With autocommit off, rows written between DDL statements commit together.
            connection.script("SET autocommit = 0").await?;
            let lock = "SELECT GET_LOCK(CONCAT('tao ', LEFT(DATABASE(), 60)), 25)";
            if connection.select(lock, &[], |row| row.int(0)).await? != [1] {
                return Err(StoreError::Conflict("another server is still setting it up".into()));
            }
        }
        Ok(connection)
    }
}

fn sqlite_options(path: &Path) -> SqliteConnectOptions {
    SqliteConnectOptions::new()
        .filename(path)
        .journal_mode(SqliteJournalMode::Wal)
        .synchronous(SqliteSynchronous::Full)
        .statement_cache_capacity(CACHED_STATEMENTS)
        .disable_statement_logging()
}

/// Retries, because SQLite fails at once if another server is switching the new file to WAL too.
async fn create_sqlite(path: &Path) -> Result<()> {
    let started = tokio::time::Instant::now();
    loop {
        match sqlite_options(path).create_if_missing(true).connect().await.map_err(Into::into) {
            Err(StoreError::Conflict(_)) if started.elapsed() < ACQUIRE_TIMEOUT => {
                tokio::time::sleep(Duration::from_millis(10)).await;
            }
            connection => return Ok(connection?.close().await?),
        }
    }
}

/// Connects without a pool, because a pool would report any failure as a time-out.
async fn mysql_exists(options: &MySqlConnectOptions) -> Result<bool> {
    match options.connect().await {
        Ok(connection) => Ok(connection.close().await.map(|()| true)?),
        Err(error) if mysql_number(&error) == Some(UNKNOWN_DATABASE) => Ok(false),
        Err(error) => Err(error.into()),
    }
}

async fn create_mysql(options: &MySqlConnectOptions) -> Result<()> {
    let name = options.get_database().unwrap_or_default().replace('`', "``");
    let mut connection = options.clone().database("information_schema").connect().await?;
    connection.execute(AssertSqlSafe(format!("CREATE DATABASE IF NOT EXISTS `{name}`"))).await?;
    Ok(connection.close().await?)
}
