//! The conformance suite of the storage trait. Every back end must pass all of it.

use std::time::Duration;

use tao_model::*;
use tao_store::*;

use crate::harness::{Backend, Database, SCHEMA, eventually};

on_every_backend!(
    the_catalog_survives_reopening_and_keeps_type_numbers,
    servers_that_start_together_agree_on_one_cluster,
    an_interrupted_setup_is_finished_and_a_foreign_table_is_left_alone,
    a_transaction_stores_all_or_nothing,
    a_shard_has_one_writer_at_a_time,
    a_reading_matches_its_position_while_writes_go_on,
    the_log_is_tailed_in_order_until_it_is_trimmed,
    an_epoch_jumps_ahead_and_records_the_gap,
    intents_come_back_in_order_until_they_are_deleted,
    a_database_of_format_1_opens_whole,
    an_object_moves_between_tables_with_its_type,
    unreadable_rows_are_faults_and_never_absences,
);

const LIST: ListKey = ListKey { id1: Id(u64::MAX), atype: Atype(1) };
const ROUTE: Route = Route { from: Shard(889), to: Shard(0) };
const ROUTE_STATE: RouteState = RouteState { sent: Sequence(7), received: Sequence(1 << 60) };

struct Fixture {
    store: SqlStore,
    catalog: Catalog,
    shard: Shard,
    database: Database,
}

impl Fixture {
    async fn new(backend: Backend) -> Self {
        let database = Database::new(backend);
        let store = database.open(Some(SCHEMA)).await.unwrap();
        let catalog = store.catalog(None).await.unwrap().unwrap();
        Self { store, shard: catalog.shard(LIST.id1), catalog, database }
    }

    fn mark(&self, position: u64) -> Mark {
        Mark { shard: self.shard, position: Position(position) }
    }

    /// Applies changes to the shard of [`LIST`], and leaves the commit to the caller.
    async fn stage(&self, changes: Vec<Change>, mut effects: Effects) -> Box<dyn Transaction> {
        let mut transaction = self.store.begin(&[self.shard].into()).await.unwrap();
        let next = transaction.marks()[0].position.0 + 1;
        effects.log = (next..).map(|position| self.mark(position)).zip(changes).collect();
        transaction.apply(&self.catalog, &effects).await.unwrap();
        transaction
    }

    /// Adds entries whose id2 is their number, at the wall-clock time `now_ms`.
    async fn append(&self, numbers: std::ops::Range<u64>, now_ms: i64) {
        let effects = Effects { now_ms, ..Effects::default() };
        self.stage(numbers.map(addition).collect(), effects).await.commit().await.unwrap();
    }

    async fn read(&self, query: Query) -> tao_store::Result<Answer> {
        Ok(self.store.read(&self.catalog, &[query]).await?.remove(0).answer)
    }

    async fn tail(&self, after: u64) -> Update {
        self.store.tail(&[self.mark(after)]).await.unwrap().remove(0)
    }
}

fn entry(number: u64) -> Assoc {
    Assoc { id2: Id(number), time: 0, fields: Fields::default() }
}

fn addition(number: u64) -> Change {
    let key = AssocKey { list: LIST, id2: Id(number) };
    Change::Assoc(AssocChange { key, old_time: None, new: Some(entry(number)), count: number + 1 })
}

fn receipt() -> (ReceiptKey, Receipt) {
    (
        ReceiptKey { anchor: LIST.id1, request_id: uuid::Uuid::max() },
        Receipt { fingerprint: [7; 16], response: vec![0, 1] },
    )
}

async fn the_catalog_survives_reopening_and_keeps_type_numbers(backend: Backend) {
    let Fixture { store, catalog: first, database, .. } = Fixture::new(backend).await;
    database.open(None).await.unwrap();
    database.open(Some(SCHEMA)).await.unwrap();
    assert!(matches!(database.open(Some("")).await, Err(StoreError::Schema(_))));
    assert!(store.catalog(Some(first.version)).await.unwrap().is_none());

    // Names that a default collation would take for ones that exist.
    database.open(Some(&format!("[assocs.Likes]\n[assocs.\"líkes\"]\n{SCHEMA}"))).await.unwrap();
    let second = store.catalog(Some(first.version)).await.unwrap().unwrap();
    let expected = [first.schema.numbering().assocs, vec!["Likes".into(), "líkes".into()]].concat();
    assert_eq!((second.cluster, second.schema.numbering().assocs), (first.cluster, expected));
}

async fn servers_that_start_together_agree_on_one_cluster(backend: Backend) {
    let database = Database::new(backend);
    let start =
        async |_| database.open(Some(SCHEMA)).await.unwrap().catalog(None).await.unwrap().unwrap();
    let catalogs = futures_util::future::join_all((0..4).map(start)).await;
    assert!(
        catalogs
            .iter()
            .all(|catalog| (catalog.cluster, catalog.version) == (catalogs[0].cluster, 1))
    );
}

async fn an_interrupted_setup_is_finished_and_a_foreign_table_is_left_alone(backend: Backend) {
    let database = Fixture::new(backend).await.database;
    // What a crash just after the last CREATE TABLE leaves on MySQL.
    for table in ["migrations", "cluster", "schemas", "types", "shards"] {
        database.sql(&format!("DELETE FROM tao_{table}")).await;
    }
    assert_eq!(database.open(Some(SCHEMA)).await.unwrap().heads().await.unwrap().len(), 1024);

    database.sql("CREATE TABLE people (id INTEGER)").await;
    let claim = format!("[objects.person]\ntable = 'people'\nfields = {{}}\n{SCHEMA}");
    assert!(
        matches!(database.open(Some(&claim)).await, Err(StoreError::Refused(why)) if why.contains("people"))
    );
}

async fn a_transaction_stores_all_or_nothing(backend: Backend) {
    let fixture = Fixture::new(backend).await;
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

async fn a_shard_has_one_writer_at_a_time(backend: Backend) {
    let fixture = Fixture::new(backend).await;
    let rival = fixture.database.open(None).await.unwrap();
    let first = fixture.stage(vec![addition(0)], Effects::default()).await;
    let shards = [fixture.shard].into();
    let mut second = rival.begin(&shards);
    assert!(tokio::time::timeout(Duration::from_millis(100), &mut second).await.is_err());
    if backend == Backend::MySql {
        // Every other shard stays free, however many are asked for at once.
        let others = fixture.catalog.sharding.shards().filter(|shard| *shard != fixture.shard);
        fixture.store.begin(&others.collect()).await.unwrap();
    }
    first.commit().await.unwrap();
    assert_eq!(second.await.unwrap().marks(), [fixture.mark(1)]);
}

async fn a_reading_matches_its_position_while_writes_go_on(backend: Backend) {
    let fixture = Fixture::new(backend).await;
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

async fn the_log_is_tailed_in_order_until_it_is_trimmed(backend: Backend) {
    let fixture = Fixture::new(backend).await;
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

    while fixture.store.trim(fixture.shard, 20, 10).await.unwrap() {}
    assert_eq!(fixture.tail(1099).await.body, UpdateBody::Reset { gaps: vec![] });
    assert_eq!(
        fixture.tail(1100).await,
        Update::complete(fixture.mark(1100), vec![addition(1100), addition(1101)])
    );
    assert_eq!(fixture.database.rows_in("tao_receipts").await, 1);
    fixture.store.trim(fixture.shard, 20, 11).await.unwrap();
    assert_eq!(fixture.database.rows_in("tao_receipts").await, 0);
}

async fn an_epoch_jumps_ahead_and_records_the_gap(backend: Backend) {
    let fixture = Fixture::new(backend).await;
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

async fn intents_come_back_in_order_until_they_are_deleted(backend: Backend) {
    let fixture = Fixture::new(backend).await;
    let steps = vec![Step { key: AssocKey { list: LIST, id2: Id(1) }, state: None }];
    let intent = |number| Intent { sequence: Sequence(number), steps: steps.clone() };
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

async fn a_database_of_format_1_opens_whole(backend: Backend) {
    let mut fixture = Fixture::new(backend).await;
    fixture.append(0..3, 0).await;
    for table in ["layouts", "membership", "routes", "intents", "primary"] {
        fixture.database.sql(&format!("DROP TABLE tao_{table}")).await;
    }
    fixture.database.sql("DELETE FROM tao_migrations WHERE version > 1").await;
    let seen = SqlStore::peek(&fixture.database.url.parse().unwrap()).await.unwrap();
    assert_eq!(seen.unwrap().cluster, fixture.catalog.cluster);

    fixture.store = fixture.database.open(None).await.unwrap();
    assert!(fixture.store.catalog(Some(fixture.catalog.version)).await.unwrap().is_none());
    assert_eq!(fixture.read(Query::Count(LIST)).await.unwrap(), Answer::Count(3));
    assert_eq!(fixture.store.stalled_routes(i64::MAX).await.unwrap(), []);
}

async fn an_object_moves_between_tables_with_its_type(backend: Backend) {
    let fixture = Fixture::new(backend).await;
    let (id, mut old) = (LIST.id1, None::<Object>);
    for (name, typed_rows) in [("place", 1), ("place", 1), ("note", 0), ("place", 1)] {
        let otype = fixture.catalog.schema.object_type_named(name).unwrap().number;
        let field = if old.is_some() {
            ("karma".into(), Value::Int(-1))
        } else {
            ("open".into(), Value::Bool(true))
        };
        let new = Object {
            id,
            otype,
            version: Version(1),
            created_ms: i64::MIN,
            fields: Fields::encode([field].into()),
        };
        let deletion = old.replace(new.clone()).map(|old| Change::Object {
            id,
            otype: old.otype,
            state: ObjectState::Deleted,
        });
        let changes = deletion.into_iter().chain([Change::written(new.clone())]).collect();
        let effects = Effects { objects: [(id, Some(new.clone()))].into(), ..Effects::default() };
        fixture.stage(changes, effects).await.commit().await.unwrap();
        assert_eq!(fixture.read(Query::Object(id)).await.unwrap(), Answer::Object(Some(new)));
        assert_eq!(fixture.database.rows_in("order").await, typed_rows);
    }
}

async fn unreadable_rows_are_faults_and_never_absences(backend: Backend) {
    let fixture = Fixture::new(backend).await;
    fixture.append(0..1, 0).await;
    for fields in ["X'02'", "X'01ff'"] {
        fixture.database.sql(&format!("UPDATE tao_assocs SET fields = {fields}")).await;
        for query in [
            Query::Head { list: LIST, len: 1 },
            Query::Range { list: LIST, window: Window::first(1) },
        ] {
            assert!(matches!(fixture.read(query).await, Err(StoreError::Fault(_))));
        }
    }
    fixture.database.sql("UPDATE tao_log SET record = X'02'").await;
    assert_eq!(fixture.tail(0).await.body, UpdateBody::Reset { gaps: vec![] });
}
