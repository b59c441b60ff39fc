//! The SQL back ends. They share their statements; [`connection`] and [`table`] hide the dialects.
//!
//! The public modules are for `tao-admin`, whose commands work on the tables directly.

mod assocs;
pub mod catalog;
mod commits;
pub mod connection;
#[cfg(test)]
mod cost_tests;
mod error_class;
mod intents;
mod items;
mod load;
mod locked_tables;
pub mod locking;
pub mod log;
mod lone_statement;
pub mod membership;
mod migrate;
mod mysql_pool;
mod mysql_pools;
mod objects;
pub mod param;
pub mod pool;
pub mod primary;
mod read;
mod receipts;
pub mod row;
mod scan;
pub mod schema_barriers;
mod script;
mod session;
mod skim;
mod store;
pub mod table;
mod transaction;
mod trim;

pub use store::SqlStore;
