//! The format byte that comes before every stored encoding.

use crate::{Error, Reason};

const FORMAT: u8 = 1;

/// Bytes that this release cannot read.
#[derive(Debug, PartialEq, Eq, thiserror::Error)]
#[error("unreadable data: {0}")]
pub struct Corrupt(pub String);

impl From<Corrupt> for Error {
    fn from(corrupt: Corrupt) -> Self {
        Reason::StoreFault.because(corrupt.to_string())
    }
}

impl From<prost::DecodeError> for Corrupt {
    fn from(error: prost::DecodeError) -> Self {
        Self(error.to_string())
    }
}

/// Puts the format byte in front of a payload that is about to be stored.
pub fn seal(payload: &[u8]) -> Vec<u8> {
    [&[FORMAT], payload].concat()
}

/// Checks and strips the format byte that [`seal`] added.
pub fn unseal(stored: &[u8]) -> Result<&[u8], Corrupt> {
    match stored {
        [FORMAT, payload @ ..] => Ok(payload),
        [other, ..] => Err(Corrupt(format!("format {other} is unknown to this release"))),
        [] => Err(Corrupt("the format byte is missing".into())),
    }
}
