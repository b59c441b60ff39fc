//! Keeps a cache warm across restarts and moves, from a snapshot on disk or from peers. Either way
//! the entries travel in chunks, and the log brings each chunk up to date.

pub mod chunks;
mod peers;
mod snapshot;
mod warmer;

pub use warmer::{WarmSettings, Warmer};
