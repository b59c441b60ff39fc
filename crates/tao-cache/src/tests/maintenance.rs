//! Dropping shards and lowering budgets, in steps between which the cache is in use.

use tao_model::*;

use crate::{Cache, Lookup, Now, Visit};

const IDS: u64 = 30_000;
const NOW: Now = Now(0);

/// Two shards in one stripe, with entries in every kind of table.
struct Shards {
    cache: Cache,
    sharding: Sharding,
}

impl Shards {
    fn full() -> Self {
        let (schema, sharding) =
            (Schema::default().evolve("[assocs.a]").unwrap(), Sharding::new(2).unwrap());
        let shards = Self { cache: Cache::new(sharding, &schema, 15 << 20, 7), sharding };
        (0..IDS).for_each(|id| shards.fill(id));
        assert_eq!(shards.hits(), [IDS / 2; 2]);
        shards
    }

    fn entry(id: u64) -> (Query, Answer) {
        let (list, fields) =
            (ListKey { id1: Id(id), atype: Atype(0) }, |len| Fields::from_encoded(vec![1; len]));
        let object = |len| Object {
            id: Id(id),
            otype: Otype(0),
            version: Version(1),
            created_ms: 0,
            fields: fields(len),
        };
        let assocs = vec![Assoc { id2: Id(1), time: 1, fields: fields(3) }];
        match id / 2 % 100 {
            0 => (Query::Object(Id(id)), Answer::Object(Some(object(9000)))),
            1..30 => (Query::Object(Id(id)), Answer::Object(Some(object(50)))),
            30..40 => (Query::Object(Id(id)), Answer::Object(None)),
            40..60 => (Query::Count(list), Answer::Count(5)),
            60..80 => (Query::Head { list, len: 1 }, Answer::Head { assocs, count: 1 }),
            80..90 => (Query::Head { list, len: 1 }, Answer::Head { assocs, count: 500 }),
            _ => (Query::any_time(list, &[Id(1)]), Answer::Page { assocs, more: false }),
        }
    }

    fn fill(&self, id: u64) {
        let (query, answer) = Self::entry(id);
        let lease = self.cache.lease(query.item());
        let position = lease.position();
        self.cache.fill(lease, query, Reading { answer, position }, true, NOW);
    }

    fn reset(&self, shard: u16) {
        let (shard, body) = (Shard(shard), UpdateBody::Reset { gaps: vec![] });
        self.cache.apply(&[Update { shard, head: self.cache.position(shard).plus(5), body }], NOW);
    }

    /// For each shard, how many of the ids hit.
    fn hits(&self) -> [u64; 2] {
        let mut hits = [0; 2];
        for id in 0..IDS {
            let lookup = self.cache.read(&Self::entry(id).0, NOW, Visit::Again, |_, _| ());
            hits[self.sharding.shard(Id(id)).index()] +=
                u64::from(matches!(lookup, Lookup::Hit { .. }));
        }
        hits
    }

    /// Returns the most entries and bytes that one step removed.
    fn settle(&self) -> (u64, u64) {
        let mut most = (0, 0);
        while self.cache.needs_maintenance() {
            let before = self.size();
            self.cache.maintain();
            let after = self.size();
            most = (most.0.max(before.0 - after.0), most.1.max(before.1.saturating_sub(after.1)));
        }
        most
    }

    fn size(&self) -> (u64, u64) {
        self.cache.stats().iter().fold((0, 0), |sum, it| (sum.0 + it.items, sum.1 + it.bytes))
    }
}

#[test]
fn p5_a_dropped_shard_is_hidden_at_once_and_removed_in_small_steps() {
    let shards = Shards::full();
    shards.reset(0);
    assert!(shards.size().0 > IDS * 9 / 10);
    assert_eq!(shards.hits(), [0, IDS / 2]);
    assert!(shards.cache.holding(Item::Object(Id(0)), NOW).is_none());
    assert!(shards.settle().0 < 1500);
    assert_eq!((shards.hits(), shards.size().0), ([0, IDS / 2], IDS / 2));
    (0..IDS).for_each(|id| shards.fill(id));
    assert_eq!(shards.hits(), [IDS / 2; 2]);
}

#[test]
fn p5_a_shard_that_is_dropped_during_a_sweep_keeps_nothing_that_the_sweep_had_passed() {
    for steps in [0, 1, 5, 12] {
        let shards = Shards::full();
        shards.reset(0);
        (0..steps).for_each(|_| shards.cache.maintain());
        shards.reset(1);
        shards.settle();
        assert_eq!((shards.hits(), shards.size().0), ([0, 0], 0), "after {steps} steps");
    }
}

#[test]
fn a_sweep_outlives_the_type_that_it_is_in() {
    for steps in 0..12 {
        let shards = Shards::full();
        shards.reset(0);
        (0..steps * 2).for_each(|_| shards.cache.maintain());
        shards.cache.configure(&Schema::default());
        shards.settle();
        assert_eq!(shards.hits()[0], 0);
    }
}

#[test]
fn a_lower_budget_is_reached_in_small_steps() {
    let shards = Shards::full();
    shards.cache.apportion(&[]);
    assert_eq!(shards.size().0, IDS);
    assert!(shards.settle().1 < 256 << 10);
    assert_eq!(shards.size(), (0, 0));
}
