//! The name that the changes of one `Commit` share.

use serde::{Deserialize, Serialize};
use uuid::Uuid;

/// Names a `Commit` in the changes that it logs.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct CommitId(pub Uuid);

impl CommitId {
    /// The bytes for a protobuf field, which are empty for `None`.
    pub(crate) fn to_bytes(id: Option<Self>) -> Vec<u8> {
        id.map_or_else(Vec::new, |id| id.0.into())
    }

    pub(crate) fn from_bytes(bytes: &[u8]) -> Option<Self> {
        bytes.try_into().ok().map(|bytes| Self(Uuid::from_bytes(bytes)))
    }
}
