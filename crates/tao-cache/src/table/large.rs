//! The table of large objects. Each page is a moka cache, whose overhead matters little at this size.
//!
//! moka's capacity is fixed, but an arena's is not. So each cache has a capacity that it never
//! reaches by itself. To evict, the table briefly inserts a ballast entry that makes the cache one
//! byte too heavy, and moka then drops the object that was used least recently.

use std::hash::BuildHasher;
use std::sync::Arc;
use std::sync::atomic::{AtomicU8, AtomicU16, Ordering::Relaxed};

use moka::policy::EvictionPolicy;
use moka::sync::Cache;
use tao_model::{Id, Object};

use super::ghosts::Ghosts;
use super::paged::{Page, Paged};
use crate::expiry::{Expiry, Now};
use crate::hashing::Hashing;
use crate::share::allocated;

/// Estimates of what moka takes for an entry, and for a cache's own tables and channels.
const OVERHEAD_BYTES: usize = 384;
const CACHE_BYTES: usize = 96 << 10;
const CAPACITY_BYTES: u32 = u32::MAX;

/// The counters are atomic because moka shares its values. The stripe's lock orders their updates.
pub struct LargeObject {
    pub object: Object,
    pub expiry: Expiry,
    pub heat: AtomicU16,
    uses: AtomicU8,
    hash: u64,
}

#[derive(Clone)]
enum Entry {
    Object(Arc<LargeObject>),
    Ballast { bytes: u32 },
}

/// The ballast's key is `None`. An empty page has no cache.
#[derive(Default)]
struct LargePage(Option<Cache<Option<Id>, Entry, Hashing>>);

#[derive(Default)]
pub struct LargeTable {
    pages: Paged<LargePage>,
    hashing: Hashing,
    turned_away: Ghosts,
    pub evictions: u64,
}

fn weight_bytes(object: &Object) -> usize {
    OVERHEAD_BYTES + allocated(object.fields.len())
}

impl Entry {
    fn object(self) -> Option<Arc<LargeObject>> {
        if let Self::Object(object) = self { Some(object) } else { None }
    }
}

impl LargeTable {
    pub fn len(&self) -> usize {
        self.pages.len()
    }

    pub fn bytes(&self) -> usize {
        self.pages.bytes() + self.turned_away.bytes()
    }

    /// Looks an id up, and counts that as a use.
    pub fn get(&self, id: Id, now: Now) -> Option<Arc<LargeObject>> {
        let large = self
            .cache_with(id)?
            .get(&Some(id))?
            .object()
            .filter(|large| !large.expiry.has_passed(now))?;
        large.uses.store((large.uses.load(Relaxed) + 1).min(3), Relaxed);
        Some(large)
    }

    /// Searches the id's page, because a lookup in moka would count as a use.
    pub fn peek(&self, id: Id) -> Option<Arc<LargeObject>> {
        self.cache_with(id)?.iter().find(|(key, _)| **key == Some(id))?.1.object()
    }

    #[inline]
    fn cache_with(&self, id: Id) -> Option<&Cache<Option<Id>, Entry, Hashing>> {
        let page = (self.len() > 0).then(|| self.pages.page(self.hashing.hash_one(id)))?;
        page.0.as_ref().filter(|cache| cache.contains_key(&Some(id)))
    }

    /// If the table would pass `max_bytes`, it takes a new object only on its second request, so
    /// that a scan evicts nothing.
    pub fn insert(&mut self, object: &Object, expiry: Expiry, max_bytes: usize) {
        let (hash, old) = (self.hashing.hash_one(object.id), self.peek(object.id));
        let is_full = self.bytes() + weight_bytes(object) > max_bytes;
        if old.is_none() && is_full && !self.turned_away.contains(hash) {
            return self.turned_away.remember(hash, self.len());
        }
        let (heat, uses) = old.map_or((0, 0), |it| (it.heat.load(Relaxed), it.uses.load(Relaxed)));
        // The fields may be a slice of a large network buffer, which must not be kept alive.
        let object = object.borrowed().owned();
        let large = LargeObject { object, expiry, heat: heat.into(), uses: uses.into(), hash };
        self.pages.edit(hash, |page| page.insert([Arc::new(large)]));
    }

    pub fn remove(&mut self, id: Id) {
        if self.cache_with(id).is_some() {
            self.pages.edit(self.hashing.hash_one(id), |page| page.remove([id]));
        }
    }

    pub fn pages(&self) -> usize {
        self.pages.pages().len()
    }

    /// The ids of a page, each with how often it was read, from 0 to 3.
    pub fn ranked(&self, page: usize) -> impl Iterator<Item = (Id, Expiry, u8)> {
        let objects = self.pages.pages()[page].objects();
        objects.map(|large| (large.object.id, large.expiry, large.uses.load(Relaxed)))
    }

    /// Filters a page, and returns how many objects it had.
    pub fn retain(&mut self, page: usize, keep: impl Fn(Id) -> bool) -> usize {
        let ids: Vec<_> = self.ranked(page).map(|(id, ..)| id).collect();
        self.pages.edit_page(page, |page| page.remove(ids.iter().copied().filter(|id| !keep(*id))));
        ids.len()
    }

    /// Evicts at most one object. An empty table gives up all its memory.
    pub fn shrink(&mut self) {
        let (page, len) = (self.pages.victim(), self.len());
        self.pages.edit_page(page, LargePage::evict_one);
        self.evictions += (len - self.len()) as u64;
        if len == 0 {
            self.turned_away = Ghosts::default();
        }
    }
}

impl LargePage {
    fn objects(&self) -> impl Iterator<Item = Arc<LargeObject>> {
        self.0.iter().flat_map(Cache::iter).filter_map(|(_, entry)| entry.object())
    }

    fn insert(&mut self, objects: impl IntoIterator<Item = Arc<LargeObject>>) {
        let weigh = |_: &Option<Id>, entry: &Entry| match entry {
            Entry::Object(large) => weight_bytes(&large.object) as u32,
            Entry::Ballast { bytes } => *bytes,
        };
        let cache = self.0.get_or_insert_with(|| {
            let builder = Cache::builder().eviction_policy(EvictionPolicy::lru()).weigher(weigh);
            builder.max_capacity(CAPACITY_BYTES.into()).build_with_hasher(Hashing::default())
        });
        objects.into_iter().for_each(|it| cache.insert(Some(it.object.id), Entry::Object(it)));
        self.settle();
    }

    /// moka defers its bookkeeping, but the arena needs exact sizes.
    fn settle(&mut self) {
        self.0.iter().for_each(Cache::run_pending_tasks);
        self.0.take_if(|cache| cache.entry_count() == 0);
    }

    fn remove(&mut self, ids: impl IntoIterator<Item = Id>) {
        if let Some(cache) = &self.0 {
            ids.into_iter().for_each(|id| cache.invalidate(&Some(id)));
        }
        self.settle();
    }

    fn evict_one(&mut self) {
        if let Some(cache) = &self.0 {
            let bytes = CAPACITY_BYTES - cache.weighted_size() as u32 + 1;
            cache.insert(None, Entry::Ballast { bytes });
            cache.run_pending_tasks();
            cache.invalidate(&None);
        }
        self.settle();
    }
}

impl Page for LargePage {
    const MEAN_LEN: usize = 128;

    fn len(&self) -> usize {
        self.0.as_ref().map_or(0, |cache| cache.entry_count() as usize)
    }

    fn bytes(&self) -> usize {
        self.0.as_ref().map_or(0, |cache| CACHE_BYTES + cache.weighted_size() as usize)
    }

    fn split_off(&mut self, bit: u64) -> Self {
        let mut moved: Vec<_> = self.objects().filter(|large| large.hash & bit != 0).collect();
        self.remove(moved.iter().map(|large| large.object.id));
        // moka does not reveal its order, so the objects that were read least go in first.
        moved.sort_by_key(|large| large.uses.load(Relaxed));
        let mut page = Self::default();
        page.insert(moved);
        page
    }
}

#[cfg(test)]
mod tests {
    use tao_model::{Fields, Otype, Version};

    use super::*;

    #[test]
    fn each_shrink_evicts_the_object_that_was_used_least_recently() {
        let mut table = LargeTable::default();
        for id in (0..4).map(Id) {
            let fields = Fields::from_encoded(vec![0; 10_000]);
            let object = Object { id, otype: Otype(0), version: Version(1), created_ms: 0, fields };
            table.insert(&object, Expiry(1), usize::MAX);
        }
        assert!(table.get(Id(0), Now(0)).is_some());
        for (evicted, left) in [(1, 3), (2, 2), (3, 1), (0, 0)] {
            table.shrink();
            assert!(table.len() == left && table.ranked(0).all(|(id, ..)| id != Id(evicted)));
        }
        assert_eq!((table.bytes(), table.evictions), (0, 4));
    }
}
