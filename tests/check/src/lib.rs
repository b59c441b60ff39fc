//! A random workload, the history of what its callers saw, and the checker that holds that history
//! to the promises. The simulation and the fault runs share all three.
//!
//! Every write carries a **stamp**, the number of its call, so each value that a read shows can be
//! traced to one write and to its place in the database's log.
//!
//! Internal: the API may change in any release.

mod app;
mod caller;
mod history;
mod ledger;
mod life_cycle;
mod op;
mod settle;
mod verify;
mod workload;

pub use app::App;
pub use caller::Caller;
pub use history::{Call, Excuse, History, Origin, Recorder};
pub use ledger::{Fork, Ledger, Record};
pub use life_cycle::LifeCycle;
pub use settle::settle;
pub use verify::{Violation, verify};
pub use workload::{Workload, pick, schema};
