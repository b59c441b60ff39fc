//! The read-through cache that follows a log. A follower runs it over its leaders, and a leader
//! runs the same code over its databases.
//!
//! [`ReadThrough`] keeps the cache coherent with its [`Source`]. A [`Warmer`] fills it after a
//! restart, from a snapshot or from peers.
//!
//! Internal: the API may change in any release.

mod inspection;
mod read_through;
mod refresh;
mod single_flight;
mod source;
mod stats;
#[cfg(test)]
mod tests;
mod warm;

pub use inspection::inspection_service;
pub use read_through::ReadThrough;
pub use source::{Fill, Source};
pub use stats::cache_stats;
pub use warm::{WarmSettings, Warmer};
