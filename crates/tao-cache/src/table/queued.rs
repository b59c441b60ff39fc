//! A map that evicts by S3-FIFO (Yang et al., SOSP 2023).
//!
//! New keys enter a probation queue. A key joins the main queue only if it is read again or was
//! recently evicted, so a scan does not disturb the main queue. A hit changes one byte and no
//! links.

use std::collections::VecDeque;
use std::hash::{BuildHasher, Hash};

use hashbrown::hash_map::Entry as MapEntry;

use super::ghosts::Ghosts;
use crate::expiry::{Expiry, Now};
use crate::hashing::HashMap;

const MAX_USES: u8 = 3;

pub trait Weighed {
    fn heap_bytes(&self) -> usize;
}

struct Entry<V> {
    value: V,
    expiry: Expiry,
    uses: u8,
}

/// Every key of `entries` is in exactly one of the two queues.
pub struct QueuedTable<K, V> {
    entries: HashMap<K, Entry<V>>,
    probation: VecDeque<K>,
    main: VecDeque<K>,
    /// Keys evicted from probation.
    ghosts: Ghosts,
    heap_bytes: usize,
    pub evictions: u64,
}

impl<K, V> Default for QueuedTable<K, V> {
    fn default() -> Self {
        let (entries, probation, main, ghosts) = Default::default();
        Self { entries, probation, main, ghosts, heap_bytes: 0, evictions: 0 }
    }
}

impl<K: Copy + Eq + Hash, V: Weighed> QueuedTable<K, V> {
    pub fn len(&self) -> usize {
        self.entries.len()
    }

    pub fn bytes(&self) -> usize {
        let queues = (self.probation.capacity() + self.main.capacity()) * size_of::<K>();
        self.heap_bytes + self.entries.allocation_size() + queues + self.ghosts.bytes()
    }

    #[inline]
    pub fn get(&mut self, key: K, now: Now, is_use: bool) -> Option<(&V, Expiry)> {
        let entry = self.entries.get_mut(&key).filter(|entry| !entry.expiry.has_passed(now))?;
        entry.uses = (entry.uses + u8::from(is_use)).min(MAX_USES);
        Some((&entry.value, entry.expiry))
    }

    #[inline]
    pub fn peek(&self, key: K) -> Option<&V> {
        self.entries.get(&key).map(|entry| &entry.value)
    }

    pub fn iter(&self) -> impl Iterator<Item = (K, &V, Expiry)> {
        self.entries.iter().map(|(key, entry)| (*key, &entry.value, entry.expiry))
    }

    /// As [`Self::iter`], with how often each was read lately, from 0 to 3.
    pub fn ranked(&self) -> impl Iterator<Item = (K, &V, Expiry, u8)> {
        self.entries.iter().map(|(key, entry)| (*key, &entry.value, entry.expiry, entry.uses))
    }

    /// Changes the value of a key that is present.
    pub fn update(&mut self, key: K, change: impl FnOnce(&mut V)) {
        if let Some(entry) = self.entries.get_mut(&key) {
            self.heap_bytes -= entry.value.heap_bytes();
            change(&mut entry.value);
            self.heap_bytes += entry.value.heap_bytes();
        }
    }

    pub fn insert(&mut self, key: K, value: V, expiry: Expiry) {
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

    pub fn retain(&mut self, keep: impl Fn(K) -> bool) {
        let dropped = self.entries.extract_if(|key, _| !keep(*key));
        self.heap_bytes -= dropped.map(|(_, entry)| entry.value.heap_bytes()).sum::<usize>();
        self.probation.retain(|key| keep(*key));
        self.main.retain(|key| keep(*key));
    }

    /// Evicts one entry. An empty table gives up its index too.
    pub fn shrink(&mut self) {
        loop {
            let on_probation = self.probation.len() * 9 > self.main.len();
            let queue = if on_probation { &mut self.probation } else { &mut self.main };
            let Some(key) = queue.pop_front() else {
                return *self = Self { evictions: self.evictions, ..Self::default() };
            };
            let MapEntry::Occupied(mut entry) = self.entries.entry(key) else { continue };
            if let Some(fewer) = entry.get().uses.checked_sub(1) {
                entry.get_mut().uses = fewer;
                push(&mut self.main, key);
                continue;
            }
            self.heap_bytes -= entry.remove().value.heap_bytes();
            self.evictions += 1;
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

/// Grows by a quarter: doubling would waste up to a key's size for every entry.
fn push<K>(queue: &mut VecDeque<K>, key: K) {
    if queue.len() == queue.capacity() {
        queue.reserve_exact(queue.len() / 4 + 1);
    }
    queue.push_back(key);
}
