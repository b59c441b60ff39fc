//! Why a call failed.

use std::collections::BTreeMap;
use std::time::Duration;

/// The result of a call.
pub type Result<T, E = Error> = std::result::Result<T, E>;

/// A call that failed, after any retries.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("{message}")]
#[non_exhaustive]
pub struct Error {
    /// The machine-readable reason. Match on this rather than on the message.
    pub reason: Reason,
    /// The cause and the remedy, for people.
    pub message: String,
    /// How long to wait before trying again, if the server could tell.
    pub retry_after: Option<Duration>,
    /// The servers' internal form of the reason, which also carries the cause.
    detail: tao_model::Reason,
    metadata: BTreeMap<String, String>,
}

/// The API's error reasons. After [`Unreachable`](Self::Unreachable) or [`Expired`](Self::Expired)
/// a write may have happened; after any other reason, it has not. (An attempt that is stuck at a
/// hung follower still runs if the follower wakes up. It does nothing if a retry has succeeded.)
#[derive(Clone, Copy, Debug, PartialEq, Eq, strum::EnumString)]
#[strum(serialize_all = "SCREAMING_SNAKE_CASE")]
#[non_exhaustive]
pub enum Reason {
    /// The schema has no such type.
    UnknownType,
    /// The type has no such field.
    UnknownField,
    /// A value is not of its field's kind.
    WrongKind,
    /// An argument, address or token cannot be read.
    #[strum(serialize = "MALFORMED", serialize = "MISSING_ID")]
    Malformed,
    /// The request is larger than a stated limit.
    OverLimit,
    /// The request id was used for a different write.
    RequestIdReused,
    /// There is no such object.
    NoObject,
    /// An object has that id already.
    IdTaken,
    /// An association of the new type exists already.
    AssocExists,
    /// The object is not at the version that the write demands.
    VersionMismatch,
    /// A write of the session was lost in a database restore, or belongs to another cluster.
    TokenLost,
    /// The reply would be larger than 4 MiB.
    ReplyTooLarge,
    /// A server or database has too much to do.
    Overloaded,
    /// A server or database that the call needs is down.
    Unreachable,
    /// The read cannot be made as fresh as it must be.
    TooStale,
    /// The call's time ran out.
    Expired,
    /// The database rejected a statement or holds unreadable data.
    StoreFault,
    /// The key is missing, or the servers do not know it.
    Unauthenticated,
    /// The key's role is too low for the call.
    PermissionDenied,
    /// Another object has the value of a unique field, or a unique index in the database objects.
    NotUnique,
    /// A foreign key, check or trigger in the database refuses the write.
    ConstraintFailed,
    /// Changes that a watch needs are no longer in the log. Export the graph again.
    HistoryLost,
    /// The new schema would alter the meaning of stored data.
    SchemaRefused,
    /// There is no such association.
    NoAssoc,
    /// A condition of the commit does not hold.
    ConditionFailed,
    /// The call needs `tao cluster finalize` to be run first.
    NotUpgraded,
    /// An increment would leave the range of an `i64`.
    Overflow,
    /// Only `tao sync` may write the type.
    TypeReadOnly,
    /// A refusal whose reason only a later release knows. The message explains it.
    Other,
}

impl Error {
    /// Whether the same call may succeed later. The client has already retried within its time-out.
    ///
    /// To repeat a write safely, give it the same request id each time.
    pub fn is_retryable(&self) -> bool {
        self.detail.is_retryable()
    }

    /// The index of the commit's condition that is at fault, if one is.
    pub fn condition(&self) -> Option<usize> {
        self.metadata.get("condition")?.parse().ok()
    }

    /// The index of the commit's write that is at fault, if one is.
    pub fn write(&self) -> Option<usize> {
        self.metadata.get("write")?.parse().ok()
    }

    /// The unique field whose value is taken, if that is the cause.
    pub fn field(&self) -> Option<&str> {
        self.metadata.get("field").map(String::as_str)
    }

    pub(crate) fn new(error: tao_model::Error) -> Self {
        let tao_model::Error { reason: detail, message, retry_after, metadata } = error;
        let reason = <&str>::from(detail).parse().unwrap_or(Reason::Other);
        Self { reason, message, retry_after, detail, metadata }
    }

    /// Internal, for tao's command line: it may change in any release.
    #[doc(hidden)]
    pub fn into_model(self) -> tao_model::Error {
        tao_model::Error {
            reason: self.detail,
            message: self.message,
            retry_after: self.retry_after,
            metadata: self.metadata,
        }
    }

    pub(crate) fn wrong_reply() -> Self {
        Self::new(tao_model::Error::wrong_reply())
    }
}
