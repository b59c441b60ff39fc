//! The write path.
//!
//! 1. The [`router`] parses a write, and relays it if its primary is in another region.
//! 2. The [`writer`] puts it in its database's [`queue`] as a [`task`].
//! 3. One of the database's [`lanes`] commits a [`group`] of tasks in one [`transaction`], with the
//!    changes that the [`plan`] module decides on.
//! 4. If an inverse belongs in another database, the transaction also stores an intent in the
//!    [`outbox`], and the [`dispatcher`] delivers it before the caller gets a reply.
//!
//! A write that must be atomic over several databases, or that meets the lock of such a write, goes
//! through the [`commit`] module instead, whose phases are tasks too.
//!
//! In the background, [`redelivery`] finishes intents that a crash left behind, and [`reconcile`]
//! repairs pairs after a database has lost writes.

#![deny(clippy::wildcard_enum_match_arm)]

mod acknowledged;
pub mod commit;
pub mod dispatcher;
mod group;
pub mod health;
pub mod intent_batch;
mod job;
pub mod lanes;
pub mod outbox;
mod outcome;
mod plan;
mod queue;
pub mod reconcile;
pub mod redelivery;
pub mod router;
mod task;
mod transaction;
pub mod writer;
