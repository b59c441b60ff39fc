//! Exporting snapshot chunks from one cache and importing them into another.

use tao_model::{
    Answer, Atype, Change, Id, ListKey, Mark, ObjectState, Otype, Position, Query, Schema, Shard,
    Sharding, Update,
};

use crate::{Cache, Key, Lookup, Now, SnapshotChunk, SnapshotEntry, Visit};

const NOW: Now = Now(1_000_000);
const START: Mark = Mark { shard: Shard(0), position: Position(0) };

fn cache() -> Cache {
    Cache::new(Sharding::new(1).unwrap(), &Schema::default(), 1 << 20, 0)
}

fn absences(ids: &[u64], age_s: u32) -> SnapshotChunk {
    let entry = |id: &u64| SnapshotEntry {
        query: Query::Object(Id(*id)),
        answer: Answer::Object(None),
        age_s,
    };
    SnapshotChunk { mark: START, entries: ids.iter().map(entry).collect() }
}

fn is_hit(cache: &Cache, id: u64, now: Now) -> bool {
    matches!(cache.read(&Query::Object(Id(id)), now, Visit::First, |_, _| ()), Lookup::Hit { .. })
}

fn keys(cache: &Cache, rank: u8) -> Vec<Key> {
    let (mut scan, _) = cache.scans(&[Shard(0)]).remove(0);
    let all = std::iter::from_fn(|| cache.next_keys(&mut scan, NOW)).flatten();
    all.filter(|key| key.rank == rank).collect()
}

#[test]
fn p5_a_chunk_is_taken_only_with_every_change_since_and_never_from_the_future() {
    let (cache, chunk) = (cache(), absences(&[1, 2], 0));
    let changes = vec![Change::Object {
        id: Id(1),
        otype: Otype(0),
        state: ObjectState::Invalidated,
        commit: None,
    }];
    assert!(!cache.import(
        &SnapshotChunk { mark: Mark { position: Position(1), ..START }, ..absences(&[1], 0) },
        &changes,
        NOW
    ));
    cache.apply(&[Update::complete(START, changes.clone())], NOW);
    assert!(!cache.import(&chunk, &[], NOW) && !is_hit(&cache, 2, NOW));
    assert!(cache.import(&chunk, &changes, NOW));
    assert_eq!([1, 2].map(|id| is_hit(&cache, id, NOW)), [false, true]);
}

#[test]
fn an_entry_keeps_its_age_and_ranks_by_its_use() {
    const HOUR: u32 = 3600;
    let cache = cache();
    cache.import(&absences(&[1, 2], 12 * HOUR), &[], NOW);
    assert!(is_hit(&cache, 2, NOW));
    let [hot, cold] = [Key::HOTTEST, 0].map(|rank| keys(&cache, rank));
    assert!(hot.iter().map(|key| &key.query).eq([&Query::Object(Id(2))]) && cold.len() == 1);
    assert!(hot[0].age_s >= 12 * HOUR && !is_hit(&cache, 2, Now(NOW.0 + 12 * HOUR)));
}

#[test]
fn copying_counts_as_no_use() {
    let schema = Schema::default().evolve("[assocs.likes]").unwrap();
    let cache = Cache::new(Sharding::new(1).unwrap(), &schema, 1 << 20, 0);
    let query = Query::Count(ListKey { id1: Id(1), atype: Atype(0) });
    let entries = vec![SnapshotEntry { query, answer: Answer::Count(3), age_s: 0 }];
    cache.import(&SnapshotChunk { mark: START, entries }, &[], NOW);
    for _ in 0..2 {
        let cold = keys(&cache, 0);
        assert_eq!(cache.export(Shard(0), &mut cold.into_iter(), 1, NOW).entries.len(), 1);
    }
}
