//! Where a cluster's parts are: its regions and their leaders, its databases, and its tiers.
//!
//! A [`Layout`] is made from a cluster file, which holds no secrets and so can go to every server.

mod check;
mod file;
#[cfg(test)]
mod tests;

pub use self::file::shard_list;
use crate::{Address, Shard, Sharding};

/// The default describes a cluster without a cluster file: one database, and no tiers.
#[derive(Clone, Debug, Default)]
pub struct Layout {
    /// Counts the files applied.
    pub version: u64,
    /// The name of the database that holds the catalog.
    pub catalog_database: String,
    pub regions: Vec<Region>,
    pub databases: Vec<DatabasePlan>,
    pub tiers: Vec<Tier>,
    source: String,
    /// By shard, an index into `databases`.
    placement: Vec<usize>,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Region {
    pub name: String,
    pub leaders: Vec<Address>,
    /// The addresses at which other regions reach `leaders`.
    pub wan_leaders: Vec<Address>,
}

#[derive(Clone, Debug)]
pub struct DatabasePlan {
    pub name: String,
    /// The primary that the file names, then the replicas. A promotion does not change this order.
    pub copies: Vec<CopyPlan>,
    /// The most queries and transactions at once on one copy, from all its leaders together.
    pub max_queries: Option<usize>,
}

/// One copy of a database: its primary or a replica.
#[derive(Clone, Debug)]
pub struct CopyPlan {
    pub region: String,
    /// Has no user or password.
    pub url: String,
    /// The URL's line in the cluster file, for errors that appear only when the URL is used.
    pub line: usize,
}

impl DatabasePlan {
    pub fn first(&self) -> &CopyPlan {
        &self.copies[0]
    }

    /// The copy that a region's leaders use: the copy in that region, or else the first.
    pub fn copy_for(&self, region: Option<&Region>) -> &CopyPlan {
        let is_theirs = |copy: &&CopyPlan| region.is_some_and(|region| region.name == copy.region);
        self.copies.iter().find(is_theirs).unwrap_or(self.first())
    }

    pub fn is_replicated(&self) -> bool {
        self.copies.len() > 1
    }
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Tier {
    pub name: String,
    pub region: String,
    pub followers: Vec<Address>,
    /// The tier that serves a shard whose follower is down.
    pub backup: Option<String>,
    /// Followers that own no shards. Reads fail over to them if the backup tier is missing or down.
    pub gutter: Vec<Address>,
}

#[derive(Debug, PartialEq, Eq, thiserror::Error)]
#[error("{0}")]
pub struct LayoutError(pub String);

impl LayoutError {
    pub fn at(line: usize, message: impl std::fmt::Display) -> Self {
        Self(format!("line {line}: {message}"))
    }
}

impl Layout {
    pub fn source(&self) -> &str {
        &self.source
    }

    /// False until a cluster file has been applied.
    pub fn has_file(&self) -> bool {
        !self.databases.is_empty()
    }

    /// Whether the cluster has more than one database, or any replica.
    pub fn has_several_copies(&self) -> bool {
        self.databases.iter().map(|plan| plan.copies.len()).sum::<usize>() > 1
    }

    /// The index of a shard's database.
    pub fn database_of(&self, shard: Shard) -> usize {
        self.placement.get(shard.index()).copied().unwrap_or(0)
    }

    /// The cluster file's text with each `shards` list rewritten to follow `database_of`, which
    /// returns an index into `databases`.
    pub fn source_with(
        &self,
        sharding: Sharding,
        database_of: impl Fn(Shard) -> usize,
    ) -> Result<String, LayoutError> {
        let file: file::ClusterFile = crate::parse_toml(&self.source).map_err(LayoutError)?;
        let mut lists: Vec<_> =
            file.databases.values().map(|section| section.shards.span()).enumerate().collect();
        lists.sort_by_key(|(_, span)| std::cmp::Reverse(span.start));
        let mut source = self.source.clone();
        for (index, span) in lists {
            let shards: Vec<_> =
                sharding.shards().filter(|shard| database_of(*shard) == index).collect();
            source.replace_range(span, &format!("\"{}\"", shard_list(&shards)));
        }
        Ok(source)
    }

    /// The leaders of all regions.
    pub fn leaders(&self) -> impl Iterator<Item = &Address> {
        self.regions.iter().flat_map(|region| &region.leaders)
    }

    /// Every leader, and then every follower.
    pub fn servers(&self) -> impl Iterator<Item = &Address> {
        let followers =
            self.tiers.iter().flat_map(|tier| tier.followers.iter().chain(&tier.gutter));
        self.leaders().chain(followers)
    }

    pub fn region(&self, name: &str) -> Option<&Region> {
        self.regions.iter().find(|region| region.name == name)
    }

    pub fn region_of(&self, leader: &Address) -> Option<&Region> {
        self.regions.iter().find(|region| region.leaders.contains(leader))
    }

    pub fn tier(&self, name: &str) -> Option<&Tier> {
        self.tiers.iter().find(|tier| tier.name == name)
    }

    pub fn tier_of(&self, follower: &Address) -> Option<&Tier> {
        self.tiers.iter().find(|t| t.followers.contains(follower) || t.gutter.contains(follower))
    }
}
