//! A cache that fills itself from a source, and follows the source's log.
//!
//! The cache never shows data that is ahead of its shard's position. When it learns of a later
//! position, from a write, a token or a fetched answer, it first pulls the changes in between. So
//! whatever one reader has seen, every later reader sees too.

use std::sync::Arc;
use std::time::Duration;

use arc_swap::{ArcSwap, Guard};
use tao_cache::{Cache, Lookup, Now, View, Visit};
use tao_model::{
    Catalog, Cause, Error, Event, Mark, Position, Query, Reading, Reason, Result, Shard, Update,
};
use tao_rpc::{Deadline, trace};
use tokio::sync::Notify;
use tokio::time::Instant;
use tracing::Instrument;

use crate::refresh::RefreshQueue;
use crate::single_flight::{FetchKey, LockedFetches, SharedFetch, SingleFlight};
use crate::{Fill, Source};

/// A miss usually fetches more than it needs, such as the whole head of a list. After this many
/// wide fetches have failed to answer a read, the read fetches exactly what it asks for.
const MAX_WIDE_FETCHES: usize = 2;
/// The clock starts above the longest lifetime, so that an imported entry can have a fill time from
/// before this cache started.
const FIRST_SECOND: u32 = 1 << 25;
const PULL_TIMEOUT: Duration = Duration::from_secs(10);

pub struct ReadThrough {
    source: Arc<dyn Source>,
    local: Cache,
    catalog: ArcSwap<Catalog>,
    shards: Box<[ShardWaits]>,
    refreshes: RefreshQueue,
    maintenance: Notify,
    started: Instant,
}

#[derive(Default)]
struct ShardWaits {
    fetches: SingleFlight,
    /// Held during a pull, so that readers who need the same changes share one pull.
    pulling: tokio::sync::Mutex<()>,
}

impl ReadThrough {
    /// An empty cache whose shards are at the positions in `starts`.
    pub fn start(
        source: Arc<dyn Source>,
        catalog: Catalog,
        starts: &[Update],
        memory_bytes: usize,
    ) -> Arc<Self> {
        let cache = Arc::new(Self {
            source,
            local: Cache::new(catalog.sharding, &catalog.schema, memory_bytes, rand::random()),
            shards: catalog.sharding.shards().map(|_| ShardWaits::default()).collect(),
            catalog: ArcSwap::from_pointee(catalog),
            refreshes: RefreshQueue::default(),
            maintenance: Notify::new(),
            started: Instant::now(),
        });
        cache.apply(starts);
        tokio::spawn(Arc::clone(&cache).refresh_for_ever());
        tokio::spawn(Arc::clone(&cache).maintain_for_ever());
        cache
    }

    /// The entries in this server's memory.
    #[inline]
    pub fn local(&self) -> &Cache {
        &self.local
    }

    #[inline]
    pub fn catalog(&self) -> Guard<Arc<Catalog>> {
        self.catalog.load()
    }

    pub fn set_catalog(&self, catalog: Catalog) {
        self.local.configure(&catalog.schema);
        self.catalog.store(Arc::new(catalog));
    }

    #[inline]
    pub fn now(&self) -> Now {
        Now(FIRST_SECOND + self.started.elapsed().as_secs() as u32)
    }

    pub fn uptime(&self) -> Duration {
        self.started.elapsed()
    }

    /// The shard's position in this cache.
    pub fn mark(&self, shard: Shard) -> Mark {
        Mark { shard, position: self.local.position(shard) }
    }

    pub fn has_reached(&self, mark: Mark) -> bool {
        self.local.position(mark.shard) >= mark.position
    }

    pub fn apply(&self, updates: &[Update]) {
        self.local.apply(updates, self.now());
        if self.local.needs_maintenance() {
            self.maintenance.notify_one();
        }
    }

    /// See [`Cache::apportion`].
    pub fn apportion(&self, shards: &[Shard]) {
        self.local.apportion(shards);
        self.maintenance.notify_one();
    }

    /// Applies the updates from a write's reply, so that no later read shows anything older. If
    /// other writers' changes come in between, the shard's next reader pulls them first.
    pub fn apply_acknowledged(&self, updates: &[Update]) {
        self.apply(updates);
        updates.iter().for_each(|update| self.local.raise_floor(update.head_mark()));
    }

    /// Brings the shard to the mark. Returns false if the database itself has not got that far.
    pub async fn reach(&self, target: Mark) -> Result<bool> {
        if self.has_reached(target) {
            return Ok(true);
        }
        let pull = async {
            let _pulling = self.shards[target.shard.index()].pulling.lock().await;
            while !self.has_reached(target) {
                let update =
                    self.source.pull(self.mark(target.shard), Some(target.position)).await?;
                let exists = update.head >= target.position;
                self.apply(&[update]);
                if !exists {
                    return Ok(false);
                }
            }
            Ok(true)
        };
        let late = |_| Cause::LogBehind.because("the latest changes did not arrive in time; retry");
        tokio::time::timeout(PULL_TIMEOUT, pull).await.map_err(late)?
    }

    /// Brings the shard to a mark that the database is known to have reached.
    pub async fn require(&self, target: Mark) -> Result<()> {
        self.reach(target).await?.then_some(()).ok_or_else(rewound)
    }

    /// Brings in every change to the shard that was committed before this call.
    pub async fn catch_up(&self, shard: Shard) -> Result<()> {
        let update = self.source.pull(self.mark(shard), None).await?;
        let head = update.head_mark();
        self.apply(&[update]);
        self.require(head).await
    }

    /// Reads the log from a mark up to this cache's position, without applying the changes.
    pub(crate) async fn changes_after(&self, after: Mark) -> Result<Update> {
        self.source.pull(after, Some(self.mark(after.shard).position)).await
    }

    /// See [`Source::report_seen`].
    pub async fn report_seen(&self, marks: &[Mark]) {
        self.source.report_seen(marks).await;
    }

    /// Answers from memory, or returns `None` without having called `show`.
    #[inline]
    pub fn try_read<R>(
        &self,
        query: &Query,
        now: Now,
        show: impl FnOnce(View<'_>, Position) -> R,
    ) -> Option<R> {
        let Lookup::Hit { value, refresh } = self.local.read(query, now, Visit::First, show) else {
            return None;
        };
        if let Some(query) = refresh {
            self.refreshes.offer(query);
        }
        Some(value)
    }

    /// Returns true if memory has the answer and `show` accepts it. Otherwise the read is not counted.
    #[inline]
    pub fn try_hit(
        &self,
        shard: Shard,
        query: &Query,
        now: Now,
        show: impl FnOnce(View<'_>) -> bool,
    ) -> bool {
        let Some(refresh) = self.local.try_hit(shard, query, now, show) else { return false };
        if let Some(query) = refresh {
            self.refreshes.offer(query);
        }
        true
    }

    /// Answers with a state that is no older than the cache was at the time of the call.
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
            let is_exact = wide_fetches >= MAX_WIDE_FETCHES;
            // A fetch stores its answer before it ends, and cannot end while this lock is held. So
            // a reader who misses here never repeats a fetch that has just filled the cache.
            let shared = {
                let mut fetches = self.shards[shard.index()].fetches.lock();
                match self.local.read(query, self.now(), Visit::Again, &mut show) {
                    Lookup::Hit { value, .. } => return Ok(value),
                    Lookup::Behind(position) => Err(Mark { shard, position }),
                    Lookup::Miss { fetch, position } => {
                        oldest.get_or_insert(position);
                        let query = if is_exact { query.clone() } else { fetch };
                        Ok(self.get_or_start(
                            &mut fetches,
                            shard,
                            FetchKey { query, fill },
                            deadline,
                        ))
                    }
                }
            };
            let shared = match shared {
                Ok(shared) => shared,
                Err(floor) => {
                    tracing::debug!(name: Event::ReaderWaitedForChanges.into_str(), "a reader waits for changes before a write");
                    self.require(floor).await?;
                    continue;
                }
            };
            match shared.wait().await {
                // The fetch began before a write that this reader must see, so fetch again.
                Ok(fetched) if Some(fetched.position()) < oldest => {
                    tracing::debug!(name: Event::SharedFetchTooOld.into_str(), "a shared fetch is too old for its reader");
                }
                Ok(fetched) => match fetched.answer(query) {
                    Some(view) => return Ok(show(view, fetched.position())),
                    None if is_exact => {
                        let message = "a list is shorter than its count says";
                        return Err(Reason::StoreFault.because(message));
                    }
                    None => wide_fetches += 1,
                },
                Err(error) if error.reason == Reason::ReplyTooLarge && !is_exact => {
                    wide_fetches = MAX_WIDE_FETCHES;
                }
                // A shared fetch has its first reader's deadline. This reader has time to retry.
                Err(error) if error.reason == Reason::Expired && !deadline.has_passed() => {}
                Err(error) => return Err(error.clone()),
            }
        }
    }

    /// Joins or starts the fetch for `key`. It has its own task, to outlive a reader who gives up.
    fn get_or_start(
        self: &Arc<Self>,
        fetches: &mut LockedFetches<'_>,
        shard: Shard,
        key: FetchKey,
        deadline: Deadline,
    ) -> SharedFetch {
        fetches.get_or_start(key, |key, shared| {
            let running = Arc::clone(self).run_fetch(shard, key, deadline, shared);
            tokio::spawn(running.instrument(trace::current()));
        })
    }

    async fn run_fetch(
        self: Arc<Self>,
        shard: Shard,
        key: FetchKey,
        deadline: Deadline,
        shared: SharedFetch,
    ) {
        let fetches = &self.shards[shard.index()].fetches;
        let lease = self.local.lease(key.query.item());
        let fetched = tokio::select! {
            biased;
            fetched = self.fetch(shard, &key, lease.position(), deadline) => fetched,
            () = fetches.abandoned(&key, &shared) => return self.local.release(lease),
        };
        let result = match fetched {
            Ok(reading) => {
                let may_keep = key.fill == Fill::Everywhere;
                Ok(self.local.fill(lease, key.query.clone(), reading, may_keep, self.now()))
            }
            Err(error) => {
                self.local.release(lease);
                Err(error)
            }
        };
        fetches.finish(&key, &shared, result);
    }

    async fn fetch(
        &self,
        shard: Shard,
        key: &FetchKey,
        at_least: Position,
        deadline: Deadline,
    ) -> Result<Reading> {
        let no_fill = key.fill == Fill::Nowhere;
        let reading = self.source.fetch(&key.query, at_least, no_fill, deadline).await?;
        if reading.position < at_least {
            return Err(rewound());
        }
        self.require(Mark { shard, position: reading.position }).await?;
        Ok(reading)
    }

    async fn maintain_for_ever(self: Arc<Self>) {
        loop {
            self.maintenance.notified().await;
            while self.local.needs_maintenance() {
                self.local.maintain();
                tokio::task::yield_now().await;
            }
        }
    }

    async fn refresh_for_ever(self: Arc<Self>) {
        let fetch = |query: &Query| {
            let shard = self.catalog().shard(query.item().id());
            let key = FetchKey { query: query.clone(), fill: Fill::Everywhere };
            self.get_or_start(
                &mut self.shards[shard.index()].fetches.lock(),
                shard,
                key,
                Deadline::NONE,
            )
        };
        self.refreshes.run(fetch).await;
    }
}

fn rewound() -> Error {
    Cause::DatabaseRewound.because("the database has gone back in time; retry")
}
