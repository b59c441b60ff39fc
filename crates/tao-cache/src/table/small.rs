//! A set-associative table from ids to small counts: 12 bytes a slot and no pointers.
//!
//! An id may be in either of two buckets of eight slots, so the table fills almost completely
//! before it must evict. A bucket is ordered by last use. A new id enters behind the slots that
//! have been read, so a scan churns only the tail of each bucket.

use tao_model::{Id, scramble};

use crate::expiry::{Expiry, Now};

const WAYS: usize = 8;
/// Set in a stamp once its slot has been read.
const READ: u16 = 1 << 15;

#[derive(Clone, Copy)]
struct Slot {
    id: u64,
    count: u16,
    /// The expiry in ticks since the table's epoch, and the [`READ`] bit. Zero marks a free slot.
    stamp: u16,
}

/// Used slots come first. Parallel arrays avoid the padding that an array of [`Slot`]s has.
#[derive(Clone, Copy, Default)]
struct Bucket {
    ids: [u64; WAYS],
    counts: [u16; WAYS],
    stamps: [u16; WAYS],
}

#[derive(Default)]
pub struct SmallTable {
    buckets: Vec<Bucket>,
    len: usize,
    /// Keeps callers from choosing ids that all fall into one bucket.
    seed: u64,
    epoch_s: u32,
    tick_s: u32,
    pub evictions: u64,
}

impl Bucket {
    fn len(&self) -> usize {
        self.stamps.iter().filter(|stamp| **stamp != 0).count()
    }

    /// How many slots have been read. They stand at the front.
    fn read_len(&self) -> usize {
        self.stamps.iter().filter(|stamp| **stamp & READ != 0).count()
    }

    /// Adds a slot, in place of the last one if the bucket is full.
    fn push(&mut self, slot: Slot) {
        let last = self.len().min(WAYS - 1);
        // Keep at least two slots for new ids, or they would be evicted before their first read.
        self.shift_in(self.read_len().min(WAYS - 2).min(last), last, slot);
    }

    #[inline]
    fn way_of(&self, id: u64) -> Option<usize> {
        self.ids.iter().position(|held| *held == id).filter(|way| self.stamps[*way] != 0)
    }

    #[inline]
    fn get(&self, way: usize) -> Slot {
        Slot { id: self.ids[way], count: self.counts[way], stamp: self.stamps[way] }
    }

    #[inline]
    fn set(&mut self, way: usize, slot: Slot) {
        (self.ids[way], self.counts[way], self.stamps[way]) = (slot.id, slot.count, slot.stamp);
    }

    /// Puts `slot` at `to`. The slots in `to..from` move back by one, overwriting slot `from`.
    #[inline]
    fn shift_in(&mut self, to: usize, from: usize, slot: Slot) {
        for way in (to..from).rev() {
            self.set(way + 1, self.get(way));
        }
        self.set(to, slot);
    }

    fn remove(&mut self, way: usize) {
        for way in way + 1..WAYS {
            self.set(way - 1, self.get(way));
        }
        self.stamps[WAYS - 1] = 0;
    }
}

impl SmallTable {
    pub fn new(seed: u64) -> Self {
        Self { seed, tick_s: 1, ..Self::default() }
    }

    pub fn len(&self) -> usize {
        self.len
    }

    pub fn bytes(&self) -> usize {
        size_of_val(self.buckets.as_slice())
    }

    /// Looks an id up, and counts that as a use.
    #[inline]
    pub fn get(&mut self, id: Id, now: Now) -> Option<(u16, Expiry)> {
        let (index, way) = self.find(id.0)?;
        let slot = self.buckets[index].get(way);
        let expiry = self.expiry(slot.stamp);
        if expiry.has_passed(now) {
            return None;
        }
        self.buckets[index].shift_in(0, way, Slot { stamp: slot.stamp | READ, ..slot });
        Some((slot.count, expiry))
    }

    /// Loads the buckets where an id may be, with no branch on what they hold.
    #[inline]
    pub fn touch(&self, id: Id) -> u64 {
        let buckets = self.buckets_of(id.0).into_iter().filter_map(|index| self.buckets.get(index));
        buckets.fold(0, |sum, bucket| sum ^ bucket.ids[0] ^ u64::from(bucket.stamps[WAYS - 1]))
    }

    /// Changes the count of an id that is present.
    pub fn update(&mut self, id: Id, count: u16) {
        if let Some((index, way)) = self.find(id.0) {
            self.buckets[index].counts[way] = count;
        }
    }

    pub fn peek(&self, id: Id) -> Option<(u16, Expiry)> {
        let slot = self.find(id.0).map(|(index, way)| self.buckets[index].get(way))?;
        Some((slot.count, self.expiry(slot.stamp)))
    }

    pub fn remove(&mut self, id: Id) -> Option<Expiry> {
        let (index, way) = self.find(id.0)?;
        let expiry = self.expiry(self.buckets[index].stamps[way]);
        self.buckets[index].remove(way);
        self.len -= 1;
        Some(expiry)
    }

    pub fn ids(&self) -> impl Iterator<Item = Id> {
        self.buckets.iter().flat_map(|bucket| &bucket.ids[..bucket.len()]).copied().map(Id)
    }

    /// Each id with how lately it was read, from 0 for never to 3.
    pub fn ranked(&self) -> impl Iterator<Item = (Id, Expiry, u8)> {
        let slots = self
            .buckets
            .iter()
            .flat_map(|bucket| (0..bucket.len()).map(|way| (way, bucket.get(way))));
        slots.map(|(way, slot)| {
            let rank = if slot.stamp & READ == 0 { 0 } else { 3 - way.min(2) as u8 };
            (Id(slot.id), self.expiry(slot.stamp), rank)
        })
    }

    pub fn retain(&mut self, keep: impl Fn(Id) -> bool) {
        for bucket in &mut self.buckets {
            for way in (0..bucket.len()).rev() {
                if !keep(Id(bucket.ids[way])) {
                    bucket.remove(way);
                    self.len -= 1;
                }
            }
        }
    }

    /// Stores a count. If there is no free slot, the table grows if it can within `max_bytes`.
    pub fn insert(&mut self, id: Id, count: u16, expiry: Expiry, now: Now, max_bytes: usize) {
        if self.stamp(expiry).is_none()
            || self.tick_s > (expiry.0.saturating_sub(now.0) / 16).max(1)
        {
            self.restamp(expiry, now);
        }
        let Some(stamp) = self.stamp(expiry) else { return };
        let slot = Slot { id: id.0, count, stamp };
        if let Some((index, way)) = self.find(slot.id) {
            let stamp = stamp | self.buckets[index].stamps[way] & READ;
            return self.buckets[index].set(way, Slot { stamp, ..slot });
        }
        if self.place(slot) {
            return;
        }
        let grown = self.buckets.len() + self.buckets.len() / 6 + 1;
        if grown * size_of::<Bucket>() <= max_bytes {
            self.resize(grown);
        }
        if !self.place(slot) && !self.buckets.is_empty() {
            let [a, b] =
                self.buckets_of(slot.id).map(|index| (self.buckets[index].read_len(), index));
            self.buckets[a.min(b).1].push(slot);
            self.evictions += 1;
        }
    }

    /// Gives up an eighth of the table, keeping the most recently used.
    pub fn shrink(&mut self) {
        self.resize(self.buckets.len() * 7 / 8);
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

    fn resize(&mut self, buckets: usize) {
        let old = std::mem::replace(&mut self.buckets, vec![Bucket::default(); buckets]);
        let old_len = std::mem::take(&mut self.len);
        // Reinsert way by way, so that the order of use survives and the coldest slots are dropped.
        for (read, way) in
            [READ, 0].into_iter().flat_map(|read| (0..WAYS).map(move |way| (read, way)))
        {
            let slots = old.iter().map(|bucket| bucket.get(way));
            for slot in slots.filter(|slot| slot.stamp != 0 && slot.stamp & READ == read) {
                self.place(slot);
            }
        }
        self.evictions += (old_len - self.len) as u64;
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
        let mut table = SmallTable::new(1);
        for id in 0..100_000 {
            table.insert(Id(id), id as u16, LATER, Now(0), usize::MAX);
            assert!(id < 2000 || table.bytes() < 16 * table.len(), "{} for {id}", table.bytes());
        }
        assert!((0..100_000).all(|id| table.get(Id(id), Now(0)) == Some((id as u16, LATER))));
    }

    #[test]
    fn a_scan_leaves_counts_that_are_in_use() {
        let mut table = SmallTable::new(1);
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
        let mut table = SmallTable::new(1);
        table.insert(Id(1), 1, Expiry(10), Now(0), 1000);
        table.insert(Id(2), 2, Expiry(32_762), Now(32_752), 1000);
        table.insert(Id(3), 3, Expiry(32_770), Now(32_760), 1000);
        let found = [1, 2, 3].map(|id| table.get(Id(id), Now(32_760)));
        assert_eq!(found, [None, Some((2, Expiry(32_762))), Some((3, Expiry(32_770)))]);
    }
}
