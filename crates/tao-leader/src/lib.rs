//! The leader: orders writes into the database, caches reads, and streams changes to followers.
//!
//! A leader keeps no state that it cannot lose. The shard rows in the database order its writes,
//! and it follows the log there, so it stays correct after a restart or when another leader writes.
//!
//! [`Leader::start`] creates the parts and wires them together. Each folder's `mod.rs` describes
//! the parts in that folder.
//!
//! Internal: the API may change in any release.

mod api;
mod changelog;
mod clock;
mod jobs;
mod leader;
mod options;
mod pending_reply;
mod read;
mod replication;
mod settings;
mod topology;
mod write;

pub use clock::Clock;
pub use leader::Leader;
pub use options::LeaderOptions;
pub use settings::{LeaderSettings, NotReady, check_cluster, parse_url};
