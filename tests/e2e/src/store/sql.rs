//! What only the SQL stores have: setting up, migrations, typed tables and rows that cannot be read.

use std::sync::Arc;

use tao_model::*;
use tao_store::*;

use super::{Fixture, LIST};
use crate::harness::{Backend, Database, SCHEMA};

on_every_backend!(
    the_catalog_survives_reopening_and_keeps_type_numbers,
    servers_that_start_together_agree_on_one_cluster,
    an_interrupted_setup_is_finished_and_a_foreign_table_is_left_alone,
    a_database_of_format_1_opens_whole,
    an_object_moves_between_tables_with_its_type,
    a_database_of_format_3_opens_whole_with_its_typed_rows,
    unreadable_rows_are_faults_and_never_absences,
    the_items_of_a_large_shard_are_listed_across_pages,
);

async fn the_catalog_survives_reopening_and_keeps_type_numbers(backend: Backend) {
    let (Fixture { store, catalog: first, .. }, database) = Fixture::on(backend).await;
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
    let (_, database) = Fixture::on(backend).await;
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

async fn a_database_of_format_1_opens_whole(backend: Backend) {
    let (mut fixture, database) = Fixture::on(backend).await;
    fixture.append(0..3, 0).await;
    for table in [
        "layouts",
        "membership",
        "routes",
        "intents",
        "primary",
        "fences",
        "widths",
        "applied",
        "moves",
    ] {
        database.sql(&format!("DROP TABLE tao_{table}")).await;
    }
    database.sql("DELETE FROM tao_migrations WHERE version > 1").await;
    let seen = SqlStore::peek(&database.url.parse().unwrap()).await.unwrap();
    assert_eq!(seen.unwrap().cluster, fixture.catalog.cluster);

    fixture.store = Arc::new(database.open(None).await.unwrap());
    assert!(fixture.store.catalog(Some(fixture.catalog.version)).await.unwrap().is_none());
    assert_eq!(fixture.read(Query::Count(LIST)).await.unwrap(), Answer::Count(3));
    assert_eq!(fixture.store.stalled_routes(i64::MAX).await.unwrap(), []);
    assert_eq!(database.rows_in("tao_fences").await, 0);
}

async fn an_object_moves_between_tables_with_its_type(backend: Backend) {
    let (fixture, database) = Fixture::on(backend).await;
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
            commit: None,
        });
        let changes = deletion.into_iter().chain([Change::written(new.clone())]).collect();
        let effects = Effects { objects: [(id, Some(new.clone()))].into(), ..Effects::default() };
        fixture.stage(changes, effects).await.commit().await.unwrap();
        assert_eq!(fixture.read(Query::Object(id)).await.unwrap(), Answer::Object(Some(new)));
        assert_eq!(database.rows_in("order").await, typed_rows);
    }
}

async fn unreadable_rows_are_faults_and_never_absences(backend: Backend) {
    let (fixture, database) = Fixture::on(backend).await;
    fixture.append(0..1, 0).await;
    for fields in ["X'02'", "X'01ff'"] {
        database.sql(&format!("UPDATE tao_assocs SET fields = {fields}")).await;
        for query in [
            Query::Head { list: LIST, len: 1 },
            Query::Range { list: LIST, window: Window::first(1) },
        ] {
            assert!(matches!(fixture.read(query).await, Err(StoreError::Fault(_))));
        }
    }
    database.sql("UPDATE tao_log SET record = X'02'").await;
    assert_eq!(fixture.tail(0).await.body, UpdateBody::Reset { gaps: vec![] });
}

async fn the_items_of_a_large_shard_are_listed_across_pages(backend: Backend) {
    let (fixture, database) = Fixture::on(backend).await;
    let digits: Vec<_> = (0..10).map(|digit| format!("SELECT {digit} AS n")).collect();
    let tables =
        ["a", "b", "c", "d", "e"].map(|name| format!("({}) {name}", digits.join(" UNION ")));
    let rows = format!(
        "SELECT 0, a.n + 10 * b.n + 100 * c.n + 1000 * d.n, e.n, 1 FROM {}",
        tables.join(", ")
    );
    database.sql(&format!("INSERT INTO tao_counts {rows}")).await;
    database.sql("INSERT INTO tao_counts VALUES (0, 9999, 10, 1), (0, 10000, 0, 1)").await;
    assert_eq!(fixture.store.items(Shard(0)).await.unwrap().len(), 100_002);
}

async fn a_database_of_format_3_opens_whole_with_its_typed_rows(backend: Backend) {
    let (mut fixture, database) = Fixture::on(backend).await;
    let otype = fixture.catalog.schema.object_type_named("place").unwrap().number;
    let fields = Fields::encode([("open".into(), Value::Bool(true))].into());
    let place = Object { id: LIST.id1, otype, version: Version(1), created_ms: 0, fields };
    let effects =
        Effects { objects: [(place.id, Some(place.clone()))].into(), ..Effects::default() };
    fixture.stage(vec![Change::written(place.clone())], effects).await.commit().await.unwrap();
    database
        .sql(
            "DROP TABLE tao_fences; DROP TABLE tao_widths; DROP TABLE tao_moves; DROP TABLE tao_applied; \
          DELETE FROM tao_migrations WHERE version > 3",
        )
        .await;
    fixture.store = Arc::new(database.open(Some(SCHEMA)).await.unwrap());
    assert_eq!(fixture.read(Query::Object(place.id)).await.unwrap(), Answer::Object(Some(place)));
}
