//! Drives a cache by hand beside a plain model of the database.

mod answers;
mod eviction;
mod races;
mod transfer;
mod world;
