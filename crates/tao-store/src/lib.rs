//! Durable storage: one trait, and its back ends on MySQL, MariaDB and SQLite.
//!
//! A store only locks, reads and applies. What a write means is decided by the leader's planner.
//!
//! Internal: the API may change in any release.

mod error;
mod limits;
mod sql;
mod store;
mod url;

pub use error::{Lock, Locked, Result, StoreError, within};
pub use limits::SqlLimits;
pub use sql::{Copies, Move, Purpose, Rebalance, Restore, Shortfall, SqlStore, Usage, check};
pub use store::{
    Effects, INTENT_PAGE, MAX_FIRST_REPLAY, Needs, Receipt, ReceiptKey, RouteState, Rows,
    SHORT_LIST, Skimmed, Standing, Store, Tally, Term, Transaction,
};
pub use url::DatabaseUrl;
