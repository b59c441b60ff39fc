//! Commits and unique values as watches, exports, queries, schema changes and the audit see them.

use futures_util::TryStreamExt;
use tao_client::{NewAssoc, Query, Reason, SchemaChange, Step, Types, Watch};

use super::*;
use crate::harness::calls::uuid;
use crate::harness::outcome_of;

on_every_backend!(
    changes_name_their_commit_and_claims_stay_hidden,
    a_type_without_data_gets_a_unique_field_at_once,
    a_leader_with_an_older_schema_does_not_store_a_part_without_its_new_column,
    the_audit_finds_and_repairs_claims_that_differ_from_their_objects,
);

async fn changes_name_their_commit_and_claims_stay_hidden(backend: Backend) {
    let (tiers, client) = start(backend).await;
    let (mut watch, id, mut changes) =
        (client.watch(Watch::new(Types::all())).await.unwrap(), uuid(), Vec::new());
    let commit = transfer(NEAR, FAR)
        .write(NewAssoc::new(NEAR, "follows", FAR))
        .write(user(2).set("handle", "mink"));
    client.commit(commit.request_id(&id)).await.unwrap();
    client.obj_add(user(3).set("handle", "otter")).await.unwrap();
    while changes.len() < 6 {
        changes.extend(watch.try_next().await.unwrap().unwrap().changes);
    }
    let mut seen: Vec<_> = changes
        .iter()
        .map(|it| (it.id, it.type_name.as_str(), it.commit.as_ref() == Some(&id)))
        .collect();
    seen.sort_unstable();
    let expected = [
        (1, "follows", true),
        (1, "user", true),
        (2, "user", true),
        (3, "user", false),
        (FAR, "followed_by", true),
        (FAR, "user", true),
    ];
    assert_eq!(seen, expected);
    assert_eq!(tiers.follower(0).export().await.assocs.len(), 1);

    let query = Query::new()
        .step("users", Step::lookup("user", "handle", ["otter", "nobody", "mink", "otter"]))
        .step("counts", Step::count("follows").ids_from("users"));
    let page = client.query(query).await.unwrap();
    assert_eq!(
        (&page["users"].ids[..], page["users"].objects.len(), page["counts"].counts.len()),
        (&[3, 2][..], 2, 2)
    );
    let schema = client.schema().await.unwrap();
    let wrote = schema.assoc_types.iter().find(|it| it.name == "author").unwrap();
    assert_eq!(
        (wrote.from.as_deref(), wrote.to.as_deref(), schema.assoc_types.len()),
        (Some("post"), Some("user"), 5)
    );
}

async fn a_type_without_data_gets_a_unique_field_at_once(backend: Backend) {
    let (_tiers, client) = start(backend).await;
    let apply = async |source: &str| client.apply_schema(SchemaChange::new(source)).await;

    let tags = format!("{SCHEMA}[objects.tag.fields]\nkey = 'bytes'\n");
    apply(&tags).await.unwrap();
    apply(&tags.replace("'bytes'", "{ type = 'bytes', unique = true }")).await.unwrap();
    let tag = async || {
        client
            .obj_add(NewObject::new("tag").set("key", vec![0, 255]))
            .await
            .map_err(|it| it.reason)
            .err()
    };
    assert_eq!((tag().await, tag().await), (None, Some(Reason::NotUnique)));
}

async fn a_leader_with_an_older_schema_does_not_store_a_part_without_its_new_column(
    backend: Backend,
) {
    use tao_model::{Fields, Id, Object, Otype, Shard, Value, Version};
    use tao_store::{CatalogStore, Effects, GraphStore, StoreError};
    let database = crate::harness::Database::new(backend);
    let store = database
        .open(Some("[objects.place]\ntable = 'places'\nfields = { name = 'string' }"))
        .await
        .unwrap();
    let catalog = store.catalog(None).await.unwrap().unwrap();
    let fields = Fields::encode([("stars".into(), Value::Int(5))].into());
    let object = Object { id: Id(1), otype: Otype(0), version: Version(1), created_ms: 0, fields };
    let effects = Effects { objects: [(object.id, Some(object))].into(), ..Effects::default() };
    let saved = store.begin(&[Shard(1)].into()).await.unwrap().apply(&catalog, &effects).await;
    assert!(matches!(saved, Err(StoreError::Outdated)), "{saved:?}");
}

async fn the_audit_finds_and_repairs_claims_that_differ_from_their_objects(backend: Backend) {
    let (tiers, client) = start(backend).await;
    let audit = async |flag: &str| {
        outcome_of(&["tao", "audit", "--grace=300ms", "--db", &tiers.databases[0].url, flag]).await
    };
    let sql = async |sql: &str| {
        futures_util::future::join_all(tiers.databases.iter().map(|it| it.sql(sql))).await
    };
    client.obj_update(NEAR, Patch::new().set("handle", "mink")).await.unwrap();
    client.obj_update(FAR, Patch::new().set("handle", "otter")).await.unwrap();
    sql("UPDATE tao_assocs SET time = 5 WHERE time = 1").await;
    let (is_clean, report) = audit("--since=1h").await;
    assert!(
        !is_clean && report.contains("object 1: a lookup by its \"handle\" does not find it"),
        "{report}"
    );
    assert!(report.contains("object 5: it holds a unique value that it no longer has"), "{report}");
    audit("--repair").await;
    eventually("the audit is clean", async || audit("--since=1h").await.0).await;
    assert_eq!(
        client.critical().obj_lookup("user", "handle", "mink").await.unwrap().unwrap().id,
        NEAR
    );

    sql("DELETE FROM tao_assocs WHERE time = 700").await;
    client.obj_add(user(2).set("handle", "otter")).await.unwrap();
    let (is_clean, report) = audit("--repair").await;
    assert!(
        !is_clean && report.contains("object 700: object 2 has the same \"handle\""),
        "{report}"
    );
}
