//! Changing the schema of a running cluster.

use std::sync::atomic::Ordering::SeqCst;

use tao_model::Value;

use crate::harness::calls::*;
use crate::harness::{Backend, Cluster, NO_CACHE, ROOMY, SCHEMA, Shape, Tiers, eventually};

on_every_backend!(
    a_new_type_and_a_new_column_are_usable_everywhere_when_apply_returns,
    an_unsafe_change_is_refused_with_its_reason_and_changes_nothing,
    p6_a_leader_that_has_not_heard_of_a_new_inverse_cannot_write_one_side,
    p6_a_write_just_before_the_barrier_gets_its_inverse,
    p5_a_leader_that_has_not_heard_of_a_new_column_does_not_read_its_rows,
    a_leader_that_starts_with_its_old_file_does_not_undo_an_apply,
    any_apply_frees_a_type_that_an_interrupted_one_left_fenced,
);

fn with_column() -> String {
    SCHEMA.replace("open =", "stars = { type = 'int', default = 3 }\nopen =")
}

fn with_inverse() -> String {
    SCHEMA.replace("limit = 7", "limit = 7\ninverse = 'viewed_by'")
}

fn stars(count: i64) -> FieldMap {
    field("stars", Value::Int(count))
}

async fn a_new_type_and_a_new_column_are_usable_everywhere_when_apply_returns(backend: Backend) {
    let tiers = Tiers::start(backend, Shape::default()).await;
    let ids = [0, 1].map(|database| Tiers::ids_in(database).next().unwrap());
    tiers.follower(0).load(2, ids.map(|id| obj_add(id, "place", named("cached")))).await;
    tiers.follower(1).fields(ids[0]).await;

    let source = format!("[assocs.follows]\ninverse = 'followed_by'\n{}", with_column());
    let applied = tiers.follower(0).apply_schema(&source).await.unwrap();
    assert_eq!(
        applied.changes,
        ["+ objects.place.fields.stars: int", "+ assocs.followed_by", "+ assocs.follows"]
    );
    for (index, id) in ids.into_iter().enumerate() {
        let client = tiers.follower(index + 1);
        assert_eq!(client.fields(id).await.unwrap()["stars"], stars(3)["stars"]);
        client.ok(obj_update(id, stars(5))).await;
        assert_eq!(tiers.databases[index].sql("SELECT stars FROM `order`").await, [5]);
        client.ok(add(id, "follows", ids[1 - index], 0)).await;
        assert_eq!(client.count(ids[1 - index], "followed_by").await, 1);
    }
    let listing = tiers.follower(2).schema().await;
    let follows = listing.assoc_types.last().unwrap();
    assert_eq!(
        (listing.version, &listing.source, follows.inverse.as_str()),
        (applied.version, &source, "followed_by")
    );
    let again = tiers.follower(1).apply_schema(&source).await.unwrap();
    assert_eq!((again.version, again.changes.len()), (applied.version, 0));
}

async fn an_unsafe_change_is_refused_with_its_reason_and_changes_nothing(backend: Backend) {
    let cluster = Cluster::start(backend, ROOMY).await;
    let client = cluster.client();
    client.ok(add(1, "viewed", 2, 0)).await;
    cluster
        .database
        .sql("CREATE TABLE people (id INTEGER); ALTER TABLE `order` ADD stars REAL")
        .await;
    for (source, reason) in [
        (
            SCHEMA.replace("open = \"bool\"", "open = 'int'"),
            "field open cannot change from bool to int",
        ),
        (SCHEMA.replace("\"order\"", "'places'"), "its table cannot change"),
        (SCHEMA.replace("limit = 7", "limit = 7\nkeep = 1"), "give --allow-data-loss"),
        (
            SCHEMA.replace("limit = 7", "limit = 7\nexpires_after = '1h'"),
            "from 1 to 2 has the time 0",
        ),
        (SCHEMA.replace("[objects.note]", ""), "objects.note is missing"),
        (
            format!("[objects.person]\ntable = 'people'\nfields = {{}}\n{SCHEMA}"),
            "already has a table people",
        ),
        ("[objects".into(), "line 1"),
        (with_column(), "already has a column stars"),
    ] {
        let error = client.apply_schema(&source).await.unwrap_err();
        assert!(error.reason == "SCHEMA_REFUSED" && error.message.contains(reason), "{error:?}");
    }
    assert_eq!(
        (client.schema().await.version, cluster.database.rows_in("tao_fences").await),
        (1, 0)
    );

    client.ok(delete(1, "viewed", 2)).await;
    client.apply_schema(&with_inverse()).await.unwrap();
    client.ok(add(1, "viewed", 2, 0)).await;
    assert_eq!(client.count(2, "viewed_by").await, 1);
}

async fn p6_a_leader_that_has_not_heard_of_a_new_inverse_cannot_write_one_side(backend: Backend) {
    let mut cluster = Cluster::start(backend, ROOMY).await;
    let other = cluster.another_leader().await;
    let (outdated, current) = (cluster.client(), cluster.add_follower_of(other.address).await);
    cluster.hooks.hide_catalog.store(true, SeqCst);
    current.apply_schema(&with_inverse()).await.unwrap();
    outdated.ok(add(1, "likes", 2, 0)).await;
    assert_eq!(outdated.refusal(add(1, "viewed", 2, 0)).await, "UNREACHABLE");
    assert_eq!(outdated.refusal(change_type(1, "likes", 2, "viewed")).await, "UNREACHABLE");

    cluster.hooks.hide_catalog.store(false, SeqCst);
    eventually("it has heard", async || outdated.try_to(add(1, "viewed", 2, 0)).await.is_ok())
        .await;
    assert_eq!(
        current.ok(AssocCountRequest { options: critical(), ..count(2, "viewed_by") }).await.count,
        1
    );
}

async fn p6_a_write_just_before_the_barrier_gets_its_inverse(backend: Backend) {
    let cluster = Cluster::start(backend, ROOMY).await;
    let (client, source) = (cluster.client(), with_inverse());
    cluster.hooks.schema_barriers.close();
    let slip_in = async {
        cluster.hooks.schema_barriers.reached().await;
        client.ok(add(1, "viewed", 2, 0)).await;
        cluster.hooks.schema_barriers.open();
    };
    assert!(tokio::join!(client.apply_schema(&source), slip_in).0.unwrap().needs_backfill);
    eventually("the inverse is filled", async || client.count(2, "viewed_by").await == 1).await;
}

async fn p5_a_leader_that_has_not_heard_of_a_new_column_does_not_read_its_rows(backend: Backend) {
    let mut cluster = Cluster::start(backend, NO_CACHE).await;
    let other = cluster.another_leader().await;
    let (outdated, current) = (cluster.client(), cluster.add_follower_of(other.address).await);
    cluster.hooks.hide_catalog.store(true, SeqCst);
    current.apply_schema(&with_column()).await.unwrap();
    current.ok(obj_add(1, "place", stars(5))).await;
    assert_eq!(
        outdated.refusal(ObjGetRequest { options: critical(), ..obj_get(1) }).await,
        "UNREACHABLE"
    );
    assert_eq!(outdated.refusal(obj_update(1, named("a"))).await, "UNREACHABLE");

    cluster.hooks.hide_catalog.store(false, SeqCst);
    eventually("it has heard", async || outdated.try_to(obj_update(1, named("a"))).await.is_ok())
        .await;
    assert_eq!(outdated.fields(1).await.unwrap()["stars"], stars(5)["stars"]);
}

async fn any_apply_frees_a_type_that_an_interrupted_one_left_fenced(backend: Backend) {
    let cluster = Cluster::start(backend, ROOMY).await;
    let client = cluster.client();
    cluster
        .database
        .sql("INSERT INTO tao_fences SELECT number, 2 FROM tao_types WHERE name = 'viewed'")
        .await;
    assert_eq!(client.refusal(add(1, "viewed", 2, 0)).await, "UNREACHABLE");
    client.apply_schema(SCHEMA).await.unwrap();
    client.ok(add(1, "viewed", 2, 0)).await;
}

async fn a_leader_that_starts_with_its_old_file_does_not_undo_an_apply(backend: Backend) {
    let mut cluster = Cluster::start(backend, ROOMY).await;
    for source in [SCHEMA.replace("300ms", "100ms"), with_column()] {
        cluster.client().apply_schema(&source).await.unwrap();
        assert_eq!(cluster.go_cold().await.schema().await.source, source);
    }
}
