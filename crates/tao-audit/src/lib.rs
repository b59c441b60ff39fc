//! Finds where caches differ from the databases, counts from their lists, and associations from
//! their inverses; and mends that through the log.
//!
//! It reads the primaries itself, so that it takes no leader's word for anything.
//!
//! Internal: the API may change in any release.

mod audit;
mod caches;
mod compare;
mod primaries;
mod repair;
mod report;
mod rows;
mod selection;

pub use audit::{Audit, Scope};
pub use caches::Server;
pub use primaries::Primaries;
pub use report::{Fault, Finding, Report, Score, name};
