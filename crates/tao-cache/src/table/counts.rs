//! A set-associative table from ids to small counts: 12 bytes a slot and no pointers.
//!
//! An id may be in either of two [buckets](super::bucket) of its page, so the table fills almost
//! completely before it must evict.

use tao_model::{Id, scramble};

use super::Addresses;
use super::bucket::{Bucket, READ, Slot, WAYS};
use super::paged::{Page, Paged};
use crate::expiry::{Expiry, Now};
use crate::share::allocated;

pub struct CountTable {
    pages: Paged<CountPage>,
    /// Keeps callers from choosing ids that all fall into one bucket.
    seed: u64,
    pub evictions: u64,
}

#[derive(Default)]
struct CountPage {
    buckets: Vec<Bucket>,
    len: usize,
    seed: u64,
    epoch_s: u32,
    tick_s: u32,
}

impl CountTable {
    pub fn new(seed: u64) -> Self {
        let page = CountPage { seed, tick_s: 1, ..CountPage::default() };
        Self { pages: Paged::starting_with(page), seed, evictions: 0 }
    }

    pub fn len(&self) -> usize {
        self.pages.len()
    }

    pub fn bytes(&self) -> usize {
        self.pages.bytes()
    }

    /// Adds the buckets where an id may be.
    #[inline]
    pub fn locate(&self, id: Id, wanted: &mut Addresses) {
        let page = self.pages.page(self.hash(id));
        page.buckets_of(id.0).into_iter().for_each(|index| wanted.add(&page.buckets, index, 1));
    }

    /// Looks an id up, and counts that as a use.
    #[inline]
    pub fn get(&mut self, id: Id, now: Now) -> Option<(u16, Expiry)> {
        let page = self.pages.page_mut(self.hash(id));
        let (index, way) = page.find(id.0)?;
        let slot = page.buckets[index].get(way);
        let expiry = page.expiry(slot.stamp);
        if expiry.has_passed(now) {
            return None;
        }
        // A slot that has been read changes places with the one before it, which is cheaper than
        // moving it to the front.
        let to = if slot.stamp & READ == 0 { 0 } else { way.saturating_sub(1) };
        page.buckets[index].shift_in(to, way, Slot { stamp: slot.stamp | READ, ..slot });
        Some((slot.count, expiry))
    }

    /// Changes the count of an id that is present.
    pub fn update(&mut self, id: Id, count: u16) {
        let page = self.pages.page_mut(self.hash(id));
        if let Some((index, way)) = page.find(id.0) {
            page.buckets[index].counts[way] = count;
        }
    }

    pub fn peek(&self, id: Id) -> Option<(u16, Expiry)> {
        let page = self.pages.page(self.hash(id));
        let slot = page.find(id.0).map(|(index, way)| page.buckets[index].get(way))?;
        Some((slot.count, page.expiry(slot.stamp)))
    }

    pub fn remove(&mut self, id: Id) -> Option<Expiry> {
        self.pages.edit(self.hash(id), |page| {
            let (index, way) = page.find(id.0)?;
            let expiry = page.expiry(page.buckets[index].stamps[way]);
            page.buckets[index].remove(way);
            page.len -= 1;
            Some(expiry)
        })
    }

    /// Stores a count. If there is no free slot, the table grows if it can within `max_bytes`.
    pub fn insert(&mut self, id: Id, count: u16, expiry: Expiry, now: Now, max_bytes: usize) {
        let spare_bytes = max_bytes.saturating_sub(self.bytes());
        let insert = |page: &mut CountPage| page.insert(id, count, expiry, now, spare_bytes);
        self.evictions += u64::from(self.pages.edit(self.hash(id), insert));
    }

    pub fn pages(&self) -> usize {
        self.pages.pages().len()
    }

    /// The ids of a page, each with how lately it was read, from 0 for never to 3.
    pub fn ranked(&self, page: usize) -> impl Iterator<Item = (Id, Expiry, u8)> {
        let page = &self.pages.pages()[page];
        let slots = page.buckets.iter();
        let slots = slots.flat_map(|bucket| (0..bucket.len()).map(|way| (way, bucket.get(way))));
        slots.map(|(way, slot)| {
            let rank = if slot.stamp & READ == 0 { 0 } else { 3 - way.min(2) as u8 };
            (Id(slot.id), page.expiry(slot.stamp), rank)
        })
    }

    /// Filters a page, and returns how many ids it had.
    pub fn retain(&mut self, page: usize, keep: impl Fn(Id) -> bool) -> usize {
        self.pages.edit_page(page, |page| {
            let old_len = page.len;
            for bucket in &mut page.buckets {
                for way in (0..bucket.len()).rev() {
                    if !keep(Id(bucket.ids[way])) {
                        bucket.remove(way);
                        page.len -= 1;
                    }
                }
            }
            old_len
        })
    }

    /// Gives up about a sixth of one page, keeping the most recently used.
    pub fn shrink(&mut self) {
        let (page, len) = (self.pages.victim(), self.len());
        self.pages.edit_page(page, |page| {
            *page = page.resized(fitting(page.buckets.len() * 3 / 4), |_| true).0
        });
        self.evictions += (len - self.len()) as u64;
    }

    #[inline]
    fn hash(&self, id: Id) -> u64 {
        scramble(id.0 ^ self.seed)
    }
}

/// The number of buckets that fill the allocation which `buckets` would get.
fn fitting(buckets: usize) -> usize {
    allocated(buckets * size_of::<Bucket>()) / size_of::<Bucket>()
}

impl Page for CountPage {
    const MEAN_LEN: usize = 1024;

    fn len(&self) -> usize {
        self.len
    }

    fn bytes(&self) -> usize {
        allocated(size_of_val(self.buckets.as_slice()))
    }

    fn split_off(&mut self, bit: u64) -> Self {
        let (mut new, seed) = (Self { buckets: self.buckets.clone(), ..*self }, self.seed);
        for (page, side) in [(&mut *self, 0), (&mut new, bit)] {
            let belongs = |id: u64| scramble(id ^ seed) & bit == side;
            let ids = page.buckets.iter().flat_map(|bucket| &bucket.ids[..bucket.len()]);
            let len = ids.filter(|id| belongs(**id)).count();
            page.rehash((len + len / 12).div_ceil(WAYS), usize::MAX, belongs);
        }
        new
    }
}

impl CountPage {
    /// Returns true if another id was evicted.
    fn insert(&mut self, id: Id, count: u16, expiry: Expiry, now: Now, spare_bytes: usize) -> bool {
        if self.stamp(expiry).is_none()
            || self.tick_s > (expiry.0.saturating_sub(now.0) / 16).max(1)
        {
            self.restamp(expiry, now);
        }
        let Some(stamp) = self.stamp(expiry) else { return false };
        let slot = Slot { id: id.0, count, stamp };
        if let Some((index, way)) = self.find(slot.id) {
            let stamp = stamp | self.buckets[index].stamps[way] & READ;
            self.buckets[index].set(way, Slot { stamp, ..slot });
            return false;
        }
        let max_bytes = self.bytes().saturating_add(spare_bytes);
        loop {
            if self.place(slot) {
                return false;
            }
            if !self.rehash(self.buckets.len() + 1, max_bytes, |_| true) {
                break;
            }
        }
        let must_evict = !self.buckets.is_empty();
        if must_evict {
            let [a, b] =
                self.buckets_of(slot.id).map(|index| (self.buckets[index].read_len(), index));
            self.buckets[a.min(b).1].push(slot);
        }
        must_evict
    }

    #[inline]
    fn buckets_of(&self, id: u64) -> [usize; 2] {
        let hash = scramble(id ^ self.seed);
        [hash >> 32, hash & 0xffff_ffff]
            .map(|half| ((half * self.buckets.len() as u64) >> 32) as usize)
    }

    #[inline]
    fn find(&self, id: u64) -> Option<(usize, usize)> {
        let mut candidates = self.buckets_of(id).into_iter();
        candidates.find_map(|index| Some((index, self.buckets.get(index)?.way_of(id)?)))
    }

    /// Finds a free slot in either bucket, moving one neighbour to its other bucket if need be.
    fn place(&mut self, slot: Slot) -> bool {
        if self.len == self.buckets.len() * WAYS {
            return false;
        }
        let homes = self.buckets_of(slot.id);
        if self.append(homes, slot) {
            return true;
        }
        for (index, way) in
            homes.into_iter().flat_map(|index| (0..WAYS).map(move |way| (index, way)))
        {
            let neighbour = self.buckets[index].get(way);
            if self.append(self.buckets_of(neighbour.id), neighbour) {
                self.buckets[index].remove(way);
                self.buckets[index].push(slot);
                return true;
            }
        }
        false
    }

    fn append(&mut self, [a, b]: [usize; 2], slot: Slot) -> bool {
        let (len, index) = (self.buckets[a].len(), a).min((self.buckets[b].len(), b));
        if len < WAYS {
            self.buckets[index].push(slot);
            self.len += 1;
        }
        len < WAYS
    }

    /// Moves the ids that `keep` accepts into at least `buckets` buckets, and loses none. Now and then
    /// too many ids choose the same buckets, and the next size is tried. Returns false, and changes
    /// nothing, if that would take more than `max_bytes`.
    fn rehash(&mut self, mut buckets: usize, max_bytes: usize, keep: impl Fn(u64) -> bool) -> bool {
        loop {
            buckets = fitting(buckets);
            if allocated(buckets * size_of::<Bucket>()) > max_bytes {
                return false;
            }
            if let (page, 0) = self.resized(buckets, &keep) {
                *self = page;
                return true;
            }
            buckets += 1;
        }
    }

    /// A page with the ids that `keep` accepts, and the number of them that found no slot.
    fn resized(&self, buckets: usize, keep: impl Fn(u64) -> bool) -> (Self, usize) {
        let mut page = Self { buckets: vec![Bucket::default(); buckets], len: 0, ..*self };
        let mut dropped = 0;
        // Reinsert way by way, so that the order of use survives and the coldest slots are dropped.
        for (read, way) in
            [READ, 0].into_iter().flat_map(|read| (0..WAYS).map(move |way| (read, way)))
        {
            let slots =
                self.buckets.iter().map(|bucket| bucket.get(way)).filter(|slot| keep(slot.id));
            for slot in slots.filter(|slot| slot.stamp != 0 && slot.stamp & READ == read) {
                dropped += usize::from(!page.place(slot));
            }
        }
        (page, dropped)
    }

    #[inline]
    fn expiry(&self, stamp: u16) -> Expiry {
        Expiry(
            self.epoch_s.saturating_add(u32::from((stamp & !READ) - 1).saturating_mul(self.tick_s)),
        )
    }

    fn stamp(&self, expiry: Expiry) -> Option<u16> {
        let ticks = u16::try_from(expiry.0.saturating_sub(self.epoch_s) / self.tick_s).ok()?;
        (ticks < READ - 1).then(|| ticks + 1)
    }

    /// Re-encodes all stamps relative to `now`. The new tick is fine enough for `expiry`, and
    /// coarse enough for the stamps to cover a hundred such lifetimes.
    fn restamp(&mut self, expiry: Expiry, now: Now) {
        let old = Self { epoch_s: self.epoch_s, tick_s: self.tick_s, ..Self::default() };
        (self.epoch_s, self.tick_s) = (now.0, (expiry.0.saturating_sub(now.0) / 256).max(1));
        for index in 0..self.buckets.len() {
            for way in 0..self.buckets[index].len() {
                let stamp = self.buckets[index].stamps[way];
                let ticks = self.stamp(old.expiry(stamp)).unwrap_or(!READ);
                self.buckets[index].stamps[way] = ticks | stamp & READ;
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const LATER: Expiry = Expiry(1000);

    #[test]
    fn a_growing_table_keeps_every_count_in_under_16_bytes() {
        let mut table = CountTable::new(1);
        for id in 0..100_000 {
            table.insert(Id(id), id as u16, LATER, Now(0), usize::MAX);
            assert!(id < 2000 || table.bytes() < 16 * table.len(), "{} for {id}", table.bytes());
        }
        assert!((0..100_000).all(|id| table.get(Id(id), Now(0)) == Some((id as u16, LATER))));
    }

    #[test]
    fn no_count_is_lost_while_there_is_room() {
        for seed in 0..300 {
            let mut table = CountTable::new(seed);
            (0..5000).for_each(|id| table.insert(Id(id), 0, LATER, Now(0), usize::MAX));
            assert_eq!(table.len(), 5000, "seed {seed}");
        }
    }

    #[test]
    fn a_scan_leaves_counts_that_are_in_use() {
        let mut table = CountTable::new(1);
        let mut read = |id| {
            let hit = table.get(Id(id), Now(0)).is_some();
            if !hit {
                table.insert(Id(id), 1, LATER, Now(0), 120_000);
            }
            hit
        };
        (0..4000).chain(0..4000).chain(10_000..110_000).for_each(|id| _ = read(id));
        assert!((0..4000).filter(|id| read(*id)).count() > 3960);
    }

    #[test]
    fn expiry_stays_right_when_the_stamps_run_out() {
        let mut table = CountTable::new(1);
        table.insert(Id(1), 1, Expiry(10), Now(0), 1000);
        table.insert(Id(2), 2, Expiry(32_762), Now(32_752), 1000);
        table.insert(Id(3), 3, Expiry(32_770), Now(32_760), 1000);
        let found = [1, 2, 3].map(|id| table.get(Id(id), Now(32_760)));
        assert_eq!(found, [None, Some((2, Expiry(32_762))), Some((3, Expiry(32_770)))]);
    }
}
