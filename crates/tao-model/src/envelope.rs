//! The format byte that comes before every stored encoding.

use serde::Serialize;
use serde::de::DeserializeOwned;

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

/// Seals a value in postcard's encoding. That encoding has no field names, so a type that is stored
/// or sent this way may gain new enum variants at the end, and must not change otherwise.
pub fn encode(value: &impl Serialize) -> Vec<u8> {
    // Writing to a vector cannot fail.
    postcard::to_extend(value, vec![FORMAT]).unwrap_or_default()
}

pub fn decode<T: DeserializeOwned>(stored: &[u8]) -> Result<T, Corrupt> {
    postcard::from_bytes(unseal(stored)?).map_err(|error| Corrupt(error.to_string()))
}
