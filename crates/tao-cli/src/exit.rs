//! Exit codes, by which a script can tell failures apart.

use tao_model::{Error, Reason};
use tao_server::process::Failure;

pub const HELP: &str = "Exit codes:
  0  done
  1  another failure
  2  a bad argument, file or request
  3  not found
  4  a conflict: the id or a value is taken, the version has moved, or a condition, constraint or the schema refuses
  5  the cluster is unavailable or overloaded; a write may have happened
  6  the history that a token or checkpoint names is lost
  7  the key is missing, wrong or of too low a role";

pub fn invalid(message: impl ToString) -> anyhow::Error {
    Failure { code: 2, message: message.to_string() }.into()
}

pub fn not_found(message: String) -> anyhow::Error {
    Failure { code: 3, message }.into()
}

pub fn failed(Error { reason, message, .. }: Error) -> anyhow::Error {
    let code = match reason {
        Reason::NoObject | Reason::NoAssoc => 3,
        Reason::IdTaken
        | Reason::AssocExists
        | Reason::NotUnique
        | Reason::ConstraintFailed
        | Reason::VersionMismatch
        | Reason::ConditionFailed
        | Reason::Overflow
        | Reason::TypeReadOnly
        | Reason::SchemaRefused => 4,
        Reason::TokenLost | Reason::HistoryLost => 6,
        Reason::StoreFault | Reason::NotUpgraded | Reason::Other { .. } => 1,
        reason if reason.is_about_access() => 7,
        reason if reason.is_retryable() => 5,
        _ => 2,
    };
    Failure { code, message }.into()
}

/// As [`failed`], for an error from the client.
pub fn refused(error: tao_client::Error) -> anyhow::Error {
    failed(error.into_model())
}
