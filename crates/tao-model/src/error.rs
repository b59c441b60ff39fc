//! The errors that callers see, and the one rule for retrying them.
//!
//! An error has a stable [`Reason`] for programs and a message for people. No code reads a message.

use std::collections::BTreeMap;
use std::fmt;
use std::time::Duration;

use crate::Id;

pub type Result<T, E = Error> = std::result::Result<T, E>;

/// The `ErrorInfo` reasons of the public API.
#[derive(Clone, Copy, Debug, PartialEq, Eq, strum::EnumString, strum::IntoStaticStr)]
#[strum(serialize_all = "SCREAMING_SNAKE_CASE")]
pub enum Reason {
    MissingId,
    UnknownType,
    UnknownField,
    WrongKind,
    Malformed,
    OverLimit,
    RequestIdReused,
    NoObject,
    IdTaken,
    AssocExists,
    VersionMismatch,
    TokenLost,
    ReplyTooLarge,
    Overloaded,
    Unreachable(Cause),
    TooStale,
    Expired,
    StoreFault,
    HistoryLost,
    SchemaRefused,
    Unauthenticated,
    PermissionDenied,
    NotUnique,
    ConstraintFailed,
    NoAssoc,
    ConditionFailed,
    NotUpgraded,
    Overflow,
    TypeReadOnly,
    /// A refusal whose reason only a later release knows, with its gRPC status code.
    Other {
        code: i32,
    },
}

/// Why a call is `UNREACHABLE`. The cause is not sent on the wire, where the message explains it.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Cause {
    /// Another server sent the error.
    #[default]
    Reported,
    /// A server cannot be connected to, or its connection broke.
    Connection,
    /// A server or database did not answer in time.
    Timeout,
    /// The server is starting or shutting down.
    NotServing,
    /// The server at an address has another role, name or cluster than the caller expects.
    WrongServer,
    /// A client's follower belongs to another cluster than when the client connected.
    ClusterReplaced,
    /// A server's reply cannot be decoded, or does not fit the call.
    BadReply,
    /// The database is down or refuses connections.
    DatabaseDown,
    /// The database reported a deadlock, or another session holds a lock.
    DatabaseBusy,
    /// The database is behind a position that a cache has seen, as it is after a restore.
    DatabaseRewound,
    /// No leader with the database's primary can be reached.
    NoPrimary,
    /// A rebalance is moving the shard to another database. Nothing was written.
    ShardMoving,
    /// A schema change has not reached this server yet, or is still under way.
    SchemaChanging,
    /// Changes that the call needs have not arrived from the log yet.
    LogBehind,
    /// The write is committed, but its inverse or a follower of the tier has not received it yet.
    PartlyApplied,
}

#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("{message}")]
pub struct Error {
    pub reason: Reason,
    pub message: String,
    /// How long the caller should wait before trying again.
    pub retry_after: Option<Duration>,
    /// Details for programs, such as the index of the commit's write that was refused.
    pub metadata: BTreeMap<String, String>,
}

impl Error {
    /// Messages travel in HTTP/2 headers, and a thousand of them must fit in one batch reply.
    pub const MAX_MESSAGE_BYTES: usize = 800;

    /// The error for a full queue or budget that should have room again soon. `full` describes it.
    pub fn overloaded(full: &str) -> Self {
        Reason::Overloaded.because(format!("{full}; retry later")).retry_after_ms(100)
    }

    pub fn expired() -> Self {
        Reason::Expired.because("the call's deadline passed; allow more time")
    }

    pub fn no_object(id: Id) -> Self {
        Reason::NoObject.because(format!("there is no object with id {id}"))
    }

    pub fn wrong_reply() -> Self {
        Cause::BadReply.because("a server sent a reply of the wrong kind")
    }

    #[must_use]
    pub fn retry_after_ms(self, ms: u64) -> Self {
        Self { retry_after: Some(Duration::from_millis(ms)), ..self }
    }

    #[must_use]
    pub fn with_detail(mut self, key: &str, value: impl ToString) -> Self {
        self.metadata.insert(key.into(), value.to_string());
        self
    }

    /// Names the part of a commit that is at fault. `part` is "condition" or "write".
    #[must_use]
    pub fn in_commit(self, part: &str, index: usize) -> Self {
        let message = self.reason.because(format!("{part} {index}: {self}")).message;
        Self { message, ..self }.with_detail(part, index)
    }

    pub fn is_caused_by(&self, cause: Cause) -> bool {
        self.reason == Reason::Unreachable(cause)
    }
}

impl Reason {
    /// Whether the same call may succeed if it is sent again. A write must keep its request id.
    ///
    /// Servers, the client and the command line all retry by this rule.
    pub fn is_retryable(self) -> bool {
        self.is_outage() || matches!(self, Self::Overloaded | Self::Expired)
    }

    /// Whether the server lacks something that the call needs, which another server may have.
    pub fn is_outage(self) -> bool {
        self.is_unreachable() || self == Self::TooStale
    }

    /// Whether a write that failed for this reason may have been committed all the same.
    pub fn is_in_doubt(self) -> bool {
        self.is_unreachable() || self == Self::Expired
    }

    pub fn is_unreachable(self) -> bool {
        matches!(self, Self::Unreachable(_))
    }

    /// Whether the caller's key is at fault.
    pub fn is_about_access(self) -> bool {
        matches!(self, Self::Unauthenticated | Self::PermissionDenied)
    }

    /// An error with this reason.
    pub fn because(self, message: impl Into<String>) -> Error {
        let mut message = message.into();
        if message.len() > Error::MAX_MESSAGE_BYTES {
            message.truncate(message.floor_char_boundary(Error::MAX_MESSAGE_BYTES - 3));
            message.push_str("...");
        }
        Error { reason: self, message, retry_after: None, metadata: BTreeMap::new() }
    }
}

impl Cause {
    /// An `UNREACHABLE` error with this cause.
    pub fn because(self, message: impl Into<String>) -> Error {
        Reason::Unreachable(self).because(message)
    }
}

/// Quotes a caller's text in a message: escaped, and short enough to leave room for the remedy.
pub struct Excerpt<'a>(pub &'a str);

impl fmt::Display for Excerpt<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let (shown, rest) = self.0.split_at(self.0.floor_char_boundary(64));
        write!(f, "{shown:?}{}", if rest.is_empty() { "" } else { "..." })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn long_text_is_cut_between_characters() {
        let text = "名".repeat(1000);
        assert!(Reason::Malformed.because(&text).message.len() <= Error::MAX_MESSAGE_BYTES);
        assert_eq!(Excerpt(&text).to_string(), format!("\"{}\"...", "名".repeat(21)));
    }

    #[test]
    fn only_passing_trouble_is_retried_and_only_a_lost_answer_leaves_doubt() {
        for (name, is_retryable, is_in_doubt) in [
            ("UNREACHABLE", true, true),
            ("EXPIRED", true, true),
            ("OVERLOADED", true, false),
            ("TOO_STALE", true, false),
            ("VERSION_MISMATCH", false, false),
            ("STORE_FAULT", false, false),
            ("TOKEN_LOST", false, false),
        ] {
            let reason: Reason = name.parse().unwrap();
            assert_eq!((reason.is_retryable(), reason.is_in_doubt()), (is_retryable, is_in_doubt));
            assert_eq!(<&str>::from(reason), name);
        }
    }
}
