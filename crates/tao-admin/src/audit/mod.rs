//! Finds where caches differ from the databases, counts from their lists, associations from their
//! inverses, and unique values from their claims. It repairs those faults through the log.
//!
//! The audit reads the primaries itself, so that it does not depend on any leader being right.

mod caches;
mod claims;
mod compare;
mod primaries;
mod repair;
mod report;
mod rows;
mod run;
mod selection;

pub use caches::Server;
pub use primaries::Primaries;
pub use report::{Fault, Finding, Report, Score, name};
pub use run::{Audit, Scope};
