//! Decides what a group of tasks changes, given the rows that they depend on. It does no I/O.
//!
//! The [`planner`] takes the tasks one after another. It runs each write's conditions and mutations
//! against a [`stage`], using the rules for [`objects`] and [`pairs`]. It then keeps or drops all
//! of the write's staged effects together.

mod objects;
mod pairs;
mod planner;
mod stage;
#[cfg(test)]
mod tests;

pub use planner::{Outcome, Plan, Planned, Planner, needs};
