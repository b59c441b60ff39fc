//! Leases close the race between a fill and a write:
//!
//! 1. A read misses, and its fetch reads the old value at position 7.
//! 2. A write commits at 8. The cache applies it, but holds no entry to patch.
//! 3. The old value arrives. Stored as it is, it would be served for ever.
//!
//! The lease taken in step 1 keeps the change from step 2, and step 3 replays it. Leases live
//! outside the arenas, so eviction cannot lose one.

use tao_model::{Change, Item, Position};

use crate::hashing::HashMap;

/// A lease is void once its changes exceed this, which is enough even for a very busy list.
const MAX_MISSED_BYTES: usize = 1 << 20;

/// The right to store an answer that reflects [`Self::position`] or a later one. It must be handed
/// back with `Cache::fill` or `Cache::release`.
#[must_use]
pub struct Lease {
    pub(crate) item: Item,
    pub(crate) position: Position,
    number: u64,
}

impl Lease {
    pub fn position(&self) -> Position {
        self.position
    }
}

#[derive(Default)]
pub struct Leases {
    open: HashMap<Item, Vec<Missed>>,
    granted: u64,
}

struct Missed {
    lease_number: u64,
    changes: Vec<(Position, Change)>,
    bytes: usize,
}

impl Leases {
    pub fn grant(&mut self, item: Item, position: Position) -> Lease {
        self.granted += 1;
        let missed = Missed { lease_number: self.granted, changes: Vec::new(), bytes: 0 };
        self.open.entry(item).or_default().push(missed);
        Lease { item, position, number: self.granted }
    }

    pub fn note(&mut self, position: Position, change: &Change) {
        let Some(leases) = self.open.get_mut(&change.item()) else { return };
        leases.retain_mut(|missed| {
            missed.changes.push((position, change.clone()));
            missed.bytes += change.weight_bytes();
            missed.bytes <= MAX_MISSED_BYTES && !matches!(change, Change::Recounted { .. })
        });
    }

    pub fn void_where(&mut self, is_void: impl Fn(Item) -> bool) {
        self.open.retain(|item, _| !is_void(*item));
    }

    /// The item's changes since the lease was granted. `None` if it is void.
    pub fn close(&mut self, lease: Lease) -> Option<Vec<(Position, Change)>> {
        let leases = self.open.get_mut(&lease.item)?;
        let index = leases.iter().position(|missed| missed.lease_number == lease.number);
        let missed = index.map(|index| leases.swap_remove(index).changes);
        if leases.is_empty() {
            self.open.remove(&lease.item);
        }
        missed
    }
}
