//! The shards' logs. The [`tailer`] polls a database for changes that this leader did not make. The
//! [`feed`] keeps recent changes in memory for followers, [`history`] serves them to watchers, and
//! the [`trimmer`] deletes old ones. The [`agenda`] learns from the changes when jobs are due.

pub mod activity;
pub mod agenda;
pub mod feed;
pub mod history;
mod publisher;
pub mod tailer;
pub mod trimmer;

pub use publisher::Changelog;
