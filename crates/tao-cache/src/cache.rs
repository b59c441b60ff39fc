//! The cache's public API: each call locks a stripe, checks the shard's position and delegates.

use std::sync::atomic::{
    AtomicU64, AtomicUsize,
    Ordering::{Relaxed, SeqCst},
};

use parking_lot::{Mutex, MutexGuard};
use tao_model::{
    Event, Holding, Item, Mark, Position, Query, Reading, Schema, Shard, Sharding, Update,
    UpdateBody,
};

use crate::arena::{AssocArena, Found};
use crate::stripe::{STEP_ENTRIES, Stripe};
use crate::{ArenaStats, Fetched, Lease, Now, View, Visit};

/// Large enough for the largest head.
const STRIPE_BYTES: usize = 8 << 20;

pub struct Cache {
    pub(crate) sharding: Sharding,
    memory_bytes: usize,
    /// The length is a power of two. A shard's low bits pick its stripe; the rest index into it.
    pub(crate) stripes: Box<[Mutex<Stripe>]>,
    /// No stripe before this one has work for [`Self::maintain`].
    pub(crate) first_unsettled: AtomicUsize,
    /// Counts the resets that changed a shard's gaps. It is incremented under the shard's lock,
    /// which orders it with the shard's reads.
    forks: AtomicU64,
}

pub enum Lookup<R> {
    /// `refresh` is the query that renews the entry, if it is near the end of its life.
    Hit { value: R, refresh: Option<Query> },
    /// `fetch` is the query whose answer is most worth caching. The reader must not be shown
    /// anything older than `position`.
    Miss { fetch: Query, position: Position },
    /// Nothing may be served until the shard has reached this position.
    Behind(Position),
}

impl Cache {
    /// An empty cache with every shard at position 0. `seed` keys a hash, so keep it from clients.
    pub fn new(sharding: Sharding, schema: &Schema, memory_bytes: usize, seed: u64) -> Self {
        let stripes = 1 << (memory_bytes / STRIPE_BYTES).clamp(1, sharding.count()).ilog2();
        let stripe =
            |_| Mutex::new(Stripe::new(sharding.count() / stripes, memory_bytes / stripes, seed));
        let (first_unsettled, stripes) = (stripes.into(), (0..stripes).map(stripe).collect());
        let cache =
            Self { sharding, memory_bytes, stripes, first_unsettled, forks: AtomicU64::new(0) };
        cache.configure(schema);
        cache
    }

    /// Adds arenas for new types and adopts the schema's shares and lifetimes.
    pub fn configure(&self, schema: &Schema) {
        self.stripes.iter().for_each(|stripe| stripe.lock().configure(schema));
    }

    /// The number of reads of each shard since the last call.
    pub fn take_reads(&self) -> Vec<u32> {
        let take = |(mut stripe, index): (MutexGuard<'_, Stripe>, usize)| {
            std::mem::take(&mut stripe.shards[index].reads)
        };
        self.sharding.shards().map(|shard| take(self.lock(shard))).collect()
    }

    pub fn memory_bytes(&self) -> usize {
        self.memory_bytes
    }

    pub fn position(&self, shard: Shard) -> Position {
        let (stripe, index) = self.lock(shard);
        stripe.shards[index].position
    }

    /// True if the mark is in a gap: a part of the change log that the database has lost.
    pub fn is_lost(&self, mark: Mark) -> bool {
        let (stripe, index) = self.lock(mark.shard);
        stripe.shards[index].gaps.iter().any(|gap| gap.contains(mark.position))
    }

    /// A counter that changes whenever an answer of [`Self::is_lost`] may change. It takes no lock.
    #[inline]
    pub fn forks(&self) -> u64 {
        self.forks.load(Relaxed)
    }

    /// Stops serving a shard until it has reached the mark.
    pub fn raise_floor(&self, mark: Mark) {
        let (mut stripe, index) = self.lock(mark.shard);
        stripe.shards[index].floor = stripe.shards[index].floor.max(mark.position);
    }

    /// Answers from memory if it can. `show` runs under the stripe's lock.
    #[inline]
    pub fn read<R>(
        &self,
        query: &Query,
        now: Now,
        visit: Visit,
        show: impl FnOnce(View<'_>, Position) -> R,
    ) -> Lookup<R> {
        let (mut stripe, index) = self.lock_item(query.item());
        let (position, floor) = (stripe.shards[index].position, stripe.shards[index].floor);
        let lookup = if position < floor {
            Lookup::Behind(floor)
        } else if stripe.shards[index].sweeps_left > 0 {
            Lookup::Miss { fetch: query.clone(), position }
        } else {
            match stripe.read(query, now, visit, |view| show(view, position)) {
                Found::Hit { value, refresh } => Lookup::Hit { value, refresh },
                Found::Miss { fetch } => Lookup::Miss { fetch, position },
            }
        };
        if visit == Visit::First {
            stripe.count_read(index, query.item(), matches!(lookup, Lookup::Hit { .. }));
            stripe.hot_keys.count_read(query.item(), now);
        }
        lookup
    }

    /// Like [`Self::read`], but the statistics count only a hit that `show` accepts. In that
    /// case the result holds the query that renews the entry, if the entry is due for renewal.
    #[inline]
    pub fn try_hit(
        &self,
        shard: Shard,
        query: &Query,
        now: Now,
        show: impl FnOnce(View<'_>) -> bool,
    ) -> Option<Option<Query>> {
        let (mut stripe, index) = self.lock(shard);
        if !stripe.shards[index].is_readable() {
            return None;
        }
        let Found::Hit { value: true, refresh } = stripe.read(query, now, Visit::First, show)
        else {
            return None;
        };
        stripe.count_read(index, query.item(), true);
        stripe.hot_keys.count_read(query.item(), now);
        Some(refresh)
    }

    /// The entries that reads of an item would be served from. The lookup does not count as a use.
    pub fn holding(&self, item: Item, now: Now) -> Option<Holding> {
        let (mut stripe, index) = self.lock_item(item);
        let position =
            stripe.shards[index].is_readable().then_some(stripe.shards[index].position)?;
        let (whole, singles) = match item {
            Item::Object(id) => (stripe.objects.holding(id, now), Default::default()),
            Item::List(list) => {
                let arena = stripe.assocs.get_mut(usize::from(list.atype.0))?;
                (arena.holding(list.id1, now), arena.singles(list.id1, now))
            }
        };
        Some(Holding { position, whole, singles })
    }

    /// Counts a miss for a read that had to wait for upstream before it could use the cache.
    pub fn count_miss(&self, item: Item) {
        let (mut stripe, index) = self.lock_item(item);
        stripe.count_read(index, item, false);
    }

    pub fn lease(&self, item: Item) -> Lease {
        let (mut stripe, index) = self.lock_item(item);
        let position = stripe.shards[index].position;
        stripe.leases.grant(item, position)
    }

    /// Ends a lease whose fetch failed. Nothing is remembered of the failure.
    pub fn release(&self, lease: Lease) {
        self.lock_item(lease.item).0.leases.close(lease);
    }

    /// Ends a lease with the answer to `query`. The answer is stored only if `keep` is set, the
    /// lease is still valid, and the reading's position is between the lease's and the shard's.
    pub fn fill(
        &self,
        lease: Lease,
        query: Query,
        reading: Reading,
        keep: bool,
        now: Now,
    ) -> Fetched {
        // Fills do some of the maintenance, so that it keeps pace with them on a busy server.
        if self.needs_maintenance() && !self.sweep_shard(self.sharding.shard(lease.item.id())) {
            self.maintain();
        }
        let mut fetched = Fetched::new(query, reading);
        let (mut stripe, index) = self.lock_item(lease.item);
        let (leased_at, position) = (lease.position, stripe.shards[index].position);
        if let Some(mut missed) = stripe.leases.close(lease)
            && (leased_at..=position).contains(&fetched.position)
        {
            missed.retain(|(at, _)| *at > fetched.position);
            fetched.position = missed.first().map_or(position, |(at, _)| Position(at.0 - 1));
            if keep && stripe.shards[index].sweeps_left == 0 {
                if !missed.is_empty() {
                    tracing::debug!(name: Event::LeaseReplayed.into_str(), "a lease replays changes onto its answer");
                }
                stripe.shards[index].was_filled = true;
                stripe.fill(&fetched, &missed, now);
            }
        } else {
            tracing::debug!(name: Event::LeaseVoided.into_str(), "a lease is void");
        }
        fetched
    }

    /// Advances shards. Changes that do not continue from a shard's position are ignored.
    pub fn apply(&self, updates: &[Update], now: Now) {
        self.reset(updates);
        for update in updates {
            let (mut stripe, index) = self.lock(update.shard);
            let mut position = stripe.shards[index].position;
            for change in update.changes_since(position) {
                position = position.plus(1);
                stripe.apply(index, position, change, now);
            }
            stripe.shards[index].position = position;
            stripe.make_room();
        }
    }

    /// Applies the resets. They are grouped by stripe, so that one sweep serves all of its shards.
    fn reset(&self, updates: &[Update]) {
        let resets = updates.iter().filter_map(|update| match &update.body {
            UpdateBody::Reset { gaps } => Some((self.locate(update.shard), update.head, gaps)),
            UpdateBody::Changes { .. } => None,
        });
        let mut resets: Vec<_> = resets.collect();
        resets.sort_by_key(|(location, ..)| *location);
        // A few entries are removed at once, and the rest are left to `maintain`.
        let mut swept_entries = 0;
        for group in resets.chunk_by(|(a, ..), (b, ..)| a.0 == b.0) {
            let mut stripe = self.stripes[group[0].0.0].lock();
            let mut dropped = vec![false; stripe.shards.len()];
            for &((_, index), head, gaps) in group {
                let state = &mut stripe.shards[index];
                if head > state.position {
                    dropped[index] = true;
                    self.forks.fetch_add((state.gaps != *gaps).into(), Relaxed);
                    (state.position, state.gaps) = (head, gaps.clone());
                    if std::mem::take(&mut state.was_filled) {
                        tracing::debug!(name: Event::ShardDropped.into_str(), "a shard's entries are dropped");
                        stripe.drop_entries(index);
                    }
                }
            }
            let is_dropped = |id| dropped[self.locate(self.sharding.shard(id)).1];
            stripe.leases.void_where(|item| is_dropped(item.id()));
            swept_entries += self.sweep(&mut stripe, STEP_ENTRIES.saturating_sub(swept_entries));
            if stripe.sweep.is_some() {
                self.first_unsettled.fetch_min(group[0].0.0, SeqCst);
            }
        }
    }

    /// The object arena's stats, followed by each association type's in order of type number.
    pub fn stats(&self) -> Vec<ArenaStats> {
        let mut totals = Vec::new();
        for stripe in &self.stripes {
            let stripe = stripe.lock();
            let objects = stripe.objects.stats();
            let assocs = stripe.assocs.iter().map(AssocArena::stats);
            totals.resize(totals.len().max(1 + stripe.assocs.len()), ArenaStats::default());
            for (total, arena) in totals.iter_mut().zip([objects].into_iter().chain(assocs)) {
                total.hits += arena.hits;
                total.misses += arena.misses;
                total.evictions += arena.evictions;
                total.items += arena.items;
                total.bytes += arena.bytes;
            }
        }
        totals
    }

    /// The items that were read most in the last seconds, each with its reads a second.
    pub fn hot_keys(&self, count: usize, now: Now) -> Vec<(Item, f64)> {
        let mut rates = Vec::new();
        self.stripes.iter().for_each(|stripe| rates.extend(stripe.lock().hot_keys.rates(now)));
        rates.sort_by(|a, b| b.1.total_cmp(&a.1));
        rates.truncate(count);
        rates
    }

    #[inline]
    pub(crate) fn locate(&self, shard: Shard) -> (usize, usize) {
        let stripes = self.stripes.len();
        (shard.index() & (stripes - 1), shard.index() >> stripes.trailing_zeros())
    }

    #[inline]
    pub(crate) fn lock(&self, shard: Shard) -> (MutexGuard<'_, Stripe>, usize) {
        let (stripe, index) = self.locate(shard);
        (self.stripes[stripe].lock(), index)
    }

    #[inline]
    fn lock_item(&self, item: Item) -> (MutexGuard<'_, Stripe>, usize) {
        self.lock(self.sharding.shard(item.id()))
    }
}
