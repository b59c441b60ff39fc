//! Caps and expiry.

use futures_util::StreamExt;
use tao_client::{ChangeKind, Commit, Types, UpdateAssoc, Watch};

use super::*;
use crate::harness::Role::Leader;

on_every_backend!(
    a_cap_evicts_both_sides_before_the_write_returns,
    p6_a_cap_holds_under_concurrent_adds_whose_inverses_are_in_both_databases,
    expiry_deletes_what_is_due_and_watchers_see_it,
    timers_outlive_their_leader,
);

async fn a_cap_evicts_both_sides_before_the_write_returns(backend: Backend) {
    let (tiers, client) = start(backend, 1).await;
    // Timers find what is due by reading, so with reads held only a write's own transaction can evict.
    tiers.hooks[1].reads.close();
    let rows = async || {
        tiers.databases[1].sql("SELECT time FROM tao_assocs WHERE atype < 100 ORDER BY time").await
    };
    for time in [10, 20, 30, 40, 5] {
        client.assoc_add(edge(FAR, "alerts", FAR + time as u64).time(time)).await.unwrap();
    }
    assert_eq!(rows().await, [20, 20, 30, 30, 40, 40]);
    let two = [50, 60].map(|time| edge(FAR + time as u64, "alerted", FAR).time(time));
    client.commit(two.into_iter().fold(Commit::new(), Commit::write)).await.unwrap();
    assert_eq!(rows().await, [40, 40, 50, 50, 60, 60]);
    load(&client, (100..300).map(|time| edge(FAR, "history", time as u64).time(time))).await;
    assert_eq!(rows().await[6..], [297, 298, 299]);
    tiers.hooks[1].reads.open();

    assert_eq!(client.assoc_count(FAR + 40, "alerted").await.unwrap(), 1);
    client.assoc_add(edge(FAR, "alerts", FAR + 70).time(70)).await.unwrap();
    assert_eq!(client.assoc_count(FAR + 40, "alerted").await.unwrap(), 0);
    audit(&tiers).await;
}

async fn p6_a_cap_holds_under_concurrent_adds_whose_inverses_are_in_both_databases(
    backend: Backend,
) {
    let (tiers, client) = start(backend, 2).await;
    for id in [NEAR, FAR] {
        load(&client, (0..100).map(|id2| edge(id, "alerts", id2).time(id2 as i64))).await;
        eventually("the newest three are left", async || {
            list(&client, id, "alerts").await == [99, 98, 97]
        })
        .await;
    }
    eventually("no inverse or timer is left over", async || {
        rows_in(&tiers, "tao_assocs").await == 12
    })
    .await;
    audit(&tiers).await;
}

async fn expiry_deletes_what_is_due_and_watchers_see_it(backend: Backend) {
    let (tiers, client) = start(backend, 1).await;
    let changes = client
        .watch(Watch::new(Types::all()).after(&client.checkpoint().await.unwrap()))
        .await
        .unwrap();
    let soon = now_ms() - HOUR_MS + 1500;
    load(
        &client,
        [edge(NEAR, "saw", 2), edge(FAR, "seen_by", 3).time(soon), edge(FAR, "rated", 8)],
    )
    .await;
    load(&client, (100..300).map(|id2| edge(NEAR, "saw", id2).time(soon - HOUR_MS))).await;
    load(
        &client,
        [(FAR, soon), (FAR + 1, now_ms())]
            .map(|(id, at)| NewObject::new("story").id(id).created_ms(at)),
    )
    .await;
    // A later time puts expiry off, and an earlier one brings it forward.
    load(&client, [edge(5, "saw", 6).time(now_ms() - HOUR_MS + 20_000), edge(5, "saw", 7)]).await;
    load(
        &client,
        [(6, now_ms()), (7, soon)].map(|(id2, time)| UpdateAssoc::new(5, "saw", id2).time(time)),
    )
    .await;

    eventually("the story is gone", async || client.obj_get(FAR).await.unwrap().is_none()).await;
    assert!(now_ms() >= soon + HOUR_MS);
    wait_for_jobs(&client).await;
    for (id1, atype, left) in [
        (NEAR, "saw", vec![2]),
        (3, "saw", vec![]),
        (5, "saw", vec![6]),
        (FAR, "rated", vec![]),
        (150, "seen_by", vec![]),
    ] {
        eventually(atype, async || list(&client, id1, atype).await == left).await;
    }
    assert!(client.obj_get(FAR + 1).await.unwrap().is_some());
    let changes = changes.flat_map(|it| futures_util::stream::iter(it.unwrap().changes));
    let deleted = changes
        .inspect(|it| assert!(!it.type_name.starts_with('(')))
        .filter(|it| std::future::ready(it.kind == ChangeKind::AssocDeleted));
    assert_eq!(
        tokio::time::timeout(LONG_TIMEOUT, deleted.take(2 * 202).count()).await.unwrap(),
        404
    );
    assert_eq!(tiers.follower(0).export().await.assocs.len(), 2);
    audit(&tiers).await;
}

async fn timers_outlive_their_leader(backend: Backend) {
    let (mut tiers, client) = start(backend, 1).await;
    load(&client, [NEAR, FAR].map(|id| edge(id, "saw", 9).time(now_ms() - HOUR_MS + 2000))).await;
    tiers.crash(Leader(0));
    tiers.launch(Leader(0)).await;
    eventually("nothing is left", async || rows_in(&tiers, "tao_assocs").await == 0).await;
}

#[tokio::test]
async fn mysql_rows_that_a_constraint_protects_hold_up_no_other_expiry() {
    let (tiers, client) = start(Backend::MySql, 1).await;
    let pinned = || (0..40).map(beside_near);
    load(
        &client,
        pinned().map(|id| NewObject::new("post").id(id).created_ms(now_ms() - 3 * HOUR_MS)),
    )
    .await;
    let pin = "CREATE TABLE pins SELECT shard, id FROM posts; \
               ALTER TABLE pins ADD FOREIGN KEY (shard, id) REFERENCES posts (shard, id)";
    tiers.databases[0].sql(pin).await;
    let free = beside_near(40);
    client
        .obj_add(NewObject::new("post").id(free).created_ms(now_ms() - 2 * HOUR_MS))
        .await
        .unwrap();
    apply(&client, &SCHEMA.replace("[objects.post]", "[objects.post]\nexpires_after = '1h'")).await;
    eventually("the free post is gone", async || client.obj_get(free).await.unwrap().is_none())
        .await;
    assert_eq!(tiers.databases[0].rows_in("posts").await, 40);
    tiers.databases[0].sql("DROP TABLE pins").await;
    eventually("the others are gone", async || tiers.databases[0].rows_in("posts").await == 0)
        .await;
}
