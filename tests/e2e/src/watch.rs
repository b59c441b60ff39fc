//! `Watch`: every change once and in order, or else an error.

use std::collections::BTreeMap;
use std::sync::atomic::Ordering::SeqCst;
use std::time::Duration;

use tao_model::{Checkpoint, Position, Value};

use crate::harness::Role::{Follower, Leader};
use crate::harness::calls::*;
use crate::harness::{Backend, Cluster, ROOMY, SCHEMA, Shape, Tiers, eventually};

on_every_backend!(
    each_kind_of_change_is_told_with_its_new_state,
    filters_narrow_by_type_and_by_id,
    no_change_is_lost_or_repeated_across_crashes_and_followers,
    old_and_large_changes_come_from_the_log,
    trimmed_history_is_an_error_but_a_quiet_shard_needs_none,
    an_epoch_is_passed_unless_the_watcher_saw_what_was_lost,
    a_bad_request_is_refused_and_a_checkpoint_from_the_future_harms_nobody,
);

fn brief(change: &Change) -> (ChangeKind, u64, &str, u64, i64, u64) {
    (change.kind(), change.id, &change.r#type, change.id2, change.time, change.count)
}

async fn each_kind_of_change_is_told_with_its_new_state(backend: Backend) {
    let cluster = Cluster::start(backend, ROOMY).await;
    let client = cluster.client();
    client.ok(add(1, "rated", 9, 0)).await;
    let mut watch = client.watch_from("").await;
    let added =
        client.ok(ObjAddRequest { created: Some(77), ..obj_add(1, "user", named("a")) }).await;
    client.ok(obj_update(1, sized(100_000))).await;
    client.ok(obj_delete(1)).await;
    for time in [5, 5, -6] {
        client.ok(add(1, "rated", 2, time)).await;
    }
    client.ok(delete(1, "rated", 2)).await;

    let changes = watch.take(6).await;
    let expected = [
        (ChangeKind::ObjectWritten, 1, "user", 0, 77, 0),
        (ChangeKind::ObjectInvalidated, 1, "user", 0, 0, 0),
        (ChangeKind::ObjectDeleted, 1, "user", 0, 0, 0),
        (ChangeKind::AssocAdded, 1, "rated", 2, 5, 2),
        (ChangeKind::AssocReplaced, 1, "rated", 2, -6, 2),
        (ChangeKind::AssocDeleted, 1, "rated", 2, -6, 1),
    ];
    assert_eq!(changes.iter().map(brief).collect::<Vec<_>>(), expected);
    assert_eq!((changes[0].position, &changes[0].token), (added.version, &added.token));
    let karma = field("karma", Value::Int(0));
    assert_eq!(changes[0].fields, named("a").into_iter().chain(karma.clone()).collect());
    assert_eq!((&changes[3].fields, changes[5].fields.len()), (&karma, 0));
}

async fn filters_narrow_by_type_and_by_id(backend: Backend) {
    let cluster = Cluster::start(backend, ROOMY).await;
    let client = cluster.client();
    let checkpoint = client.watch_from("").await.checkpoint;
    client.load(2, [obj_add(1, "note", named("a")), obj_add(2, "user", named("a"))]).await;
    client.load(2, [add(1, "likes", 2, 0), add(3, "likes", 2, 0)]).await;
    let names = |names: &[&str]| names.iter().map(|name| (*name).to_owned()).collect();
    for (otypes, atypes, ids, expected) in [
        (&["user"][..], &[][..], vec![], vec![(2, "user")]),
        (&["note"], &["likes"], vec![], vec![(1, "likes"), (1, "note"), (3, "likes")]),
        (&[], &[], vec![2], vec![(2, "liked_by"), (2, "liked_by"), (2, "user")]),
        (&[], &["likes"], vec![2, 3], vec![(3, "likes")]),
    ] {
        let request = WatchRequest {
            otypes: names(otypes),
            atypes: names(atypes),
            ids,
            checkpoint: checkpoint.clone(),
        };
        let changes = client.watch(request).await.unwrap().take(expected.len()).await;
        let mut found: Vec<_> =
            changes.iter().map(|change| (change.id, change.r#type.as_str())).collect();
        found.sort_unstable();
        assert_eq!(found, expected);
    }
}

async fn no_change_is_lost_or_repeated_across_crashes_and_followers(backend: Backend) {
    let mut tiers = Tiers::start(backend, Shape::default()).await;
    let (mut watch, mut changes) = (tiers.follower(0).watch_from("").await, Vec::new());
    for round in 0..3 {
        let likes = (0..300).map(|n| add(n % 40 * 25, "likes", round * 1000 + n, 0));
        tiers.follower(2).load(100, likes).await;
        changes.extend(watch.take(1).await);
        if round == 0 {
            tiers.crash(Leader(0));
            tiers.launch(Leader(0)).await;
        } else if round == 1 {
            tiers.crash(Follower(0));
            tiers.launch(Follower(0)).await;
            watch = tiers.follower(1).watch_from(&watch.checkpoint).await;
        }
        tiers.settle().await;
    }
    changes.extend(watch.take(1800 - changes.len()).await);
    let mut positions = BTreeMap::new();
    for change in &changes {
        let last = positions.insert(change.shard, change.position).unwrap_or(0);
        assert_eq!(change.position, last + 1, "{change:?}");
    }
    assert_eq!(changes.len(), 1800);
}

async fn old_and_large_changes_come_from_the_log(backend: Backend) {
    let mut cluster = Cluster::start(backend, ROOMY).await;
    let client = cluster.client();
    let checkpoint = client.watch_from("").await.checkpoint;
    // More than a new cache would replay, and more than fits in a message.
    for time in 0..15 {
        client
            .load(
                10,
                (0..10).map(|id2| AssocAddRequest {
                    fields: sized(60_000),
                    ..add(1, "viewed", id2, time)
                }),
            )
            .await;
    }
    let changes = cluster.go_cold().await.watch_from(&checkpoint).await.take(150).await;
    assert!(changes.iter().map(|change| change.position).eq(1..=150));
    assert!(changes.iter().all(|change| change.fields == sized(60_000)));
}

async fn trimmed_history_is_an_error_but_a_quiet_shard_needs_none(backend: Backend) {
    let mut cluster = Cluster::start(backend, ROOMY).await;
    let early = cluster.client().watch_from("").await.checkpoint;
    cluster.client().ok(obj_add(1, "note", named("a"))).await;
    let late = cluster.client().watch_from("").await.checkpoint;
    (cluster.options.log_retention, cluster.options.trim_interval) =
        (Duration::ZERO, Duration::from_millis(200));
    let client = cluster.go_cold().await;
    eventually("the log is trimmed", async || cluster.database.rows_in("tao_log").await == 0).await;

    let error = client.watch_from(&early).await.failure().await;
    assert!(error.reason == "HISTORY_LOST" && error.message.contains("trimmed"), "{error:?}");
    let mut watch = client.watch_from(&late).await;
    client.ok(obj_delete(1)).await;
    assert_eq!(watch.take(1).await[0].kind(), ChangeKind::ObjectDeleted);
}

async fn an_epoch_is_passed_unless_the_watcher_saw_what_was_lost(backend: Backend) {
    let mut cluster = Cluster::start(backend, ROOMY).await;
    let client = cluster.client();
    let before = client.watch_from("").await.checkpoint;
    client.ok(obj_add(1, "note", named("kept"))).await;
    client.ok(add(1, "viewed", 2, 0)).await;
    let after = client.watch_from("").await.checkpoint;
    cluster.crash_leader();
    let restore = "DELETE FROM tao_assocs; DELETE FROM tao_counts; DELETE FROM tao_log WHERE position = 2; \
                   UPDATE tao_shards SET position = 1 WHERE position = 2";
    cluster.database.sql(restore).await;
    cluster.options.restored = true;
    cluster.restart_leader(SCHEMA).await;
    let client = cluster.add_follower().await;
    client.ok(obj_delete(1)).await;

    let error = client.watch_from(&after).await.failure().await;
    assert!(error.reason == "HISTORY_LOST" && error.message.contains("lost writes"), "{error:?}");
    let kinds: Vec<_> =
        client.watch_from(&before).await.take(2).await.iter().map(Change::kind).collect();
    assert_eq!(kinds, [ChangeKind::ObjectWritten, ChangeKind::ObjectDeleted]);
}

async fn a_bad_request_is_refused_and_a_checkpoint_from_the_future_harms_nobody(backend: Backend) {
    let cluster = Cluster::start(backend, ROOMY).await;
    let client = cluster.client();
    let good = client.watch_from("").await.checkpoint;
    let mut forged = Checkpoint::decode(&good).unwrap();
    let foreign = Checkpoint { cluster: uuid().parse().unwrap(), ..forged.clone() }.encode();
    let from =
        |checkpoint: &str| WatchRequest { checkpoint: checkpoint.into(), ..Default::default() };
    for (request, reason) in [
        (from(&good[..good.len() - 4]), "MALFORMED"),
        (from(&foreign), "HISTORY_LOST"),
        (WatchRequest { ids: (0..=10_000).collect(), ..from("") }, "OVER_LIMIT"),
        (WatchRequest { atypes: vec!["note".into()], ..from("") }, "UNKNOWN_TYPE"),
    ] {
        assert_eq!(client.watch(request).await.err().unwrap().reason, reason);
    }
    forged.positions.fill(Position(u64::MAX));
    assert_eq!(client.watch_from(&forged.encode()).await.failure().await.reason, "HISTORY_LOST");
    assert_eq!(client.ok(obj_add(1, "note", named("a"))).await.version, 1);
}

#[tokio::test]
async fn p8_watches_are_capped_and_one_that_is_cut_off_does_not_stay_silent() {
    let cluster = Cluster::start(Backend::Sqlite, ROOMY).await;
    let (client, request) = (cluster.client(), WatchRequest { ids: vec![1], ..Default::default() });
    let mut watches = vec![client.watch(request.clone()).await.unwrap()];
    let request = WatchRequest { checkpoint: watches[0].checkpoint.clone(), ..request };
    while watches.len() < 256 {
        watches.push(client.watch(request.clone()).await.unwrap());
    }
    assert_eq!(client.watch(request.clone()).await.err().unwrap().reason, "OVERLOADED");
    watches.truncate(1);
    eventually("there is room again", async || client.watch(request.clone()).await.is_ok()).await;

    cluster.hooks.is_down.store(true, SeqCst);
    let error = watches[0].failure().await;
    assert!(error.reason == "UNREACHABLE" && error.message.contains("injected"), "{error:?}");
}
