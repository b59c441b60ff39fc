//! A cache together with the source that it copies. A follower mirrors its leader, and a leader
//! mirrors its database, with this same code.
//!
//! A mirror never shows anything that is ahead of its shard's position. When it learns of a later
//! position (from a write, a token or a fetched answer) it first pulls the changes in between. So
//! what one reader has seen, every later reader sees too.

mod catch_up;
mod flight;
mod refresh;

use std::collections::HashMap;
use std::sync::Arc;
use std::time::Duration;

use arc_swap::{ArcSwap, Guard};
use parking_lot::Mutex;
use tao_cache::{Cache, Lookup, Now, View, Visit};
use tao_link::Deadline;
use tao_model::{Catalog, Mark, Position, Query, Reading, Reason, Result, Shard, Update};
use tokio::time::Instant;

use self::flight::{Flight, FlightKey};
use self::refresh::RefreshQueue;

/// After this many fetches that were chosen for the cache's sake, a read fetches just what it needs.
const MAX_WIDE_FETCHES: usize = 2;
/// Above the longest lifetime, since an entry from another cache was filled before this one began.
const FIRST_SECOND: u32 = 1 << 25;

/// Which caches may keep what a read had to fetch.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub enum Fill {
    Everywhere,
    /// The source's, but not this mirror's.
    Upstream,
    Nowhere,
}

impl Fill {
    pub fn unless(no_fill: bool) -> Self {
        if no_fill { Self::Nowhere } else { Self::Everywhere }
    }
}

/// Where a mirror gets what it lacks. Both calls must end by themselves within seconds.
pub trait Source: Send + Sync + 'static {
    /// Answers at `at_least` or at a later position. Work that has not begun by the deadline may
    /// be refused.
    fn fetch(
        &self,
        query: &Query,
        at_least: Position,
        no_fill: bool,
        deadline: Deadline,
    ) -> impl Future<Output = Result<Reading>> + Send;

    /// The next changes after a mark. The update's head is `until` or later if the database has got
    /// that far; without `until`, it is the database's own at some moment during the call.
    fn pull(
        &self,
        after: Mark,
        until: Option<Position>,
    ) -> impl Future<Output = Result<Update>> + Send;

    /// Tells that these positions were once seen. A database that is behind one has lost writes.
    fn witness(&self, marks: &[Mark]) -> impl Future<Output = ()> + Send;
}

pub struct Mirror<S> {
    source: S,
    cache: Cache,
    catalog: ArcSwap<Catalog>,
    shards: Box<[ShardWaits]>,
    refreshes: RefreshQueue,
    started: Instant,
}

#[derive(Default)]
struct ShardWaits {
    flights: Mutex<HashMap<FlightKey, Flight>>,
    /// Held while pulling, so that those who wait for the same changes share one pull.
    pulling: tokio::sync::Mutex<()>,
}

impl<S: Source> Mirror<S> {
    /// An empty mirror whose shards stand where `starts` put them.
    pub fn start(source: S, catalog: Catalog, starts: &[Update], memory_bytes: usize) -> Arc<Self> {
        let mirror = Arc::new(Self {
            source,
            cache: Cache::new(catalog.sharding, &catalog.schema, memory_bytes, rand::random()),
            shards: catalog.sharding.shards().map(|_| ShardWaits::default()).collect(),
            catalog: ArcSwap::from_pointee(catalog),
            refreshes: RefreshQueue::default(),
            started: Instant::now(),
        });
        mirror.apply(starts);
        tokio::spawn(Arc::clone(&mirror).refresh_for_ever());
        mirror
    }

    pub fn source(&self) -> &S {
        &self.source
    }

    pub fn cache(&self) -> &Cache {
        &self.cache
    }

    #[inline]
    pub fn catalog(&self) -> Guard<Arc<Catalog>> {
        self.catalog.load()
    }

    pub fn set_catalog(&self, catalog: Catalog) {
        self.cache.configure(&catalog.schema);
        self.catalog.store(Arc::new(catalog));
    }

    #[inline]
    pub fn now(&self) -> Now {
        Now(FIRST_SECOND + self.started.elapsed().as_secs() as u32)
    }

    pub fn uptime(&self) -> Duration {
        self.started.elapsed()
    }

    pub fn mark(&self, shard: Shard) -> Mark {
        Mark { shard, position: self.cache.position(shard) }
    }

    pub fn apply(&self, updates: &[Update]) {
        self.cache.apply(updates, self.now());
    }

    /// Answers from memory, or returns `None` without having called `show`.
    #[inline]
    pub fn try_read<R>(
        &self,
        query: &Query,
        now: Now,
        show: impl FnOnce(View<'_>, Position) -> R,
    ) -> Option<R> {
        let Lookup::Hit { value, refresh } = self.cache.read(query, now, Visit::First, show) else {
            return None;
        };
        if let Some(query) = refresh {
            self.refreshes.offer(query);
        }
        Some(value)
    }

    /// Answers with a state no older than the mirror's at the time of the call.
    pub async fn read<R>(
        self: &Arc<Self>,
        query: &Query,
        fill: Fill,
        deadline: Deadline,
        mut show: impl FnMut(View<'_>, Position) -> R,
    ) -> Result<R> {
        let shard = self.catalog().shard(query.item().id());
        let mut oldest = None;
        let mut wide_fetches = if fill == Fill::Everywhere { 0 } else { MAX_WIDE_FETCHES };
        loop {
            // A flight stores its answer before it leaves this map. So a reader who misses while
            // holding the map either finds the flight or is the first to need one.
            let flight = {
                let mut flights = self.shards[shard.index()].flights.lock();
                match self.cache.read(query, self.now(), Visit::Again, &mut show) {
                    Lookup::Hit { value, .. } => return Ok(value),
                    Lookup::Behind(position) => Err(Mark { shard, position }),
                    Lookup::Miss { fetch, position } => {
                        oldest.get_or_insert(position);
                        let query =
                            if wide_fetches < MAX_WIDE_FETCHES { fetch } else { query.clone() };
                        let is_exact = wide_fetches >= MAX_WIDE_FETCHES;
                        Ok((
                            self.join(&mut flights, shard, FlightKey { query, fill }, deadline),
                            is_exact,
                        ))
                    }
                }
            };
            let (flight, is_exact) = match flight {
                Ok(flight) => flight,
                Err(floor) => {
                    tracing::debug!("a reader waits for changes before a write");
                    self.require(floor).await?;
                    continue;
                }
            };
            match flight.wait().await {
                // The flight left before a write that this reader must see. The next one will not.
                Ok(fetched) if Some(fetched.position()) < oldest => {
                    tracing::debug!("a flight is too old for its reader");
                }
                Ok(fetched) => match fetched.answer(query) {
                    Some(view) => return Ok(show(view, fetched.position())),
                    None if is_exact => {
                        return Err(
                            Reason::StoreFault.because("a list is shorter than its count says")
                        );
                    }
                    None => wide_fetches += 1,
                },
                Err(error) if error.reason == Reason::ReplyTooLarge && !is_exact => {
                    wide_fetches = MAX_WIDE_FETCHES
                }
                Err(error) if error.reason == Reason::Expired && !deadline.has_passed() => {}
                Err(error) => return Err(error.clone()),
            }
        }
    }
}
