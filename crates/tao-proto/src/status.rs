//! Converts a call's error to a gRPC status, and back.

use std::collections::HashMap;

use tao_model::{Cause, Error, Reason};
use tonic::{Code, Status};
use tonic_types::{ErrorDetails, StatusExt};

use crate::v1;

const DOMAIN: &str = "tao";

fn code(reason: Reason) -> Code {
    match reason {
        Reason::MissingId
        | Reason::UnknownType
        | Reason::UnknownField
        | Reason::WrongKind
        | Reason::Malformed
        | Reason::OverLimit
        | Reason::RequestIdReused => Code::InvalidArgument,
        Reason::NoObject | Reason::NoAssoc => Code::NotFound,
        Reason::IdTaken | Reason::AssocExists | Reason::NotUnique | Reason::ConstraintFailed => {
            Code::AlreadyExists
        }
        Reason::VersionMismatch => Code::Aborted,
        Reason::TokenLost
        | Reason::HistoryLost
        | Reason::SchemaRefused
        | Reason::ConditionFailed
        | Reason::TypeReadOnly
        | Reason::NotUpgraded => Code::FailedPrecondition,
        Reason::ReplyTooLarge | Reason::Overflow => Code::OutOfRange,
        Reason::Overloaded => Code::ResourceExhausted,
        Reason::Unreachable(_) | Reason::TooStale => Code::Unavailable,
        Reason::Expired => Code::DeadlineExceeded,
        Reason::StoreFault => Code::Internal,
        Reason::Unauthenticated => Code::Unauthenticated,
        Reason::PermissionDenied => Code::PermissionDenied,
        Reason::Other { code } => code.into(),
    }
}

/// A reason that this release does not know is mapped by its status code. An unknown `NOT_FOUND`
/// does not become `NO_OBJECT`, since a caller would conclude that the object does not exist.
fn reason(name: &str, code: Code) -> Reason {
    let known = name.parse().ok().filter(|reason| !matches!(reason, Reason::Other { .. }));
    known.unwrap_or(match code {
        Code::Unavailable | Code::Cancelled | Code::Unknown | Code::Ok => {
            Reason::Unreachable(Cause::Reported)
        }
        Code::DeadlineExceeded => Reason::Expired,
        Code::ResourceExhausted => Reason::Overloaded,
        Code::Unauthenticated => Reason::Unauthenticated,
        Code::PermissionDenied => Reason::PermissionDenied,
        code => Reason::Other { code: code.into() },
    })
}

pub fn to_status(error: Error) -> Status {
    let reason: &str = error.reason.into();
    let mut details =
        ErrorDetails::with_error_info(reason, DOMAIN, HashMap::from_iter(error.metadata));
    if error.retry_after.is_some() {
        details.set_retry_info(error.retry_after);
    }
    Status::with_error_details(code(error.reason), error.message, details)
}

pub fn from_status(status: &Status) -> Error {
    let info = status.get_details_error_info();
    let reason = match (&info, status.code()) {
        (Some(info), code) => reason(&info.reason, code),
        // HTTP/2 reports a broken stream with these codes too, and then the outcome is unknown.
        (None, Code::Internal | Code::ResourceExhausted) => Reason::Unreachable(Cause::Connection),
        (None, code) => reason("", code),
    };
    let retry_after = status.get_details_retry_info().and_then(|info| info.retry_delay);
    let metadata = info.into_iter().flat_map(|info| info.metadata).collect();
    Error { retry_after, metadata, ..reason.because(status.message()) }
}

impl From<Error> for v1::Error {
    fn from(error: Error) -> Self {
        let reason: &str = error.reason.into();
        Self {
            code: code(error.reason).into(),
            reason: reason.into(),
            message: error.message,
            metadata: error.metadata,
            retry_after: error.retry_after.and_then(|wait| wait.try_into().ok()),
        }
    }
}

impl From<v1::Error> for Error {
    fn from(error: v1::Error) -> Self {
        let retry_after = error.retry_after.and_then(|wait| wait.try_into().ok());
        Self {
            retry_after,
            metadata: error.metadata,
            ..reason(&error.reason, error.code.into()).because(error.message)
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_unknown_reason_is_judged_by_its_code_and_keeps_the_code_when_passed_on() {
        let other = |code: Code| Reason::Other { code: code.into() };
        for (code, expected, is_retryable) in [
            (Code::Unavailable, Reason::Unreachable(Cause::Reported), true),
            (Code::ResourceExhausted, Reason::Overloaded, true),
            (Code::DeadlineExceeded, Reason::Expired, true),
            (Code::PermissionDenied, Reason::PermissionDenied, false),
            (Code::FailedPrecondition, other(Code::FailedPrecondition), false),
            (Code::NotFound, other(Code::NotFound), false),
            (Code::Internal, other(Code::Internal), false),
        ] {
            let details = ErrorDetails::with_error_info("FROM_THE_FUTURE", DOMAIN, HashMap::new());
            let error = from_status(&Status::with_error_details(code, "no", details));
            assert_eq!((error.reason, error.reason.is_retryable()), (expected, is_retryable));

            let reason = "FROM_THE_FUTURE".into();
            let outcome = v1::Error { code: code.into(), reason, ..Default::default() };
            assert_eq!(Error::from(outcome).reason, expected);
            assert_eq!(to_status(error.clone()).code(), code);
            assert_eq!(from_status(&to_status(error.clone())), error);
        }
    }

    #[test]
    fn p1_a_status_from_the_transport_leaves_a_write_in_doubt() {
        use Code::{
            Cancelled, DeadlineExceeded, Internal, ResourceExhausted, Unavailable, Unknown,
        };
        for code in [Cancelled, DeadlineExceeded, Internal, ResourceExhausted, Unavailable, Unknown]
        {
            assert!(from_status(&Status::new(code, "h2")).reason.is_in_doubt(), "{code}");
        }
    }
}
