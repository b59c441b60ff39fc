//! The leader: orders writes into the database, caches reads, and streams changes to followers.
//!
//! It keeps no state of its own that matters. Writes are ordered by the shard rows in the database,
//! and it follows the log there, so it stays right if it is restarted or if another leader writes.
//!
//! Internal: the API may change in any release.

mod activity;
mod batcher;
mod clock;
mod database;
mod databases;
mod exchange;
mod feed;
mod gate;
mod heartbeat;
mod history;
mod keeper;
mod leader;
mod pending;
mod regions;
mod relay;
mod replication;
mod restored;
mod role;
mod scan;
mod schema;
mod service;
mod settings;
mod source;
mod subscription;
mod tailer;
mod ticket;
mod trimmer;
mod write;
mod write_health;

pub use clock::Clock;
pub use leader::{Leader, LeaderOptions};
pub use settings::{LeaderSettings, Unreachable, check_cluster, parse_url};
