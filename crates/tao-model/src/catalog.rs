//! What every server of a cluster must agree on.

use std::fmt;
use std::str::FromStr;

use uuid::Uuid;

use crate::{FeatureLevel, Id, Layout, Schema, Shard, Sharding};

/// Drawn at random when a cluster's database is created.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct ClusterId(pub Uuid);

#[derive(Clone, Debug)]
pub struct Catalog {
    pub cluster: ClusterId,
    pub sharding: Sharding,
    /// Grows with each schema and each layout that the cluster adopts.
    pub version: u64,
    pub schema: Schema,
    pub layout: Layout,
    pub level: FeatureLevel,
}

impl Catalog {
    pub fn shard(&self, id: Id) -> Shard {
        self.sharding.shard(id)
    }

    /// Counts the schemas that the cluster has adopted.
    pub fn schema_version(&self) -> u64 {
        self.version.saturating_sub(self.layout.version)
    }
}

impl FromStr for ClusterId {
    type Err = &'static str;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        let parsed = Uuid::try_parse(text.trim());
        parsed.map(Self).map_err(|_| "write the UUID that `tao cluster show` prints")
    }
}

impl fmt::Display for ClusterId {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.0.fmt(f)
    }
}
