//! The table of objects, built on moka. Four properties of moka shape this file:
//!
//! - A lookup follows several pointers and queues a message, so hits use a plain index. moka is
//!   told of a hit only if enough objects have been inserted since it was last told.
//! - Eviction is deferred, so the table runs moka's pending tasks after every write.
//! - A long scan erodes the frequency counts, so a full table offers moka only the objects that
//!   have been requested twice.
//! - The capacity is fixed, so giving memory to other arenas, or taking it back, moves the entries
//!   to a new instance. Resizes are coarse, and happen only while the arenas' balance shifts.

use std::cmp::Reverse;
use std::sync::Arc;

use moka::notification::RemovalCause;
use moka::sync::Cache;
use parking_lot::Mutex;
use tao_model::{Fields, Id, Object, scramble};

use super::ghosts::Ghosts;
use crate::expiry::{Expiry, Now};
use crate::hashing::{HashMap, Hashing};
use crate::heat::Heat;
use crate::share::allocated;

/// What moka, the index and the ghosts take for one entry. The benchmark's `memory` scenario
/// compares the total with resident memory.
const OVERHEAD_BYTES: usize = 448;

type Moka = Cache<Id, Arc<Object>, Hashing>;

pub struct CachedObject {
    pub object: Arc<Object>,
    pub expiry: Expiry,
    pub heat: Heat,
    /// The value of `ObjectTable::arrivals` when moka last moved this object to the front.
    moved_at: u32,
    /// Decides which objects survive a shrink, since moka does not reveal its own ranking.
    hits: u32,
}

/// Between calls, `index` has exactly the keys of `moka`.
pub struct ObjectTable {
    moka: Moka,
    index: HashMap<Id, CachedObject>,
    evicted: Arc<Mutex<Vec<Id>>>,
    arrivals: u32,
    turned_away: Ghosts,
    capacity_bytes: usize,
    step_bytes: usize,
    pub evictions: u64,
}

fn weight_bytes(object: &Object) -> usize {
    OVERHEAD_BYTES + allocated(object.fields.len())
}

fn step_bytes(budget_bytes: usize) -> usize {
    budget_bytes / 16 + 1
}

impl ObjectTable {
    pub fn new(budget_bytes: usize) -> Self {
        Self::with_capacity(budget_bytes, step_bytes(budget_bytes))
    }

    pub fn set_budget(&mut self, budget_bytes: usize) {
        self.step_bytes = step_bytes(budget_bytes);
    }

    fn with_capacity(capacity_bytes: usize, step_bytes: usize) -> Self {
        let evicted = Arc::<Mutex<Vec<Id>>>::default();
        let listener = Arc::clone(&evicted);
        let moka = Cache::builder()
            .max_capacity(capacity_bytes as u64)
            .weigher(|_, object: &Arc<Object>| weight_bytes(object) as u32)
            .eviction_listener(move |id, _, cause| {
                if cause == RemovalCause::Size {
                    listener.lock().push(*id);
                }
            })
            .build_with_hasher(Hashing::default());
        let (index, turned_away) = Default::default();
        Self {
            moka,
            index,
            evicted,
            arrivals: 0,
            turned_away,
            capacity_bytes,
            step_bytes,
            evictions: 0,
        }
    }

    pub fn len(&self) -> usize {
        self.index.len()
    }

    pub fn bytes(&self) -> usize {
        self.moka.weighted_size() as usize
    }

    /// Looks an id up, and counts that as a use.
    #[inline]
    pub fn get(&mut self, id: Id, now: Now) -> Option<&CachedObject> {
        let drift = self.index.len() / 16;
        let cached = self.index.get_mut(&id).filter(|cached| !cached.expiry.has_passed(now))?;
        cached.hits = cached.hits.saturating_add(1);
        cached.heat.count_read(now);
        if self.arrivals.wrapping_sub(cached.moved_at) as usize > drift {
            self.moka.get(&id);
            cached.moved_at = self.arrivals;
        }
        Some(cached)
    }

    #[inline]
    pub fn peek(&self, id: Id) -> Option<&Object> {
        self.index.get(&id).map(|cached| &*cached.object)
    }

    pub fn ids(&self) -> impl Iterator<Item = Id> {
        self.index.keys().copied()
    }

    /// Each id with how often it was read, from 0 to 3.
    pub fn ranked(&self) -> impl Iterator<Item = (Id, Expiry, u8)> {
        self.index.iter().map(|(id, cached)| (*id, cached.expiry, cached.hits.min(3) as u8))
    }

    pub fn expiry(&self, id: Id) -> Option<Expiry> {
        self.index.get(&id).map(|cached| cached.expiry)
    }

    /// Offers an object. If the table is full, it first grows if it can within `max_bytes`.
    pub fn insert(&mut self, object: &Object, expiry: Expiry, max_bytes: usize) {
        let (id, needed_bytes) = (object.id, self.bytes() + weight_bytes(object));
        // Grow only by more than a step, or the table would undo each shrink at once.
        if needed_bytes > self.capacity_bytes
            && max_bytes >= self.capacity_bytes + self.step_bytes * 3 / 2
        {
            self.resize(max_bytes);
        }
        // At a capacity of zero, moka drops an insert without reporting an eviction.
        if weight_bytes(object) > self.capacity_bytes {
            return self.remove(id);
        }
        let uses = self.index.get(&id).map(|cached| (cached.hits, cached.heat));
        if uses.is_none() && needed_bytes > self.capacity_bytes.min(max_bytes) {
            if !self.turned_away.contains(scramble(id.0)) {
                return self.turned_away.remember(scramble(id.0), self.len());
            }
            // moka admits by lookup frequency, so record both requests for this id.
            _ = [self.moka.get(&id), self.moka.get(&id)];
        }
        // The fields may be a slice of a large network buffer, which must not be kept alive.
        let fields = Fields::from_encoded(object.fields.as_bytes().to_vec());
        let object = Arc::new(Object { fields, ..*object });
        let (hits, heat) = uses.unwrap_or_default();
        self.put(CachedObject { object, expiry, heat, moved_at: 0, hits });
        self.settle();
    }

    pub fn remove(&mut self, id: Id) {
        if self.index.remove(&id).is_some() {
            self.moka.invalidate(&id);
            self.settle();
        }
    }

    pub fn retain(&mut self, keep: impl Fn(Id) -> bool) {
        self.index.extract_if(|id, _| !keep(*id)).for_each(|(id, _)| self.moka.invalidate(&id));
        self.settle();
    }

    pub fn shrink(&mut self) {
        self.resize(self.bytes().saturating_sub(self.step_bytes.max(self.bytes() / 16)));
    }

    fn put(&mut self, cached: CachedObject) {
        // The order matters only once the table is about to evict.
        let is_tight = self.bytes() >= self.capacity_bytes / 4 * 3;
        self.arrivals = self.arrivals.wrapping_add(is_tight.into());
        self.moka.insert(cached.object.id, Arc::clone(&cached.object));
        self.index.insert(cached.object.id, CachedObject { moved_at: self.arrivals, ..cached });
    }

    fn settle(&mut self) {
        self.moka.run_pending_tasks();
        let mut evicted = self.evicted.lock();
        self.evictions += evicted.drain(..).filter_map(|id| self.index.remove(&id)).count() as u64;
    }

    fn resize(&mut self, capacity_bytes: usize) {
        let old = std::mem::replace(self, Self::with_capacity(capacity_bytes, self.step_bytes));
        let mut kept: Vec<_> = old.index.into_values().collect();
        kept.sort_unstable_by_key(|cached| Reverse(cached.hits));
        let (old_len, mut bytes) = (kept.len(), 0);
        kept.retain(|cached| {
            bytes += weight_bytes(&cached.object);
            bytes <= capacity_bytes
        });
        self.evictions = old.evictions + (old_len - kept.len()) as u64;
        // Insert the coldest objects first, so that the new instance evicts them first.
        for cached in kept.into_iter().rev() {
            self.put(CachedObject { hits: cached.hits.div_ceil(2), ..cached });
        }
        self.settle();
    }
}
