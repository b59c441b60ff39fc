//! How types share the memory, and what is evicted.

use std::ops::Range;

use tao_model::*;

use super::world::*;

const MEMORY_BYTES: usize = 1 << 20;

#[derive(Clone, Copy, Debug)]
enum Kind {
    Objects,
    Lists(u16),
    EmptyLists(u16),
}

impl Kind {
    /// Roughly how many items of this kind fill the whole cache.
    fn capacity(self) -> u64 {
        if let Self::EmptyLists(_) = self { 80_000 } else { 1000 }
    }

    /// Reads each id, creating it on first use, and returns the hit rate.
    fn read(self, world: &mut World, ids: Range<u64>) -> f64 {
        let hits = ids.clone().filter(|&id| {
            let query = match self {
                Self::Objects => Query::Object(Id(id)),
                Self::Lists(atype) => first(list(id, atype), 1),
                Self::EmptyLists(atype) => first(list(!id, atype), 1),
            };
            match (self, world.truth(&query).answer) {
                (Self::Objects, Answer::Object(None)) => world.put_object(id, Some(640)),
                (Self::Lists(atype), Answer::Page { assocs, .. }) if assocs.is_empty() => {
                    world.put_assoc(list(id, atype), 1, Some((0, 950)));
                }
                _ => {}
            }
            world.read(&query)
        });
        hits.count() as f64 / ids.count() as f64
    }
}

const KINDS: [Kind; 3] = [Kind::Objects, Kind::Lists(0), Kind::EmptyLists(0)];

#[test]
fn one_type_alone_may_use_all_the_memory() {
    for kind in KINDS {
        let mut world = World::new(MEMORY_BYTES);
        kind.read(&mut world, 0..kind.capacity() * 3 / 4);
        assert_eq!(kind.read(&mut world, 0..kind.capacity() * 3 / 4), 1.0, "{kind:?}");
    }
}

#[test]
fn a_flood_of_one_type_cannot_evict_another_within_its_share() {
    for flood in KINDS {
        let mut world = World::new(MEMORY_BYTES);
        Kind::Lists(1).read(&mut world, 0..220);
        for _ in 0..2 {
            flood.read(&mut world, 0..flood.capacity() * 3 / 2);
        }
        assert!(world.used_bytes() <= MEMORY_BYTES as u64);
        assert_eq!(Kind::Lists(1).read(&mut world, 0..220), 1.0, "{flood:?}");
    }
}

#[test]
fn borrowed_memory_returns_to_its_owner() {
    for (borrower, owner) in KINDS
        .into_iter()
        .map(|kind| (kind, Kind::Lists(1)))
        .chain([(Kind::Lists(1), Kind::Objects)])
    {
        let mut world = World::new(MEMORY_BYTES);
        borrower.read(&mut world, 0..borrower.capacity() * 3 / 2);
        owner.read(&mut world, 0..220);
        owner.read(&mut world, 0..220);
        assert_eq!(owner.read(&mut world, 0..220), 1.0, "{borrower:?}");
    }
}

#[test]
fn an_idle_association_types_share_goes_to_the_busy_ones_before_the_objects() {
    let mut world = World::new(MEMORY_BYTES);
    // More than the third of the memory that the shares of this type and the objects would give it.
    Kind::Lists(0).read(&mut world, 0..440);
    for _ in 0..2 {
        Kind::Objects.read(&mut world, 0..2000);
    }
    assert_eq!(Kind::Lists(0).read(&mut world, 0..440), 1.0);
}

#[test]
fn a_scan_leaves_what_is_in_use() {
    for kind in [Kind::Objects, Kind::Lists(0)] {
        let mut world = World::new(MEMORY_BYTES);
        (0..8).for_each(|_| _ = kind.read(&mut world, 0..600));
        kind.read(&mut world, 1000..11_000);
        assert!(kind.read(&mut world, 0..600) > 0.98, "{kind:?}");
    }
}
