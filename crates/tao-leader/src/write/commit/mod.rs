//! Writes that are atomic over several databases, by two-phase commit.
//!
//! The database of the write's home shard decides. The [`coordinator`] takes the write through
//! these [`phase`]s, each of which the [`executor`] runs as a task in an ordinary group transaction:
//!
//! 1. Every other database **prepares**: it stores locks, and returns the rows that they cover.
//! 2. The deciding database plans the whole write from those rows and its own. It applies its own
//!    part, and stores a **decision** with the rest. This is the moment of commit.
//! 3. The others **apply** their parts and release their locks, which is the [`completion`].
//!
//! A write within one database needs only the second step. The coordinator keeps no state that
//! matters: [`recovery`] on any leader finishes or undoes what a coordinator has left behind.

pub mod completion;
pub mod coordinator;
pub mod executor;
pub mod phase;
pub mod recovery;
