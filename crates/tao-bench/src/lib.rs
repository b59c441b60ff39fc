//! Synthetic graphs, the workloads that run on them, and a load generator for any kind of server.
//!
//! Internal: the API may change in any release.

mod dataset;
mod driver;
mod op;
mod outcomes;
mod tao;
mod workload;

pub use dataset::{Dataset, Shape};
pub use driver::{Connection, Done, Pace, Run, drive};
pub use op::{Digest, Edge, Op, payload};
pub use outcomes::digest_of;
pub use tao::{Tao, Types};
pub use workload::{Mix, Workload};
