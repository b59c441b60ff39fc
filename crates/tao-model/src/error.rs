//! The errors that callers see: a stable reason, and a message for people.

use std::fmt;
use std::time::Duration;

use crate::{Corrupt, Id};

pub type Result<T, E = Error> = std::result::Result<T, E>;

/// The `ErrorInfo` reasons of the public API.
#[derive(Clone, Copy, Debug, PartialEq, Eq, strum::EnumString, strum::IntoStaticStr)]
#[strum(serialize_all = "SCREAMING_SNAKE_CASE")]
#[non_exhaustive]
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
    Unreachable,
    TooStale,
    Expired,
    StoreFault,
    HistoryLost,
    SchemaRefused,
    Unauthenticated,
    PermissionDenied,
    NotUnique,
    ConstraintFailed,
}

#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("{message}")]
pub struct Error {
    pub reason: Reason,
    pub message: String,
    /// How long the caller should wait before trying again.
    pub retry_after: Option<Duration>,
}

impl Error {
    /// Messages travel in HTTP/2 headers, and a thousand of them must fit in one batch reply.
    pub const MAX_MESSAGE_BYTES: usize = 800;

    /// A refusal by something that is `full`, and should have room again soon.
    pub fn overloaded(full: &str) -> Self {
        let retry_after = Some(Duration::from_millis(100));
        Self { retry_after, ..Reason::Overloaded.because(format!("{full}; retry later")) }
    }

    /// A shard is between two databases, for a moment. Nothing was written.
    pub fn moving(message: String) -> Self {
        Self {
            retry_after: Some(Duration::from_millis(20)),
            ..Reason::Unreachable.because(message)
        }
    }

    pub fn is_moving(&self) -> bool {
        self.reason == Reason::Unreachable && self.retry_after.is_some()
    }

    pub fn expired() -> Self {
        Reason::Expired.because("the call's deadline passed; allow more time")
    }

    pub fn no_object(id: Id) -> Self {
        Reason::NoObject.because(format!("there is no object with id {id}"))
    }
}

impl From<Corrupt> for Error {
    fn from(corrupt: Corrupt) -> Self {
        Reason::StoreFault.because(corrupt.to_string())
    }
}

impl Reason {
    /// The caller's key is at fault, so no retry will help.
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
        Error { reason: self, message, retry_after: None }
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
}
