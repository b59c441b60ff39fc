//! Runs real followers, leaders and clients in virtual time, on a network and SQL servers that are
//! simulated, breaks things, and checks the promises: `cargo xtask sim`.
//!
//! Everything shares one thread, and tokio's clock jumps to the next timer whenever all tasks wait.
//!
//! Internal: the API may change in any release.

mod cluster;
mod faults;
mod net;
mod paths;
mod plan;
mod run;
mod store;

pub use paths::RarePaths;
pub use run::{Summary, run};
pub use store::lone_store;
