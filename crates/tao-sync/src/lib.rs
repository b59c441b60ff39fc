//! `tao sync`: keeps a graph equal to another application's MySQL tables, as a client of the cluster.
//!
//! A [`mapping`] turns each row into [`item`]s, which are objects and associations. A [`copy`] makes the
//! graph equal to a snapshot, and then [`follow`] applies the binary log from the snapshot's position.
//! Every write is a commit on the condition of the [`checkpoint`]'s version, so one process writes at a time.
//!
//! Whatever the log does not tell exactly stops the sync. A new copy is the remedy for all of that.
//!
//! Internal: the API may change in any release.

mod back;
mod batch;
mod cascade;
mod checkpoint;
mod column;
mod compare;
mod config;
mod copy;
mod definition;
mod failure;
mod follow;
mod gtid;
mod guards;
mod init;
mod item;
mod job;
mod log;
mod mapping;
mod run;
mod source;
mod statement;
mod value;
mod verify;
mod writer;

pub use back::back;
pub use checkpoint::{Checkpoint, Phase};
pub use config::Config;
pub use init::{Proposal, init};
pub use job::Job;
pub use run::{Start, cut_over, repair, run};
pub use source::SourceUrl;
pub use verify::{Findings, verify};
