//! A follower's connections to its leaders and to the other followers of its tier.
//!
//! The [`map`] says who owns a shard and where it fails over to. [`serving`] says which shards are
//! served here, and [`hot`] says which of them other followers may clone. The tier's [`state`]
//! holds all three, and the [`topology_manager`] keeps them up to date. The manager runs a
//! [`subscriber`] for each leader and a [`neighbour`] session for each other follower.
//!
//! A follower starts with [`discovery`]. If it is new to its tier, it must then [`join`] it.

pub mod discovery;
pub mod hot;
pub mod join;
pub mod leaders;
pub mod map;
mod neighbour;
pub mod peer;
pub mod serving;
pub mod state;
pub mod subscriber;
pub mod topology_manager;
