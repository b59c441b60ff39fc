//! The follower: serves the public API from memory, and forwards misses and writes to a leader.
//!
//! Internal: the API may change in any release.

mod batch;
mod follower;
mod graph;
mod link;
mod operation;
mod pipeline;
mod preview;
mod read;
mod render;
mod service;

pub use follower::Follower;
