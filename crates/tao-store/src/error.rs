//! Storage errors, sorted by what the caller should do about them.

use std::time::Duration;

use sqlx::mysql::MySqlDatabaseError;
use tao_model::layout::LayoutError;
use tao_model::schema::SchemaError;
use tao_model::{Corrupt, Error, Reason, Shard};

pub type Result<T, E = StoreError> = std::result::Result<T, E>;

#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
pub enum StoreError {
    /// A deadlock or a lock wait. Running the whole transaction again may well succeed.
    #[error("the database is busy: {0}")]
    Conflict(String),
    #[error("the database is unavailable: {0}")]
    Unavailable(String),
    /// Some statement or row is at fault. Other work in the same batch may succeed without it.
    #[error("the database failed: {0}")]
    Fault(String),
    /// The rows are too large to hold at once. Ask for fewer.
    #[error("the answer is too large; ask for less")]
    TooLarge,
    /// The rows were written under a schema that the caller does not know yet.
    #[error("this server has not received the newest schema yet; retry")]
    Outdated,
    /// These shards are not in this database: they are on their way to or from another.
    #[error("shard {} is moving between databases; retry", .0.first().map_or(0, |shard| shard.0))]
    Moving(Vec<Shard>),
    #[error(transparent)]
    Schema(#[from] SchemaError),
    #[error(transparent)]
    Layout(#[from] LayoutError),
    /// The database is not one that this release may use.
    #[error("{0}")]
    Refused(String),
}

impl StoreError {
    /// The message without its preamble.
    pub fn cause(&self) -> String {
        match self {
            Self::Conflict(cause) | Self::Unavailable(cause) | Self::Fault(cause) => cause.clone(),
            other => other.to_string(),
        }
    }

    /// Whether a batch that failed like this should be split and tried again.
    pub fn is_about_content(&self) -> bool {
        matches!(self, Self::Fault(_) | Self::TooLarge | Self::Outdated | Self::Moving(_))
    }
}

impl From<sqlx::Error> for StoreError {
    fn from(error: sqlx::Error) -> Self {
        let database = match &error {
            sqlx::Error::Database(database) => database,
            sqlx::Error::ColumnDecode { .. } | sqlx::Error::Decode(_) | sqlx::Error::Encode(_) => {
                return Self::Fault(error.to_string());
            }
            sqlx::Error::Io(error) => return Self::Unavailable(error.to_string()),
            _ => return Self::Unavailable(error.to_string()),
        };
        let message = database.message().to_owned();
        if let Some(mysql) = database.try_downcast_ref::<MySqlDatabaseError>() {
            return match mysql.number() {
                // Record changed (MariaDB), lock wait, deadlock.
                1020 | 1205 | 1213 => Self::Conflict(message),
                // Too many connections, shutting down, interrupted, killed, idle too long.
                1040 | 1053 | 1317 | 1927 | 4031 => Self::Unavailable(message),
                // Ran too long, in MariaDB and in MySQL.
                1969 | 3024 => Self::Unavailable(message),
                // Three ways to say read-only, as during a fail-over.
                1290 | 1792 | 1836 => Self::Unavailable(message),
                _ => Self::Fault(message),
            };
        }
        // SQLite's extended codes keep the primary one in their low byte: 5 busy, 6 locked.
        match database.code().and_then(|code| code.parse::<u32>().ok()).map(|code| code & 0xff) {
            Some(5 | 6) => Self::Conflict(message),
            _ => Self::Fault(message),
        }
    }
}

impl From<Corrupt> for StoreError {
    fn from(corrupt: Corrupt) -> Self {
        Self::Fault(corrupt.to_string())
    }
}

impl From<&StoreError> for Error {
    fn from(error: &StoreError) -> Self {
        if let StoreError::Moving(_) = error {
            return Self::moving(error.to_string());
        }
        let reason = match error {
            StoreError::Conflict(_) | StoreError::Unavailable(_) | StoreError::Outdated => {
                Reason::Unreachable
            }
            StoreError::TooLarge => Reason::ReplyTooLarge,
            _ => Reason::StoreFault,
        };
        reason.because(error.to_string())
    }
}

/// Gives a call of a store a time limit.
pub async fn within<T>(time: Duration, work: impl Future<Output = Result<T>>) -> Result<T> {
    let timed_out = |_| Err(StoreError::Unavailable("it did not answer in time".into()));
    tokio::time::timeout(time, work).await.unwrap_or_else(timed_out)
}
