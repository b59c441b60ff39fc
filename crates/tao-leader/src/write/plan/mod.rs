//! Decides what a group of tasks changes, given the rows that they [`needs`]. It does no I/O.
//!
//! The [`planner`] takes the tasks one after another. A write's [`conditions`] and [`mutations`]
//! run against a [`stage`], by the rules for [`objects`], [`claims`] and [`pairs`]. Only if all of
//! them pass are the staged rows written to the group's [`workspace`], or left for other databases.
//! That is done by [`plain`] for a plain write, and by [`decide`] and [`participant`] for a commit.
//! After each task, [`retention`] evicts past caps and sets timers.

mod claims;
mod conditions;
mod decide;
mod locks;
mod mutations;
mod needs;
mod objects;
mod pairs;
mod participant;
mod patch;
mod plain;
mod planner;
mod receipts;
mod retention;
mod stage;
#[cfg(test)]
mod tests;
mod workspace;

pub use needs::needs;
pub use planner::{Plan, Planned, plan};
pub use retention::widen;
