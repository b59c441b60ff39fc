//! The follower: serves the public API from memory, forwards misses and writes to a leader, and
//! passes each read to the follower of its tier that owns the shard.
//!
//! [`Follower::join`] builds the parts and wires them together. Each folder's `mod.rs` describes
//! its parts.
//!
//! Internal: the API may change in any release.

mod api;
mod follower;
mod memcached;
mod parts;
mod query;
mod read;
mod tier;
mod watch;
mod write;

pub use follower::{Follower, FollowerOptions};
pub use memcached::MemcachedSettings;
