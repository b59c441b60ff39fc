//! Connection pools: one for snapshots and one for writes, so that neither can starve the other.

use std::fs::File;
use std::path::Path;
use std::time::Duration;

use sqlx::mysql::{MySqlConnectOptions, MySqlDatabaseError, MySqlPoolOptions};
use sqlx::sqlite::{SqliteConnectOptions, SqliteJournalMode, SqlitePoolOptions, SqliteSynchronous};
use sqlx::{AssertSqlSafe, ConnectOptions, Connection as _, Executor, MySqlPool, SqlitePool};

use tokio::sync::Mutex;

use super::connection::{Brackets, Connection, Link};
use crate::url::Location;
use crate::{DatabaseUrl, Result, StoreError};

const READERS: u32 = 8;
const MYSQL_WRITERS: u32 = 4;
/// For tailing and trimming, beside the readers and writers that serve calls.
const SPARE: u32 = 2;
const ACQUIRE_TIMEOUT: Duration = Duration::from_secs(3);
/// Room for every batch size of every statement, far below the server's limit in total.
const CACHED_STATEMENTS: usize = 200;

/// A query that the leader has given up on must not keep running. MariaDB runs the first comment
/// and MySQL the second.
const READER_SESSION: &str = "SET SESSION TRANSACTION ISOLATION LEVEL REPEATABLE READ; \
    SET SESSION /*M! max_statement_time = 4 */ /*!50708 max_execution_time = 4000 */";
/// READ COMMITTED takes no gap locks; the shard rows do all the ordering.
const WRITER_SESSION: &str = "SET SESSION TRANSACTION ISOLATION LEVEL READ COMMITTED; \
    SET SESSION innodb_lock_wait_timeout = 2, sql_mode = 'STRICT_ALL_TABLES'";

const MYSQL_READ: Brackets = ["START TRANSACTION READ ONLY", "COMMIT"];
/// The server drops a writer that falls silent in its transaction, and so frees its shards.
const MYSQL_WRITE: Brackets = ["SET wait_timeout = 3; BEGIN", "COMMIT; SET wait_timeout = DEFAULT"];
const SQLITE_READ: Brackets = ["BEGIN", "COMMIT"];
const SQLITE_WRITE: Brackets = ["BEGIN IMMEDIATE", "COMMIT"];

pub enum Pools {
    MySql { readers: MySqlPool, writers: MySqlPool },
    Sqlite { readers: SqlitePool, writer: SqlitePool },
}

const REBALANCE_LOCK: &str = "CONCAT('tao moves ', LEFT(DATABASE(), 50))";

pub enum Exclusive {
    Session(Box<Mutex<Connection>>),
    File { _locked: File },
}

impl Exclusive {
    /// Fails if the lock has gone with its connection.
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
        match &url.0 {
            Location::MySql(options) if mysql_exists(options).await? => {}
            Location::MySql(options) => create_mysql(options).await?,
            Location::Sqlite(path) => create_sqlite(path).await?,
        }
        Ok(Self::lazy(url))
    }

    pub async fn open_existing(url: &DatabaseUrl) -> Result<Option<Self>> {
        let exists = match &url.0 {
            Location::MySql(options) => mysql_exists(options).await?,
            Location::Sqlite(path) => path.exists(),
        };
        Ok(exists.then(|| Self::lazy(url)))
    }

    pub fn lazy(url: &DatabaseUrl) -> Self {
        match &url.0 {
            Location::MySql(options) => {
                let options = options.clone().statement_cache_capacity(CACHED_STATEMENTS);
                let options = options.disable_statement_logging();
                let pool =
                    |size, session| mysql_pool(size, session).connect_lazy_with(options.clone());
                Self::MySql {
                    readers: pool(READERS + SPARE, READER_SESSION),
                    writers: pool(MYSQL_WRITERS + SPARE, WRITER_SESSION),
                }
            }
            Location::Sqlite(path) => {
                let pool = |size| {
                    let pool = SqlitePoolOptions::new().max_connections(size);
                    pool.test_before_acquire(false).connect_lazy_with(sqlite_options(path))
                };
                Self::Sqlite { readers: pool(READERS), writer: pool(1) }
            }
        }
    }

    pub fn max_readers(&self) -> usize {
        match self {
            Self::MySql { .. } => READERS as usize,
            Self::Sqlite { .. } => (READERS - SPARE) as usize,
        }
    }

    pub fn max_writers(&self) -> usize {
        match self {
            Self::MySql { .. } => MYSQL_WRITERS as usize,
            Self::Sqlite { .. } => 1,
        }
    }

    /// A read-only transaction, whose snapshot its first statement takes.
    pub async fn snapshot(&self) -> Result<Connection> {
        match self {
            Self::MySql { readers, .. } => {
                Connection::begin(Link::MySql(readers.acquire().await?), MYSQL_READ).await
            }
            Self::Sqlite { readers, .. } => {
                Connection::begin(Link::Sqlite(readers.acquire().await?), SQLITE_READ).await
            }
        }
    }

    pub async fn transaction(&self) -> Result<Connection> {
        match self {
            Self::MySql { writers, .. } => {
                Connection::begin(Link::MySql(writers.acquire().await?), MYSQL_WRITE).await
            }
            Self::Sqlite { writer, .. } => {
                Connection::begin(Link::Sqlite(writer.acquire().await?), SQLITE_WRITE).await
            }
        }
    }

    /// A connection outside any transaction, which is closed afterwards.
    pub async fn admin(&self) -> Result<Connection> {
        let mut connection = self.transaction().await?;
        connection
            .script(if let Self::MySql { .. } = self { MYSQL_WRITE[1] } else { SQLITE_WRITE[1] })
            .await?;
        Ok(connection)
    }

    /// The right to change the layout, which ends with the process at the latest.
    pub async fn exclusive(&self, url: &DatabaseUrl) -> Result<Exclusive> {
        let taken = || StoreError::Refused("a rebalance is running; wait for its end".into());
        if let Location::Sqlite(path) = &url.0 {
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
        let mut connection = self.admin().await?;
        let lock = format!("SELECT GET_LOCK({REBALANCE_LOCK}, 3)");
        let is_ours = connection.select(&lock, &[], |row| row.int(0)).await? == [1];
        is_ours.then(|| Exclusive::Session(Box::new(connection.into()))).ok_or_else(taken)
    }

    /// A connection that excludes every other server's set-up until [`Connection::finish_setup`].
    pub async fn setup(&self) -> Result<Connection> {
        let mut connection = self.transaction().await?;
        if let Self::MySql { .. } = self {
            // DDL commits as it goes, so a transaction excludes nobody. Without autocommit, the
            // rows written between two DDL statements still commit together.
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

/// Of two servers that switch a new file to WAL together, SQLite fails one without waiting.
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

fn mysql_pool(size: u32, session: &'static str) -> MySqlPoolOptions {
    MySqlPoolOptions::new()
        .max_connections(size)
        .acquire_timeout(ACQUIRE_TIMEOUT)
        .after_connect(move |connection, _| {
            Box::pin(async move { connection.execute(session).await.map(drop) })
        })
        // A ping costs a round trip, so spare it for connections that have had time to die.
        .test_before_acquire(false)
        .before_acquire(|connection, meta| {
            Box::pin(async move {
                Ok(meta.idle_for < Duration::from_millis(500) || connection.ping().await.is_ok())
            })
        })
}

/// Connects once by hand, because a pool would hide the cause of a failure behind a time-out.
async fn mysql_exists(options: &MySqlConnectOptions) -> Result<bool> {
    const UNKNOWN_DATABASE: u16 = 1049;
    let number = |error: &sqlx::Error| {
        Some(error.as_database_error()?.try_downcast_ref::<MySqlDatabaseError>()?.number())
    };
    match options.connect().await {
        Ok(connection) => Ok(connection.close().await.map(|()| true)?),
        Err(error) if number(&error) == Some(UNKNOWN_DATABASE) => Ok(false),
        Err(error) => Err(error.into()),
    }
}

async fn create_mysql(options: &MySqlConnectOptions) -> Result<()> {
    let name = options.get_database().unwrap_or_default().replace('`', "``");
    let mut connection = options.clone().database("information_schema").connect().await?;
    connection.execute(AssertSqlSafe(format!("CREATE DATABASE IF NOT EXISTS `{name}`"))).await?;
    Ok(connection.close().await?)
}
