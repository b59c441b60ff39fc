//! Drives a cache by hand beside a plain model of the database.

mod answers;
mod eviction;
mod maintenance;
mod races;
mod transfer;
mod world;
