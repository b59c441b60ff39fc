//! Which [`databases`] the cluster has, and which shards each [`database`] holds. The
//! [`catalog_watcher`] keeps both up to date, and a [`limiter`] caps the work on each database.

pub mod catalog_watcher;
pub mod database;
pub mod databases;
pub mod limiter;
pub mod placement;
pub mod schema_change;
pub mod shard_limiter;
