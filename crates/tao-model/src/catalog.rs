//! What every server of a cluster must agree on.

use std::fmt;

use uuid::Uuid;

use crate::{Id, Schema, Shard, Sharding};

/// Drawn at random when a cluster's database is created.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct ClusterId(pub Uuid);

#[derive(Clone, Debug)]
pub struct Catalog {
    pub cluster: ClusterId,
    pub sharding: Sharding,
    /// Grows with each schema that the cluster adopts.
    pub version: u64,
    pub schema: Schema,
}

impl Catalog {
    pub fn shard(&self, id: Id) -> Shard {
        self.sharding.shard(id)
    }
}

impl fmt::Display for ClusterId {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.0.fmt(f)
    }
}
