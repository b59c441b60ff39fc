//! One page of the index from an id's hash to the location of its record: eight bytes a slot.
//!
//! A slot is 32 bits of the hash, followed by the location. Slots are kept in ascending order, each
//! at or shortly after its home, which is proportional to its hash (Amble and Knuth, "Ordered hash
//! tables", 1974). A search therefore reads one or two cache lines, whether it succeeds or not. The
//! page is resized without reading any record.

use super::Addresses;
use super::paged::Page;
use super::segment::Location;
use crate::share::allocated;

/// Greater than any slot in use, since no record starts at the last offset of a segment.
const FREE: u64 = u64::MAX;
/// Slots that are nobody's home, so that the last homes can overflow without wrapping around.
const TAIL: usize = 8;

#[derive(Default)]
pub struct IndexPage {
    slots: Vec<u64>,
    homes: usize,
    len: usize,
}

fn slot(hash: u32, location: Location) -> u64 {
    u64::from(hash) << 32 | u64::from(location.0)
}

impl IndexPage {
    #[inline]
    pub fn locate(&self, hash: u32, wanted: &mut Addresses) {
        wanted.add(&self.slots, self.home(slot(hash, Location(0))), 8);
    }

    /// The locations of the records with this hash. There is seldom more than one.
    #[inline]
    pub fn candidates(&self, hash: u32) -> impl Iterator<Item = Location> {
        let rest = self.slots[self.rank(slot(hash, Location(0)))..].iter();
        rest.take_while(move |slot| **slot != FREE && (**slot >> 32) as u32 == hash)
            .map(|slot| Location(*slot as u32))
    }

    pub fn locations(&self) -> impl Iterator<Item = Location> {
        self.used().map(|slot| Location(slot as u32))
    }

    pub fn insert(&mut self, hash: u32, location: Location) {
        if (self.len + 1) * 10 > self.homes * 9 {
            *self = Self::holding(self.len + 1, self.used());
        }
        let mut carried = slot(hash, location);
        let start = self.rank(carried);
        self.len += 1;
        for slot in &mut self.slots[start..] {
            carried = std::mem::replace(slot, carried);
            if carried == FREE {
                return;
            }
        }
        self.overflow(carried);
    }

    pub fn remove(&mut self, hash: u32, location: Location) {
        let mut hole = self.rank(slot(hash, location));
        debug_assert_eq!(self.slots[hole], slot(hash, location));
        while let Some(&next) = self.slots.get(hole + 1)
            && next != FREE
            && self.home(next) <= hole
        {
            self.slots[hole] = next;
            hole += 1;
        }
        self.slots[hole] = FREE;
        self.len -= 1;
        if self.len == 0 || self.len * 2 + TAIL < self.homes {
            *self = Self::holding(self.len, self.used());
        }
    }

    /// A page with room for a sixth more than `len` entries. `slots` must be in ascending order.
    fn holding(len: usize, slots: impl Iterator<Item = u64>) -> Self {
        if len == 0 {
            return Self::default();
        }
        let size = allocated((len + len / 6 + 1 + TAIL) * 8) / 8;
        let (mut page, mut next) =
            (Self { slots: vec![FREE; size], homes: size - TAIL, len: 0 }, 0);
        for slot in slots {
            next = page.home(slot).max(next);
            match page.slots.get_mut(next) {
                Some(free) => *free = slot,
                None => page.overflow(slot),
            }
            (page.len, next) = (page.len + 1, next + 1);
        }
        page
    }

    /// Appends a slot without doubling the page's memory.
    fn overflow(&mut self, slot: u64) {
        self.slots.reserve_exact(1);
        self.slots.push(slot);
    }

    fn used(&self) -> impl Iterator<Item = u64> + Clone {
        self.slots.iter().copied().filter(|slot| *slot != FREE)
    }

    #[inline]
    fn home(&self, slot: u64) -> usize {
        (((slot >> 32) * self.homes as u64) >> 32) as usize
    }

    /// Where a slot is, or would be inserted.
    #[inline]
    fn rank(&self, slot: u64) -> usize {
        let home = self.home(slot);
        home + self.slots[home..].iter().take_while(|held| **held < slot).count()
    }
}

impl Page for IndexPage {
    const MEAN_LEN: usize = 1024;

    fn len(&self) -> usize {
        self.len
    }

    fn bytes(&self) -> usize {
        allocated(size_of_val(self.slots.as_slice()))
    }

    fn split_off(&mut self, bit: u64) -> Self {
        let [kept, moved] = [0, bit].map(|side| {
            let slots = self.used().filter(|slot| slot >> 32 & bit == side);
            Self::holding(slots.clone().count(), slots)
        });
        *self = kept;
        moved
    }
}

#[cfg(test)]
mod tests {
    use std::collections::BTreeSet;

    use rand::rngs::StdRng;
    use rand::{RngExt, SeedableRng};

    use super::*;

    #[test]
    fn a_page_equals_a_set_even_if_hashes_collide_at_its_ends() {
        let (mut rng, mut page) = (StdRng::seed_from_u64(1), IndexPage::default());
        let mut model = BTreeSet::new();
        let hashes = [0, 1, u32::MAX - 1, u32::MAX].into_iter().chain((0..60).map(|n| n << 26));
        let hashes: Vec<u32> = hashes.collect();
        for step in 0..20_000 {
            let (hash, at) = (hashes[rng.random_range(0..64)], rng.random_range(0..12));
            // Phases of growth alternate with phases that empty the page.
            if step / 5000 % 2 == 0 && model.insert((hash, at)) {
                page.insert(hash, Location(at));
            } else if model.remove(&(hash, at)) {
                page.remove(hash, Location(at));
            }
            let expected = model.range((hash, 0)..=(hash, u32::MAX)).map(|(_, at)| Location(*at));
            assert!(page.candidates(hash).eq(expected) && page.len() == model.len());
        }
    }
}
