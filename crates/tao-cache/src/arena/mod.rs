//! Arenas: the memory of one type within one stripe.

mod assocs;
mod objects;

pub use assocs::AssocArena;
pub use objects::ObjectArena;
use tao_model::Query;

use crate::Now;

/// What an arena needs to know in order to store something.
#[derive(Clone, Copy)]
pub struct Room {
    pub now: Now,
    /// The most that the arena may grow to, given what the others use.
    pub arena_bytes: usize,
    /// The most that one item may take.
    pub item_bytes: usize,
}

pub enum Found<R> {
    /// `refresh` is the query that renews the entry, if it is near the end of its life.
    Hit { value: R, refresh: Option<Query> },
    /// `fetch` is the query whose answer is most worth caching.
    Miss { fetch: Query },
}

#[derive(Clone, Copy, Default)]
pub struct Counters {
    pub hits: u64,
    pub misses: u64,
}
