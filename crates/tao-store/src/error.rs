//! Storage errors, sorted by what the caller should do about them.

use std::time::Duration;

use tao_model::layout::LayoutError;
use tao_model::schema::SchemaError;
use tao_model::{Cause, Corrupt, Error, Id, Otype, Reason, Shard};

pub type Result<T, E = StoreError> = std::result::Result<T, E>;

#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
pub enum StoreError {
    /// A lost race, such as a deadlock. Running the whole transaction again may well succeed.
    #[error("the database is busy: {0}")]
    Conflict(String),
    #[error("the database is busy: {}", .0.cause)]
    Locked(Locked),
    #[error("the database is unavailable: {0}")]
    Unavailable(String),
    /// Some statement or row is at fault. Other work in the same batch may succeed without it.
    #[error("the database failed: {0}")]
    Fault(String),
    /// A unique index that an operator has added to a table rejects a row.
    #[error("the database refuses a duplicate: {0}")]
    Duplicate(String),
    /// A foreign key, check or trigger rejects a row.
    #[error("a constraint or trigger in the database refuses the write: {0}")]
    Constraint(String),
    /// An object's type has a table, and the object has no row there.
    #[error(
        "object {id} has no row in its type's table; `tao audit --id {id} --repair` deletes it"
    )]
    Orphan { id: Id, otype: Otype },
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

/// Another session holds something that the call needs. Nothing was written.
#[derive(Debug)]
pub struct Locked {
    pub cause: String,
    /// Empty if the server did not say.
    pub locks: Vec<Lock>,
    /// True if every entry of `locks` is held, and false if the entries are only candidates.
    pub is_exact: bool,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Lock {
    Shard(Shard),
    /// The id's object, or a row of one of its lists.
    Id(Id),
}

impl StoreError {
    pub fn locked(cause: String, locks: Vec<Lock>) -> Self {
        Self::Locked(Locked { cause, is_exact: !locks.is_empty(), locks })
    }

    /// Whether the same call may succeed later, by the rule that callers follow too.
    pub fn is_retryable(&self) -> bool {
        Error::from(self).reason.is_retryable()
    }

    /// The message without its preamble.
    pub fn cause(&self) -> String {
        match self {
            Self::Conflict(cause) | Self::Unavailable(cause) | Self::Fault(cause) => cause.clone(),
            Self::Locked(locked) => locked.cause.clone(),
            other => other.to_string(),
        }
    }

    /// Whether a batch that failed like this should be split and tried again.
    pub fn is_about_content(&self) -> bool {
        use StoreError::{Constraint, Duplicate, Fault, Moving, Orphan, Outdated, TooLarge};
        matches!(
            self,
            Fault(_)
                | Duplicate(_)
                | Constraint(_)
                | Orphan { .. }
                | TooLarge
                | Outdated
                | Moving(_)
        )
    }
}

impl From<Corrupt> for StoreError {
    fn from(corrupt: Corrupt) -> Self {
        Self::Fault(corrupt.to_string())
    }
}

impl From<&StoreError> for Error {
    fn from(error: &StoreError) -> Self {
        let reason = match error {
            StoreError::Moving(_) => {
                return Cause::ShardMoving.because(error.to_string()).retry_after_ms(20);
            }
            StoreError::Conflict(_) | StoreError::Locked(_) => {
                Reason::Unreachable(Cause::DatabaseBusy)
            }
            StoreError::Unavailable(_) => Reason::Unreachable(Cause::DatabaseDown),
            StoreError::Outdated => Reason::Unreachable(Cause::SchemaChanging),
            StoreError::Duplicate(_) => Reason::NotUnique,
            StoreError::Constraint(_) => Reason::ConstraintFailed,
            StoreError::TooLarge => Reason::ReplyTooLarge,
            StoreError::Fault(_)
            | StoreError::Orphan { .. }
            | StoreError::Schema(_)
            | StoreError::Layout(_)
            | StoreError::Refused(_) => Reason::StoreFault,
        };
        reason.because(error.to_string())
    }
}

/// Gives a call of a store a time limit.
pub async fn within<T>(time: Duration, work: impl Future<Output = Result<T>>) -> Result<T> {
    let timed_out = |_| Err(StoreError::Unavailable("it did not answer in time".into()));
    tokio::time::timeout(time, work).await.unwrap_or_else(timed_out)
}
