//! A bucket of the table of counts: eight slots of 12 bytes, ordered by last use.
//!
//! A new id enters behind the slots that have been read, so a scan churns only the bucket's tail.

pub const WAYS: usize = 8;
/// Set in a stamp once its slot has been read.
pub const READ: u16 = 1 << 15;

#[derive(Clone, Copy)]
pub struct Slot {
    pub id: u64,
    pub count: u16,
    /// The expiry in ticks since the table's epoch, and the [`READ`] bit. Zero marks a free slot.
    pub stamp: u16,
}

/// Used slots come first. Parallel arrays avoid the padding that an array of [`Slot`]s has.
#[derive(Clone, Copy, Default)]
pub struct Bucket {
    pub ids: [u64; WAYS],
    pub counts: [u16; WAYS],
    pub stamps: [u16; WAYS],
}

impl Bucket {
    pub fn len(&self) -> usize {
        self.stamps.iter().filter(|stamp| **stamp != 0).count()
    }

    /// How many slots have been read. They stand at the front.
    pub fn read_len(&self) -> usize {
        self.stamps.iter().filter(|stamp| **stamp & READ != 0).count()
    }

    /// Adds a slot, in place of the last one if the bucket is full.
    pub fn push(&mut self, slot: Slot) {
        let last = self.len().min(WAYS - 1);
        // Keep at least two slots for new ids, or they would be evicted before their first read.
        self.shift_in(self.read_len().min(WAYS - 2).min(last), last, slot);
    }

    #[inline]
    pub fn way_of(&self, id: u64) -> Option<usize> {
        self.ids.iter().position(|held| *held == id).filter(|way| self.stamps[*way] != 0)
    }

    #[inline]
    pub fn get(&self, way: usize) -> Slot {
        Slot { id: self.ids[way], count: self.counts[way], stamp: self.stamps[way] }
    }

    #[inline]
    pub fn set(&mut self, way: usize, slot: Slot) {
        (self.ids[way], self.counts[way], self.stamps[way]) = (slot.id, slot.count, slot.stamp);
    }

    /// Puts `slot` at `to`. The slots in `to..from` move back by one, overwriting slot `from`.
    #[inline]
    pub fn shift_in(&mut self, to: usize, from: usize, slot: Slot) {
        for way in (to..from).rev() {
            self.set(way + 1, self.get(way));
        }
        self.set(to, slot);
    }

    pub fn remove(&mut self, way: usize) {
        for way in way + 1..WAYS {
            self.set(way - 1, self.get(way));
        }
        self.stamps[WAYS - 1] = 0;
    }
}
