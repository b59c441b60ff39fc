//! Arenas: the memory of one type within one stripe.

mod assocs;
mod objects;
mod small_object;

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

/// Whether a read has looked in the cache before. Only its first look counts as a hit or a miss.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Visit {
    First,
    Again,
}

/// One page of one of an arena's tables.
#[derive(Clone, Copy, Default, PartialEq, Eq)]
pub struct PageNumber {
    pub table: usize,
    pub page: usize,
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

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct ArenaStats {
    pub hits: u64,
    pub misses: u64,
    pub evictions: u64,
    pub items: u64,
    pub bytes: u64,
}

/// Identifies a cache entry by the query that would fill it again.
pub struct Key {
    pub query: Query,
    /// A copy keeps the entry's age, so that copying cannot extend its lifetime.
    pub age_s: u32,
    /// From 0 for a cold entry to [`Key::HOTTEST`].
    pub rank: u8,
}

impl Key {
    pub const HOTTEST: u8 = 3;
}
