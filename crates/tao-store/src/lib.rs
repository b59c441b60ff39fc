//! Durable storage: three traits, for the graph, the catalog and replication, and their back ends
//! on MySQL, MariaDB and SQLite.
//!
//! A store only locks, reads and applies. What a write means is decided by the leader's planner.
//!
//! Internal: the API may change in any release.

mod error;
mod graph;
mod limits;
mod replication;
pub mod sql;
mod store;
mod transaction;
mod url;

pub use error::{Lock, Locked, Result, StoreError, within};
pub use graph::{
    GraphStore, INTENT_PAGE, MAX_FIRST_REPLAY, SHORT_LIST, Skimmed, TRIM_SHARDS, Tally, Unfinished,
};
pub use limits::SqlLimits;
pub use replication::{ReplicationStatus, ReplicationStore, Term};
pub use sql::SqlStore;
pub use store::{CatalogStore, Store};
pub use transaction::{Effects, Needs, Receipt, RouteState, Rows, Transaction};
pub use url::DatabaseUrl;
