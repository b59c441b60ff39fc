//! What an operator does to a cluster's databases: apply a cluster file, check the servers, move
//! primaries and shards, and audit the data. None of it needs a running leader.
//!
//! Internal: the API may change in any release.

mod apply;
pub mod audit;
mod check;
mod promote;
mod rebalance;

pub use apply::apply_layout;
pub use check::{Purpose, Shortfall, Usage, check};
pub use promote::{Copies, Restore};
pub use rebalance::{Move, Rebalance};
