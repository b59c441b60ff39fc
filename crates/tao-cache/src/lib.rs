//! The cache that leaders and followers share. It understands the graph and does no I/O.
//!
//! **The invariant:** every entry of a shard is exactly right at that shard's position, and the
//! position moves only by applying the shard's log in order ([`Cache::apply`]). Entries therefore
//! store no version, and eviction cannot make a read return older data.
//!
//! A miss takes a [`Lease`], which collects the item's changes while the answer is fetched, so that
//! [`Cache::fill`] can bring the answer up to the shard's position before it is stored.
//!
//! Shards are divided among stripes. Each stripe has a lock, a part of the memory and an arena for
//! every type, so a hit takes only its stripe's lock. Work that would hold a lock for long, such as
//! dropping a shard, is done in small steps by [`Cache::maintain`].
//!
//! Internal: the API may change in any release.

mod arena;
mod cache;
mod expiry;
mod fetched;
mod hashing;
mod heat;
mod hot_keys;
mod lease;
mod list;
mod maintenance;
mod prefetch;
mod share;
mod stripe;
mod table;
#[cfg(test)]
mod tests;
mod transfer;
mod view;

pub use arena::{ArenaStats, Key, Visit};
pub use cache::{Cache, Lookup};
pub use expiry::Now;
pub use fetched::Fetched;
pub use lease::Lease;
pub use list::EncodedAssocs;
pub use transfer::{KeyScan, SnapshotChunk, SnapshotEntry};
pub use view::{Assocs, View};
