//! A map for entries that own memory elsewhere. Each page evicts by S3-FIFO (Yang et al., SOSP
//! 2023).
//!
//! New keys enter a probation queue. A key joins the main queue only if it is read again or was
//! recently evicted, so a scan does not disturb the main queue. A hit changes one byte and no
//! links.

use std::collections::VecDeque;
use std::hash::{BuildHasher, Hash};

use hashbrown::hash_map::Entry as MapEntry;
use tao_model::scramble;

use super::ghosts::Ghosts;
use super::paged::{Page, Paged};
use crate::expiry::{Expiry, Now};
use crate::hashing::{HashMap, Hashing};

const MAX_USES: u8 = 3;

pub trait Weighed {
    fn heap_bytes(&self) -> usize;
}

struct Entry<V> {
    value: V,
    expiry: Expiry,
    uses: u8,
}

pub struct QueuedTable<K, V> {
    pages: Paged<QueuedPage<K, V>>,
    hashing: Hashing,
    pub evictions: u64,
}

/// Every key of `entries` is in exactly one of the two queues. All pages have the table's hasher.
struct QueuedPage<K, V> {
    entries: HashMap<K, Entry<V>>,
    probation: VecDeque<K>,
    main: VecDeque<K>,
    /// Keys evicted from probation.
    ghosts: Ghosts,
    heap_bytes: usize,
}

/// The hash that picks a key's page. It is scrambled, because a page's map uses the same low bits.
#[inline]
fn page_hash(hashing: &Hashing, key: impl Hash) -> u64 {
    scramble(hashing.hash_one(key))
}

impl<K: Copy + Eq + Hash, V: Weighed> QueuedTable<K, V> {
    pub fn new() -> Self {
        let hashing = Hashing::default();
        Self { pages: Paged::starting_with(QueuedPage::new(&hashing)), hashing, evictions: 0 }
    }

    pub fn len(&self) -> usize {
        self.pages.len()
    }

    pub fn bytes(&self) -> usize {
        self.pages.bytes()
    }

    #[inline]
    pub fn get(&mut self, key: K, now: Now, is_use: bool) -> Option<(&V, Expiry)> {
        if self.pages.len() == 0 {
            return None;
        }
        let entries = &mut self.pages.page_mut(page_hash(&self.hashing, key)).entries;
        let entry = entries.get_mut(&key).filter(|entry| !entry.expiry.has_passed(now))?;
        entry.uses = (entry.uses + u8::from(is_use)).min(MAX_USES);
        Some((&entry.value, entry.expiry))
    }

    pub fn peek(&self, key: K) -> Option<&V> {
        let page = self.pages.page(page_hash(&self.hashing, key));
        page.entries.get(&key).map(|entry| &entry.value)
    }

    /// Changes the value of a key that is present.
    pub fn update(&mut self, key: K, change: impl FnOnce(&mut V)) {
        self.pages.edit(page_hash(&self.hashing, key), |page| {
            if let Some(entry) = page.entries.get_mut(&key) {
                page.heap_bytes -= entry.value.heap_bytes();
                change(&mut entry.value);
                page.heap_bytes += entry.value.heap_bytes();
            }
        });
    }

    pub fn insert(&mut self, key: K, value: V, expiry: Expiry) {
        self.pages.edit(page_hash(&self.hashing, key), |page| page.insert(key, value, expiry));
    }

    pub fn pages(&self) -> usize {
        self.pages.pages().len()
    }

    /// The entries of a page, each with how often it was read lately, from 0 to 3.
    pub fn ranked(&self, page: usize) -> impl Iterator<Item = (K, &V, Expiry, u8)> {
        let entries = self.pages.pages()[page].entries.iter();
        entries.map(|(key, entry)| (*key, &entry.value, entry.expiry, entry.uses))
    }

    /// Filters a page, and returns how many entries it had.
    pub fn retain(&mut self, page: usize, keep: impl Fn(K) -> bool) -> usize {
        self.pages.edit_page(page, |page| {
            let len = page.len();
            if !page.entries.keys().all(|key| keep(*key)) {
                page.extract(|key| !keep(key));
            }
            len
        })
    }

    /// Evicts at most one entry. An empty page gives up its index instead.
    pub fn shrink(&mut self) {
        let (page, len) = (self.pages.victim(), self.len());
        self.pages.edit_page(page, QueuedPage::shrink);
        self.evictions += (len - self.len()) as u64;
    }
}

impl<K: Copy + Eq + Hash, V: Weighed> QueuedPage<K, V> {
    fn new(hashing: &Hashing) -> Self {
        let (probation, main, ghosts) = Default::default();
        Self {
            entries: HashMap::with_hasher(hashing.clone()),
            probation,
            main,
            ghosts,
            heap_bytes: 0,
        }
    }

    fn insert(&mut self, key: K, value: V, expiry: Expiry) {
        self.heap_bytes += value.heap_bytes();
        let is_ghost = self.ghosts.contains(self.entries.hasher().hash_one(key));
        match self.entries.entry(key) {
            MapEntry::Occupied(mut occupied) => {
                let entry = occupied.get_mut();
                self.heap_bytes -= entry.value.heap_bytes();
                (entry.value, entry.expiry) = (value, expiry);
            }
            MapEntry::Vacant(vacant) => {
                vacant.insert(Entry { value, expiry, uses: 0 });
                push(if is_ghost { &mut self.main } else { &mut self.probation }, key);
            }
        }
    }

    /// Moves the keys for which `moves` is true to a new page, in the same order of eviction.
    fn extract(&mut self, moves: impl Fn(K) -> bool) -> Self {
        let mut new = Self::new(self.entries.hasher());
        new.entries.extend(self.entries.extract_if(|key, _| moves(*key)));
        new.heap_bytes = new.entries.values().map(|entry| entry.value.heap_bytes()).sum();
        self.heap_bytes -= new.heap_bytes;
        (new.probation, self.probation) = self.probation.iter().partition(|key| moves(**key));
        (new.main, self.main) = self.main.iter().partition(|key| moves(**key));
        self.entries.shrink_to_fit();
        new
    }

    fn shrink(&mut self) {
        loop {
            let on_probation = self.probation.len() * 9 > self.main.len();
            let queue = if on_probation { &mut self.probation } else { &mut self.main };
            let Some(key) = queue.pop_front() else {
                return *self = Self::new(self.entries.hasher());
            };
            let MapEntry::Occupied(mut entry) = self.entries.entry(key) else { continue };
            if let Some(fewer) = entry.get().uses.checked_sub(1) {
                entry.get_mut().uses = fewer;
                push(&mut self.main, key);
                continue;
            }
            self.heap_bytes -= entry.remove().value.heap_bytes();
            if on_probation {
                self.ghosts.remember(self.entries.hasher().hash_one(key), self.len());
            }
            return self.release_slack();
        }
    }

    fn release_slack(&mut self) {
        if self.entries.len() < self.entries.capacity() / 4 {
            self.entries.shrink_to(self.entries.len() * 3 / 2);
        }
        for queue in [&mut self.probation, &mut self.main] {
            if queue.len() < queue.capacity() / 2 {
                queue.shrink_to(queue.len() * 5 / 4);
            }
        }
    }
}

impl<K: Copy + Eq + Hash, V: Weighed> Page for QueuedPage<K, V> {
    const MEAN_LEN: usize = 512;

    fn len(&self) -> usize {
        self.entries.len()
    }

    fn bytes(&self) -> usize {
        let queues = (self.probation.capacity() + self.main.capacity()) * size_of::<K>();
        self.heap_bytes + self.entries.allocation_size() + queues + self.ghosts.bytes()
    }

    fn split_off(&mut self, bit: u64) -> Self {
        let hashing = self.entries.hasher().clone();
        self.extract(|key| page_hash(&hashing, key) & bit != 0)
    }
}

/// Grows by a quarter: doubling would waste up to a key's size for every entry.
fn push<K>(queue: &mut VecDeque<K>, key: K) {
    if queue.len() == queue.capacity() {
        queue.reserve_exact(queue.len() / 4 + 1);
    }
    queue.push_back(key);
}
