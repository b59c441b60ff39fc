//! Tells the failures that pass from those that a person must deal with.

use mysql_async::{DriverError, Error};

/// Ends most messages, since a new copy puts right whatever the log could not tell.
pub const RESYNC: &str = "run `tao sync run --resync`";

/// MySQL's errors for too many connections, a shutdown, a lock time-out, a deadlock, a killed query, a
/// table that was altered during a snapshot, and an idle connection.
const PASSING: [u16; 7] = [1040, 1053, 1205, 1213, 1317, 1412, 4031];

/// A failure after which the work begins again from the checkpoint.
#[derive(Debug, thiserror::Error)]
#[error("{0}")]
pub struct Again(pub &'static str);

pub fn is_temporary(error: &anyhow::Error) -> bool {
    let of_source = |error: &Error| match error {
        Error::Server(error) => PASSING.contains(&error.code),
        error => matches!(error, Error::Io(_) | Error::Driver(DriverError::ConnectionClosed)),
    };

    error.is::<Again>()
        || error.downcast_ref().is_some_and(of_source)
        || error.downcast_ref().is_some_and(tao_client::Error::is_retryable)
}
