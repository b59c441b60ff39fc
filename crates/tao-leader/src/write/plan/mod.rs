//! Decides what a group of tasks changes, given the rows that they depend on. It does no I/O.
//!
//! The [`planner`] takes the tasks one after another. It runs each write's conditions and mutations
//! against a [`stage`], by the rules for [`objects`] and for [`pairs`], and then keeps or drops all
//! that was staged.

mod objects;
mod pairs;
mod planner;
mod stage;
#[cfg(test)]
mod tests;

pub use planner::{Outcome, Plan, Planned, Planner, needs};
