//! Background jobs: [`purge`]s, the [`timers`] of caps and expiry, and the [`backfill`] of a schema.
//!
//! A job is [a row](tao_model::JobKind) on the shard that it works on. The [`scheduler`] visits a list of
//! such rows when the agenda says that one is due. The [`worker`] takes a job forward in **steps**.
//! A step is a small commit that makes ordinary changes and records the job's progress, so it is safe
//! for any leader to take any step at any time. The [`listing`] reports on the jobs.

mod backfill;
pub mod listing;
mod pacer;
mod purge;
pub mod scheduler;
mod timers;
mod worker;
