//! Objects, in moka. Three of its habits shape this file:
//!
//! - Its eviction lags, so pending work is run after every write.
//! - A long scan wears down its frequency counts, so a full table offers it only objects that have
//!   been asked for twice.
//! - Its capacity is fixed, so lending memory to other arenas, or taking it back, moves the entries
//!   to a new instance. That happens in coarse steps, and only while the balance shifts.

use std::cmp::Reverse;
use std::sync::Arc;
use std::sync::atomic::{AtomicU32, Ordering};

use hashbrown::DefaultHashBuilder;
use moka::sync::Cache;
use tao_model::{Fields, Id, Object, scramble};

use super::ghosts::Ghosts;
use crate::expiry::{Expiry, Now};
use crate::share::allocated;

/// What moka, [`CachedObject`] and the ghosts take for one entry, measured as resident memory.
const OVERHEAD_BYTES: usize = 384;

pub struct CachedObject {
    pub object: Object,
    pub expiry: Expiry,
    /// Decides who stays when the table shrinks, since moka does not reveal its own ranking.
    hits: AtomicU32,
}

pub struct ObjectTable {
    moka: Cache<Id, Arc<CachedObject>, DefaultHashBuilder>,
    turned_away: Ghosts,
    capacity_bytes: usize,
    step_bytes: usize,
}

fn weight_bytes(object: &Object) -> usize {
    OVERHEAD_BYTES + allocated(object.fields.len())
}

impl ObjectTable {
    pub fn new(budget_bytes: usize) -> Self {
        Self::with_capacity(budget_bytes, budget_bytes / 16 + 1)
    }

    fn with_capacity(capacity_bytes: usize, step_bytes: usize) -> Self {
        let moka = Cache::builder()
            .max_capacity(capacity_bytes as u64)
            .weigher(|_, cached: &Arc<CachedObject>| weight_bytes(&cached.object) as u32)
            .build_with_hasher(DefaultHashBuilder::default());
        Self { moka, turned_away: Ghosts::default(), capacity_bytes, step_bytes }
    }

    pub fn len(&self) -> usize {
        self.moka.entry_count() as usize
    }

    pub fn bytes(&self) -> usize {
        self.moka.weighted_size() as usize
    }

    /// Looks an id up, and counts that as a use even if it is not there.
    #[inline]
    pub fn get(&self, id: Id, now: Now) -> Option<Arc<CachedObject>> {
        let cached = self.moka.get(&id).filter(|cached| !cached.expiry.has_passed(now))?;
        // The stripe's lock is held, so no other thread is counting.
        cached.hits.store(cached.hits.load(Ordering::Relaxed).saturating_add(1), Ordering::Relaxed);
        Some(cached)
    }

    pub fn contains(&self, id: Id) -> bool {
        self.moka.contains_key(&id)
    }

    pub fn expiry(&self, id: Id) -> Option<Expiry> {
        self.contains(id).then(|| self.moka.get(&id)).flatten().map(|cached| cached.expiry)
    }

    /// Offers an object. If the table is full, it first grows if it can within `max_bytes`.
    pub fn insert(&mut self, object: &Object, expiry: Expiry, max_bytes: usize) {
        let needed_bytes = self.bytes() + weight_bytes(object);
        // More than a step, or the table would take back at once what it had just given up.
        if needed_bytes > self.capacity_bytes
            && max_bytes >= self.capacity_bytes + self.step_bytes * 3 / 2
        {
            self.resize(max_bytes);
        }
        let hash = scramble(object.id.0);
        let is_full = needed_bytes > self.capacity_bytes.min(max_bytes);
        if is_full && !self.turned_away.contains(hash) && !self.contains(object.id) {
            return self.turned_away.remember(hash, self.len());
        }
        // The fields may be a slice of a large network buffer, which must not be kept alive.
        let fields = Fields::from_encoded(object.fields.as_bytes().to_vec());
        let cached = CachedObject { object: Object { fields, ..*object }, expiry, hits: 0.into() };
        self.moka.insert(object.id, Arc::new(cached));
        self.moka.run_pending_tasks();
    }

    pub fn remove(&mut self, id: Id) {
        self.moka.invalidate(&id);
        self.moka.run_pending_tasks();
    }

    pub fn retain(&mut self, keep: impl Fn(Id) -> bool) {
        let dropped = self.moka.iter().filter(|(id, _)| !keep(**id));
        dropped.for_each(|(id, _)| self.moka.invalidate(&*id));
        self.moka.run_pending_tasks();
    }

    pub fn shrink(&mut self) {
        self.resize(self.bytes().saturating_sub(self.step_bytes));
    }

    fn resize(&mut self, capacity_bytes: usize) {
        let mut kept: Vec<_> = self.moka.iter().map(|(_, cached)| cached).collect();
        kept.sort_by_cached_key(|cached| Reverse(cached.hits.load(Ordering::Relaxed)));
        let mut bytes = 0;
        kept.retain(|cached| {
            bytes += weight_bytes(&cached.object);
            bytes <= capacity_bytes
        });
        *self = Self::with_capacity(capacity_bytes, self.step_bytes);
        // Coldest first, so that they are also the first to go from the new instance.
        for cached in kept.into_iter().rev() {
            cached.hits.store(cached.hits.load(Ordering::Relaxed).div_ceil(2), Ordering::Relaxed);
            self.moka.insert(cached.object.id, cached);
        }
        self.moka.run_pending_tasks();
    }
}
