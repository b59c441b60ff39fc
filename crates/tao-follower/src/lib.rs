//! The follower: serves the public API from memory, forwards misses and writes to a leader, and
//! passes reads to the follower of its tier that owns them.
//!
//! Internal: the API may change in any release.

mod batch;
mod export;
mod follower;
mod freshness;
mod graph;
mod join;
mod link;
mod local;
mod operation;
mod pipeline;
mod preview;
mod query;
mod read;
mod render;
mod report;
mod room;
mod schema;
mod selection;
mod service;
mod streams;
mod tier;
mod upstream;
mod watch;

pub use follower::{Follower, FollowerOptions};
