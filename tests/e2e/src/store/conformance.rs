//! The conformance suite of the storage trait. Every store must pass all of it, the simulated one too.

use std::time::Duration;

use tao_model::schema::Type;
use tao_model::*;
use tao_store::*;

use super::{Fixture, LIST, addition, entry};
use crate::harness::eventually;

macro_rules! on_every_store {
    ($($test:ident),* $(,)?) => {$(
        mod $test {
            use crate::harness::Backend;
            use crate::store::Fixture;

            #[tokio::test]
            async fn sqlite() {
                let (fixture, _database) = Fixture::on(Backend::Sqlite).await;
                super::$test(fixture).await;
            }

            #[tokio::test]
            async fn mysql() {
                super::$test(Fixture::on(Backend::MySql).await.0).await;
            }

            #[tokio::test]
            async fn simulated() {
                super::$test(Fixture::simulated()).await;
            }
        }
    )*};
}

on_every_store!(
    a_transaction_stores_all_or_nothing,
    a_shard_has_one_writer_at_a_time,
    a_reading_matches_its_position_while_writes_go_on,
    the_log_is_tailed_in_order_until_it_is_trimmed,
    an_epoch_jumps_ahead_and_records_the_gap,
    intents_come_back_in_order_until_they_are_deleted,
    a_list_is_read_by_every_kind_of_query,
    a_recount_and_a_hole_go_through_the_log,
    the_first_leader_takes_over_without_an_epoch,
    a_scan_brings_each_row_once_at_any_page_size,
    a_schema_is_saved_once_and_a_fence_only_rises,
);

const ROUTE: Route = Route { from: Shard(889), to: Shard(0) };
const ROUTE_STATE: RouteState = RouteState { sent: Sequence(7), received: Sequence(1 << 60) };

fn receipt() -> (ReceiptKey, Receipt) {
    (
        ReceiptKey { anchor: LIST.id1, request_id: uuid::Uuid::max() },
        Receipt { fingerprint: [7; 16], response: vec![0, 1] },
    )
}

async fn a_transaction_stores_all_or_nothing(fixture: Fixture) {
    let keys = (0..700).map(|number| AssocKey { list: LIST, id2: Id(number) });
    let needs = Needs {
        assocs: keys.clone().collect(),
        counts: [LIST].into(),
        receipts: [receipt().0].into(),
        routes: [ROUTE].into(),
        ..Needs::default()
    };
    let written = Rows {
        assocs: keys.map(|key| (key, entry(key.id2.0))).collect(),
        counts: [(LIST, 700)].into(),
        receipts: [receipt()].into(),
        routes: [(ROUTE, ROUTE_STATE)].into(),
        ..Rows::default()
    };
    for (commits, rows, position) in [(false, Rows::default(), 0), (true, written, 700)] {
        let (receipts, routes) = ([receipt()].into(), [(ROUTE, ROUTE_STATE)].into());
        let effects = Effects { commit_id: u64::MAX, receipts, routes, ..Effects::default() };
        let staged = fixture.stage((0..700).map(addition).collect(), effects).await;
        if commits {
            staged.commit().await.unwrap();
        } else {
            drop(staged);
        }
        let mut next = fixture.store.begin(&[fixture.shard].into()).await.unwrap();
        assert_eq!(next.marks(), [fixture.mark(position)]);
        assert_eq!(next.load(&fixture.catalog, &needs).await.unwrap(), rows);
        assert_eq!(next.commit_id_at(fixture.mark(1)).await.unwrap(), commits.then_some(u64::MAX));
    }
}

async fn a_shard_has_one_writer_at_a_time(fixture: Fixture) {
    let first = fixture.stage(vec![addition(0)], Effects::default()).await;
    if fixture.store.max_writers() > 1 {
        // Every other shard stays free, however many are asked for at once.
        let others = fixture.catalog.sharding.shards().filter(|shard| *shard != fixture.shard);
        fixture.store.begin(&others.collect()).await.unwrap();
    }
    let shards = [fixture.shard].into();
    let mut second = fixture.rival.begin(&shards);
    assert!(tokio::time::timeout(Duration::from_millis(100), &mut second).await.is_err());
    first.commit().await.unwrap();
    assert_eq!(second.await.unwrap().marks(), [fixture.mark(1)]);
}

async fn a_reading_matches_its_position_while_writes_go_on(fixture: Fixture) {
    let write = async {
        for number in 0..60 {
            fixture.append(number..number + 1, 0).await;
        }
    };
    let sees_the_end = async || {
        let queries = [
            Query::Head { list: LIST, len: 128 },
            Query::Range { list: LIST, window: Window::first(99) },
        ];
        let readings = fixture.store.read(&fixture.catalog, &queries).await.unwrap();
        let count = readings[0].position.0;
        let assocs: Vec<_> = (0..count).rev().map(entry).collect();
        assert_eq!(readings[0].answer, Answer::Head { assocs: assocs.clone(), count });
        assert_eq!(readings[1].answer, Answer::Page { assocs, more: false });
        count == 60
    };
    tokio::join!(write, eventually("all writes are read", sees_the_end));
}

async fn the_log_is_tailed_in_order_until_it_is_trimmed(fixture: Fixture) {
    fixture.append(0..1100, 10).await;
    fixture.append(1100..1101, 30).await;
    // A leader whose clock is behind must not cause a hole.
    let effects = Effects { now_ms: 10, receipts: [receipt()].into(), ..Effects::default() };
    fixture.stage(vec![addition(1101)], effects).await.commit().await.unwrap();
    // A cache that has seen nothing is spared a long replay.
    assert_eq!(fixture.tail(0).await.body, UpdateBody::Reset { gaps: vec![] });
    let mut changes = vec![addition(0)];
    while changes.len() < 1102 {
        let update = fixture.tail(changes.len() as u64).await;
        assert!(update.head == Position(1102) && !update.changes().is_empty());
        changes.extend_from_slice(update.changes_since(Position(changes.len() as u64)));
    }
    assert!(changes.into_iter().eq((0..1102).map(addition)));

    let receipts = async || {
        let needs = Needs { receipts: [receipt().0].into(), ..Needs::default() };
        let mut transaction = fixture.stage(vec![], Effects::default()).await;
        transaction.load(&fixture.catalog, &needs).await.unwrap().receipts.len()
    };
    while !fixture.store.trim(&[fixture.shard], 20, 10).await.unwrap().is_empty() {}
    assert_eq!(fixture.tail(1099).await.body, UpdateBody::Reset { gaps: vec![] });
    assert_eq!(
        fixture.tail(1100).await,
        Update::complete(fixture.mark(1100), vec![addition(1100), addition(1101)])
    );
    assert_eq!(receipts().await, 1);
    fixture.store.trim(&[fixture.shard], 20, 11).await.unwrap();
    assert_eq!(receipts().await, 0);
}

async fn an_epoch_jumps_ahead_and_records_the_gap(fixture: Fixture) {
    fixture.append(0..2, 0).await;
    fixture.store.start_epoch(50).await.unwrap();
    fixture.append(2..3, 0).await;
    let gaps = vec![Gap { after: Position(2), until: Position(50) }];
    let reset =
        Update { shard: fixture.shard, head: Position(51), body: UpdateBody::Reset { gaps } };
    assert_eq!(fixture.tail(1).await.end(), Position(2));
    assert_eq!([fixture.tail(2).await, fixture.tail(7).await], [reset.clone(), reset.clone()]);
    assert_eq!(fixture.store.heads().await.unwrap()[fixture.shard.index()], reset);
}

async fn intents_come_back_in_order_until_they_are_deleted(fixture: Fixture) {
    let sides = vec![SideWrite { key: AssocKey { list: LIST, id2: Id(1) }, state: None }];
    let intent = |number| Intent { sequence: Sequence(number), sides: sides.clone(), commit: None };
    let intents = (1..=40).rev().map(|number| (ROUTE, intent(number))).collect();
    let effects = Effects { now_ms: 5, intents, ..Effects::default() };
    fixture.stage(vec![addition(0)], effects).await.commit().await.unwrap();

    let store = &fixture.store;
    let page: Vec<_> = (4..).take(INTENT_PAGE).map(intent).collect();
    assert_eq!(store.intents(ROUTE, Sequence(3)).await.unwrap(), page);
    assert_eq!(store.intents(ROUTE.reversed(), Sequence(0)).await.unwrap(), []);
    assert_eq!(store.stalled_routes(5).await.unwrap(), []);
    assert_eq!(store.stalled_routes(6).await.unwrap(), [ROUTE]);
    let delivered: Vec<_> = (1..40).map(|number| (ROUTE, Sequence(number))).collect();
    store.delete_intents(&delivered).await.unwrap();
    assert_eq!(store.intents(ROUTE, Sequence(0)).await.unwrap(), [intent(40)]);
}

async fn a_list_is_read_by_every_kind_of_query(fixture: Fixture) {
    fixture.append(0..9, 0).await;
    let page = |id2s: &[u64], more| Answer::Page {
        assocs: id2s.iter().copied().map(entry).collect(),
        more,
    };
    let range = |window| Query::Range { list: LIST, window };
    let (two, never) = (Window::first(2), TimeSpan::new(Some(1), None));
    for (query, expected) in [
        (Query::Object(LIST.id1), Answer::Object(None)),
        (Query::Count(LIST), Answer::Count(9)),
        (Query::Head { list: LIST, len: 1 }, Answer::Head { assocs: vec![entry(8)], count: 9 }),
        (range(Window { skip: 1, ..two }), page(&[7, 6], true)),
        (range(Window { after: Some(entry(2).cursor()), ..two }), page(&[1, 0], false)),
        (range(Window { span: never, ..two }), page(&[], false)),
        (Query::assocs(LIST, vec![3, 5, 99], TimeSpan::ALL), page(&[5, 3], false)),
        (Query::assocs(LIST, vec![3], never), page(&[], false)),
    ] {
        assert_eq!(fixture.read(query).await.unwrap(), expected);
    }
}

async fn a_recount_and_a_hole_go_through_the_log(fixture: Fixture) {
    let Fixture { store, catalog, shard, .. } = &fixture;
    fixture.append(0..3, 0).await;
    let recount = Change::Recounted { list: LIST, count: 7 };
    let effects = Effects { holes: vec![fixture.mark(5)], ..Effects::default() };
    let mut transaction = fixture.stage(vec![recount.clone()], effects).await;
    assert_eq!(transaction.length(catalog, LIST).await.unwrap(), 3);
    transaction.commit().await.unwrap();
    assert_eq!(
        store.tallies(catalog, &[ListKey { id1: Id(LIST.id1.0 - 1), ..LIST }, LIST]).await.unwrap(),
        [Tally { count: 0, length: 0 }, Tally { count: 7, length: 3 }]
    );
    assert_eq!(store.items(*shard).await.unwrap(), [Item::List(LIST)].into());
    assert_eq!(
        store.logged_since(fixture.mark(3), 0).await.unwrap(),
        [(Position(4), recount.clone())]
    );
    assert_eq!(fixture.tail(3).await.changes(), [recount]);
    let body = UpdateBody::Reset { gaps: vec![] };
    assert_eq!(fixture.tail(4).await, Update { shard: *shard, head: Position(5), body });
}

async fn the_first_leader_takes_over_without_an_epoch(fixture: Fixture) {
    let store = &fixture.store;
    assert_eq!(store.replication_status().await.unwrap(), ReplicationStatus::default());
    store
        .take_over(50)
        .await
        .and(store.take_over(60).await)
        .and(store.write_heartbeat(7).await)
        .unwrap();
    let term = Term { number: 1, forked_ms: 0 };
    let status = ReplicationStatus {
        is_read_only: false,
        is_primary_on_record: true,
        term,
        heartbeat_ms: 7,
    };
    assert_eq!(
        (store.replication_status().await.unwrap(), fixture.tail(0).await.head),
        (status, Position(0))
    );
    store.start_epoch(70).await.unwrap();
    assert_eq!(store.replication_status().await.unwrap().term, Term { number: 70, forked_ms: 7 });
    // The pairs of the first fork may not have been reconciled yet.
    store.write_heartbeat(8).await.and(store.start_epoch(80).await).unwrap();
    assert_eq!(store.replication_status().await.unwrap().term, Term { number: 80, forked_ms: 7 });
}

async fn a_scan_brings_each_row_once_at_any_page_size(fixture: Fixture) {
    let (shard, catalog) = (fixture.shard, &fixture.catalog);
    // On both sides of 2^63, where SQLite's order differs.
    let here = |from: u64| (from..).map(Id).filter(|id| catalog.shard(*id) == shard).take(2);
    let ids: Vec<_> = here(0).chain(here(1 << 63)).collect();
    let otype = catalog.schema.object_type_named("note").unwrap().number;
    let objects = ids.iter().map(|&id| Object {
        id,
        otype,
        version: Version(1),
        created_ms: 0,
        fields: Fields::default(),
    });
    let lists =
        ids.iter().flat_map(|&id1| [0, 1].map(|atype| ListKey { id1, atype: Atype(atype) }));
    let assocs: Vec<_> =
        lists.flat_map(|list| [0, 5, u64::MAX].map(|id2| (list, entry(id2)))).collect();
    let added = assocs.iter().map(|(list, new)| {
        let key = AssocKey { list: *list, id2: new.id2 };
        Change::Assoc(AssocChange {
            key,
            old_time: None,
            new: Some(new.clone()),
            count: 3,
            commit: None,
        })
    });
    let effects = Effects {
        objects: objects.clone().map(|it| (it.id, Some(it))).collect(),
        ..Effects::default()
    };
    fixture.stage(added.collect(), effects).await.commit().await.unwrap();

    let otypes = catalog.schema.object_types().iter().map(|it| Type::Object(it.number));
    let types = otypes.chain(catalog.schema.assoc_types().iter().map(|it| Type::Assoc(it.number)));
    let ways = [vec![Sweep::OBJECTS, Sweep::ASSOCS], types.map(|it| Sweep::of(it, None)).collect()];
    for (limit, sweeps) in
        [1, 2, 5, 100].into_iter().flat_map(|limit| ways.iter().map(move |it| (limit, it)))
    {
        let mut all = Scanned::default();
        for &sweep in sweeps {
            let mut next = Some(Scan { shard, sweep, limit });
            while let Some(scan) = next {
                let page = fixture.store.scan(catalog, scan).await.unwrap();
                next = scan.after(&page);
                all.objects.extend(page.objects);
                all.assocs.extend(page.assocs);
            }
        }
        all.objects.sort_by_key(|object| object.id);
        all.assocs.sort_by_key(|(list, assoc)| (*list, assoc.id2));
        assert_eq!(all, Scanned { objects: objects.clone().collect(), assocs: assocs.clone() });
    }
    let id1 = assocs[0].0.id1;
    let lists = fixture.store.lists_of(catalog, &[id1]).await.unwrap();
    assert_eq!(
        lists.values().sum::<u64>(),
        assocs.iter().filter(|(list, _)| list.id1 == id1).count() as u64
    );
}

async fn a_schema_is_saved_once_and_a_fence_only_rises(
    Fixture { store, catalog, shard, .. }: Fixture,
) {
    let schema =
        catalog.schema.evolve(&format!("[objects.new]\n{}", catalog.schema.source())).unwrap();
    for is_first in [true, false] {
        assert_eq!(store.save_schema(&catalog, &schema).await.unwrap(), is_first);
    }
    let stored = store.catalog(None).await.unwrap().unwrap();
    assert_eq!((stored.schema_version(), stored.schema.numbering()), (2, schema.numbering()));

    for version in [10, 10, 9] {
        store.raise_schema_barrier(&[Atype(0), Atype(1)], version).await.unwrap();
    }
    let needs = Needs::default();
    let rows = store.begin(&[shard].into()).await.unwrap().load(&catalog, &needs).await.unwrap();
    assert_eq!(rows.schema_barriers, [(Atype(0), 10), (Atype(1), 10)].into());
}
