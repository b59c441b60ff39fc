//! The SQL stores' combined statements, held equal to their plain ones.

use std::collections::BTreeMap;

use rand::rngs::StdRng;
use rand::seq::IndexedRandom;
use rand::{RngExt, SeedableRng};
use tao_model::*;
use tao_store::*;

use super::Fixture;
use crate::harness::Backend;

on_every_backend!(
    a_skimmed_answer_equals_the_one_from_a_transaction,
    a_page_with_large_fields_is_found_heavy_without_being_read,
    typed_values_come_back_exactly,
    trimming_takes_only_the_expired_start_of_each_log,
);

const LENS: [u64; 8] = [0, 1, 3, 128, 129, 256, 300, 1100];

/// Ids on both sides of 2^63, where SQLite's numbers wrap around.
fn id(number: u64) -> Id {
    Id((1 << 63) - 4 + number)
}

impl Fixture {
    /// Commits changes to any shards.
    async fn commit(&self, changes: Vec<Change>, objects: Vec<Object>, now_ms: i64) {
        let changes = changes.into_iter().chain(objects.iter().cloned().map(Change::written));
        let changes: Vec<_> = changes.map(|it| (self.catalog.shard(it.item().id()), it)).collect();
        let shards = changes.iter().map(|(shard, _)| *shard).collect();
        let mut transaction = self.store.begin(&shards).await.unwrap();
        let mut positions: BTreeMap<_, _> =
            transaction.marks().iter().map(|it| (it.shard, it.position)).collect();
        let log = changes.into_iter().map(|(shard, change)| {
            positions.insert(shard, positions[&shard].plus(1));
            (Mark { shard, position: positions[&shard] }, change)
        });
        let objects = objects.into_iter().map(|object| (object.id, Some(object))).collect();
        let effects = Effects { log: log.collect(), objects, now_ms, ..Effects::default() };
        transaction.apply(&self.catalog, &effects).await.unwrap();
        transaction.commit().await.unwrap();
    }

    fn object(&self, id: Id, otype: &str, fields: FieldMap) -> Object {
        let otype = self.catalog.schema.object_type_named(otype).unwrap().number;
        Object {
            id,
            otype,
            version: Version(id.0 % 99 + 1),
            created_ms: -5,
            fields: Fields::encode(fields),
        }
    }
}

fn additions(list: ListKey, len: u64) -> impl Iterator<Item = Change> {
    (0..len).map(move |n| {
        let fields = Fields::encode([("n".into(), Value::Int(n as i64))].into());
        let new = Some(Assoc { id2: id(n), time: n as i64 % 7 - 3, fields });
        Change::Assoc(AssocChange {
            key: AssocKey { list, id2: id(n) },
            old_time: None,
            new,
            count: n + 1,
            commit: None,
        })
    })
}

fn any_query(rng: &mut StdRng) -> Query {
    let list = ListKey { id1: id(rng.random_range(0..8)), atype: Atype(rng.random_range(0..2)) };
    let mut time = || rng.random_bool(0.3).then(|| rng.random_range(-4..5));
    let (span, after) =
        (TimeSpan::new(time(), time()), time().map(|time| Cursor { time, id2: id(5) }));
    let mut size = || *[1, 1, 2, 100, 128, 129, 256, 257, 1024, 1025, 6000].choose(rng).unwrap();
    let (limit, skip) = (size(), (size() - 1).into());
    match rng.random_range(0..6) {
        0 => Query::Object(list.id1),
        1 => Query::Count(list),
        2 => Query::Head { list, len: limit },
        3 => Query::assocs(list, (0..u64::from(limit).min(300)).map(|n| id(3 * n).0), span),
        4 => Query::Range { list, window: Window::first(limit) },
        _ => Query::Range {
            list,
            window: Window { after, span, skip, limit, oldest_first: rng.random() },
        },
    }
}

async fn a_skimmed_answer_equals_the_one_from_a_transaction(backend: Backend) {
    let ((fixture, _database), rng) = (Fixture::on(backend).await, &mut StdRng::seed_from_u64(1));
    let Fixture { store, catalog, .. } = &fixture;
    let lists = (0..8).zip(LENS).flat_map(|(n, len)| {
        let list = |atype| ListKey { id1: id(n), atype: Atype(atype) };
        additions(list(0), len).chain(additions(list(1), n % 3))
    });
    let objects = [
        (0, "note", 0),
        (1, "note", 9),
        (2, "note", 20_000),
        (5, "place", 9),
        (6, "place", 20_000),
    ];
    let objects = objects.map(|(n, otype, bytes)| {
        fixture.object(id(n), otype, [("photo".into(), Value::Bytes(vec![b'\''; bytes]))].into())
    });
    fixture.commit(lists.collect(), objects.into(), 0).await;

    let (mut answered, mut heavy) = (0, 0);
    for size in [1; 150].into_iter().chain([2, 5, 5, 30, 300]) {
        let queries: Vec<_> = (0..size).map(|_| any_query(rng)).collect();
        let skimmed = store.skim(catalog, &queries).await.unwrap();
        assert_eq!(skimmed.len(), size);
        for (query, skimmed) in queries.into_iter().zip(skimmed) {
            let Skimmed::Answered(reading) = skimmed else {
                heavy += 1;
                continue;
            };
            assert_eq!(
                [reading],
                *store.read(catalog, std::slice::from_ref(&query)).await.unwrap(),
                "{query:?}"
            );
            answered += 1;
        }
    }
    assert!(answered > 370 && heavy > 10, "{answered} answered, {heavy} heavy");
}

async fn a_page_with_large_fields_is_found_heavy_without_being_read(backend: Backend) {
    let (fixture, _database) = Fixture::on(backend).await;
    let list = ListKey { id1: Id(1), atype: Atype(0) };
    let fields = Fields::encode([("n".into(), Value::Bytes(vec![1; 60_000]))].into());
    let changes = (0..100).map(|n| {
        let new = Some(Assoc { id2: Id(n), time: 0, fields: fields.clone() });
        Change::Assoc(AssocChange {
            key: AssocKey { list, id2: Id(n) },
            old_time: None,
            new,
            count: n + 1,
            commit: None,
        })
    });
    fixture.commit(changes.collect(), Vec::new(), 0).await;
    for (limit, is_heavy) in [(10, false), (1000, true)] {
        let query = [Query::Range { list, window: Window::first(limit) }];
        let skimmed = fixture.store.skim(&fixture.catalog, &query).await.unwrap();
        assert_eq!(matches!(skimmed[0], Skimmed::Heavy { .. }), is_heavy);
    }
}

async fn typed_values_come_back_exactly(backend: Backend) {
    let ((fixture, _database), rng) = (Fixture::on(backend).await, &mut StdRng::seed_from_u64(2));
    let extremes = [f64::MAX, f64::MIN, 5e-324, -2.225_073_858_507_201e-308, 0.1 + 0.2, 1e15, 1e-5];
    let floats = std::iter::repeat_with(|| f64::from_bits(rng.random())).filter(|x| x.is_finite());
    let places = extremes.into_iter().chain(floats).zip(0..200).map(|(x, n)| {
        let text = char::from_u32(n * n * 3).into_iter().chain("'\\?\0; --".chars()).collect();
        let fields = [
            ("select", Value::Float(x)),
            ("name", Value::String(text)),
            ("karma", Value::Int(x.to_bits().cast_signed())),
            ("open", Value::Bool(n % 2 == 0)),
            ("photo", Value::Bytes(x.to_le_bytes()[..n as usize % 9].into())),
        ];
        fixture.object(id(n.into()), "place", fields.map(|(name, it)| (name.to_owned(), it)).into())
    });
    let places: Vec<_> = places.collect();
    fixture.commit(Vec::new(), places.clone(), 0).await;
    let queries: Vec<_> = places.iter().map(|place| Query::Object(place.id)).collect();
    for (skimmed, place) in
        fixture.store.skim(&fixture.catalog, &queries).await.unwrap().into_iter().zip(places)
    {
        let Skimmed::Answered(Reading { answer: Answer::Object(Some(found)), .. }) = skimmed else {
            panic!("{skimmed:?}")
        };
        assert_eq!(found.fields.decode().unwrap(), place.fields.decode().unwrap());
    }
}

async fn trimming_takes_only_the_expired_start_of_each_log(backend: Backend) {
    let (fixture, database) = Fixture::on(backend).await;
    let list = |id1| ListKey { id1: Id(id1), atype: Atype(0) };
    // Shard 3's clock went back, so its last records are old, but follow newer ones.
    for (now_ms, lens) in [(10, [300, 5, 0, 2]), (30, [4, 0, 3, 1]), (10, [0, 0, 0, 6])] {
        let changes = (0..).zip(lens).flat_map(|(id1, len)| additions(list(id1), len));
        fixture.commit(changes.collect(), Vec::new(), now_ms).await;
    }
    assert_eq!(fixture.store.shards_to_trim(20, 0).await.unwrap(), [0, 1, 3].map(Shard));
    let shards = Vec::from_iter((0..TRIM_SHARDS as u16).map(Shard));
    assert_eq!(fixture.store.trim(&shards, 20, 0).await.unwrap(), [Shard(0)]);
    assert_eq!(fixture.store.trim(&[Shard(0)], 20, 0).await.unwrap(), []);
    let left = database.sql("SELECT COUNT(*) FROM tao_log GROUP BY shard ORDER BY shard").await;
    assert_eq!(left, [4, 3, 7]);
}
