//! The one place where errors become gRPC statuses, and back.

use std::collections::HashMap;

use tao_model::{Error, Reason};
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
        Reason::NoObject => Code::NotFound,
        Reason::IdTaken | Reason::AssocExists | Reason::NotUnique | Reason::ConstraintFailed => {
            Code::AlreadyExists
        }
        Reason::VersionMismatch => Code::Aborted,
        Reason::TokenLost | Reason::HistoryLost | Reason::SchemaRefused => Code::FailedPrecondition,
        Reason::ReplyTooLarge => Code::OutOfRange,
        Reason::Overloaded => Code::ResourceExhausted,
        Reason::Expired => Code::DeadlineExceeded,
        Reason::StoreFault => Code::Internal,
        Reason::Unauthenticated => Code::Unauthenticated,
        Reason::PermissionDenied => Code::PermissionDenied,
        _ => Code::Unavailable,
    }
}

pub fn to_status(error: Error) -> Status {
    let reason: &str = error.reason.into();
    let mut details = ErrorDetails::with_error_info(reason, DOMAIN, HashMap::new());
    if error.retry_after.is_some() {
        details.set_retry_info(error.retry_after);
    }
    Status::with_error_details(code(error.reason), error.message, details)
}

/// A status without a known reason came from the transport, so the outcome is unknown.
pub fn from_status(status: &Status) -> Error {
    let reason = status.get_details_error_info().and_then(|info| info.reason.parse().ok());
    let retry_after = status.get_details_retry_info().and_then(|info| info.retry_delay);
    Error { retry_after, ..reason.unwrap_or(Reason::Unreachable).because(status.message()) }
}

impl From<Error> for v1::Error {
    fn from(error: Error) -> Self {
        let reason: &str = error.reason.into();
        Self {
            code: code(error.reason).into(),
            reason: reason.into(),
            message: error.message,
            retry_after: error.retry_after.and_then(|wait| wait.try_into().ok()),
        }
    }
}

impl From<v1::Error> for Error {
    fn from(error: v1::Error) -> Self {
        let retry_after = error.retry_after.and_then(|wait| wait.try_into().ok());
        let reason = error.reason.parse().unwrap_or(Reason::Unreachable);
        Self { retry_after, ..reason.because(error.message) }
    }
}
