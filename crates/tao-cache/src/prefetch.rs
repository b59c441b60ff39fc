//! Brings the entries that a run of reads will need into the processor's cache.
//!
//! A hit spends most of its time waiting for memory: first for the index, and then for the entry.
//! If each of the two is requested for many items in a row, the waits overlap.

use parking_lot::MutexGuard;
use prefetch_index::prefetch_index;
use tao_model::{Item, Shard};

use crate::Cache;
use crate::stripe::Stripe;
use crate::table::Addresses;

/// How many items' stripes are locked together, for a fraction of a microsecond.
const LOCKED_ITEMS: usize = 8;
/// The size of a line of the processor's cache.
const LINE_BYTES: usize = 64;

impl Cache {
    /// It never waits for a lock, and skips the items whose stripe is busy.
    pub fn prefetch(&self, items: &[(Shard, Item)]) {
        let wanted = &mut Addresses(Vec::with_capacity(4 * items.len()));
        self.for_each_locked(items, |stripe, index, item| stripe.locate_index(index, item, wanted));
        load(wanted);
        self.for_each_locked(items, |stripe, _, item| stripe.locate_entry(item, wanted));
        load(wanted);
    }

    /// Taking a lock makes the processor finish all earlier loads. So the stripes of several items
    /// are locked first, and those items are then visited with no locking in between.
    #[inline]
    fn for_each_locked(
        &self,
        items: &[(Shard, Item)],
        mut visit: impl FnMut(&Stripe, usize, Item),
    ) {
        for some in items.chunks(LOCKED_ITEMS) {
            let mut guards: [Option<MutexGuard<'_, Stripe>>; LOCKED_ITEMS] = Default::default();
            let (mut numbers, mut holders) = ([usize::MAX; LOCKED_ITEMS], [0; LOCKED_ITEMS]);
            for (at, (shard, _)) in some.iter().enumerate() {
                let number = self.locate(*shard).0;
                holders[at] = numbers.iter().position(|locked| *locked == number).unwrap_or(at);
                if holders[at] == at {
                    (numbers[at], guards[at]) = (number, self.stripes[number].try_lock());
                }
            }
            for (&(shard, item), holder) in some.iter().zip(holders) {
                if let Some(stripe) = &guards[holder] {
                    visit(stripe, self.locate(shard).1, item);
                }
            }
        }
    }
}

/// The memory may have been freed since it was located, which does a prefetch no harm.
fn load(Addresses(ranges): &mut Addresses) {
    const ORIGIN: &[u8] = &[];
    let prefetch =
        |address: usize| prefetch_index(ORIGIN, address.wrapping_sub(ORIGIN.as_ptr().addr()));
    // The first line of a range also waits for the address to be translated, so those go first.
    ranges.iter().for_each(|range| prefetch(range.start));
    for range in ranges.drain(..) {
        let mut line = (range.start + 1).next_multiple_of(LINE_BYTES);
        while line < range.end {
            prefetch(line);
            line += LINE_BYTES;
        }
    }
}
