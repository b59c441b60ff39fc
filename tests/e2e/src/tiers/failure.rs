//! Leaders, followers and databases that die, hang and come back.

use std::sync::Arc;
use std::sync::atomic::Ordering::SeqCst;
use std::time::Duration;

use super::{expect_notes, notes, rename};
use crate::harness::Role::{Backup, Follower, Gutter, Leader};
use crate::harness::calls::*;
use crate::harness::{Backend, Hooks, Shape, Tiers, eventually};

on_every_backend!(
    p3_another_leader_stands_in_and_the_first_catches_up_before_it_serves,
    a_leader_that_cannot_reach_a_database_is_stood_in_for,
    p4_without_any_leader_hits_are_served_and_the_rest_fails,
    p2_a_lost_followers_calls_go_to_its_stand_in_and_not_into_its_neighbours_caches,
    p5_a_follower_that_hangs_is_marked_down_and_converges_afterwards,
    p7_a_database_that_is_down_takes_only_its_own_misses_and_writes_with_it,
);

async fn p3_another_leader_stands_in_and_the_first_catches_up_before_it_serves(backend: Backend) {
    let tiers = Tiers::start(backend, Shape { has_backup: true, ..Shape::default() }).await;
    let (client, ids) = (tiers.follower(0), tiers.ids_of(Leader(0)).take(40));
    client.load(40, notes(ids.clone(), "old")).await;
    expect_notes(&client, ids.clone(), "old").await;
    expect_notes(&tiers.client(Backup), ids.clone().take(20), "old").await;

    // It lives on with its cache, but no follower can reach it, and it hears of no write.
    tiers.stall_polls().await;
    tiers.wire(Leader(0)).cut();
    tiers.settle().await;
    rename(&client, ids.clone(), "new").await;
    let backup = tiers.client(Backup);
    // Brings the shards up to date on the way, without caching the objects there.
    let probe =
        |id| Call::AssocCount(AssocCountRequest { options: critical(), ..count(id, "likes") });
    client.batch(ids.clone().take(20).map(probe)).await.unwrap();
    for id in ids.clone().take(20) {
        let is_new = async || backup.fields(id).await == Some(named("new"));
        eventually("the stand-in streams the change", is_new).await;
    }
    backup.batch(ids.clone().skip(20).map(probe)).await.unwrap();

    tiers.wire(Leader(0)).heal();
    tiers.settle().await;
    let before = tiers.client(Leader(0)).stats().await;
    let queries = || tiers.hooks.each_ref().map(|hooks| hooks.queries.load(SeqCst));
    let fills = queries();
    expect_notes(&backup, ids.skip(20), "new").await;
    assert_eq!((tiers.client(Leader(0)).stats().await.items, queries()), (before.items, fills));
}

async fn a_leader_that_cannot_reach_a_database_is_stood_in_for(backend: Backend) {
    let mut tiers = Tiers::start(backend, Shape { followers: 1, ..Shape::default() }).await;
    let own_hooks = Arc::<Hooks>::default();
    tiers.crash(Leader(0));
    tiers.launch_with(Leader(0), &own_hooks).await;
    tiers.settle().await;
    own_hooks.sibling(&tiers.databases[1].url_without_user()).is_down.store(true, SeqCst);
    let (client, id) = (tiers.follower(0), tiers.ids_of(Leader(0)).find(|id| *id > 9).unwrap());
    let is_written = async || client.try_to(obj_add(id, "note", named("a"))).await.is_ok();
    eventually("the other leader takes the write", is_written).await;
    assert_eq!(client.fields(id).await, Some(named("a")));
}

async fn p4_without_any_leader_hits_are_served_and_the_rest_fails(backend: Backend) {
    let mut tiers = Tiers::start(backend, Shape::default()).await;
    let client = tiers.follower(0);
    client.load(30, notes(0..30, "a")).await;
    expect_notes(&client, 0..30, "a").await;
    [Leader(0), Leader(1)].into_iter().for_each(|role| tiers.crash(role));
    tiers.settle().await;
    tokio::time::sleep(Duration::from_millis(60)).await;

    expect_notes(&client, 0..30, "a").await;
    for id in 0..30 {
        assert_eq!(client.refusal(obj_get(id + 30)).await, "UNREACHABLE");
        assert_eq!(client.refusal(obj_delete(id)).await, "UNREACHABLE");
        let bounded = ObjGetRequest { options: within_ms(50), ..obj_get(id) };
        assert_eq!(client.refusal(bounded).await, "TOO_STALE");
    }
    tiers.launch(Leader(1)).await;
    tiers.settle().await;
    rename(&client, 0..30, "b").await;
    expect_notes(&client, 0..30, "b").await;
}

async fn p2_a_lost_followers_calls_go_to_its_stand_in_and_not_into_its_neighbours_caches(
    backend: Backend,
) {
    for stand_in in [Some(Gutter), Some(Backup), None] {
        let (has_gutter, has_backup) = (stand_in.is_some(), stand_in == Some(Backup));
        let shape = Shape { leaders: 1, has_gutter, has_backup, ..Shape::default() };
        let mut tiers = Tiers::start(backend, shape).await;
        let (ids, survivors) =
            (tiers.ids_of(Follower(2)).take(30), [0, 1].map(|n| tiers.follower(n)));
        survivors[0].load(30, notes(ids.clone(), "a")).await;
        tiers.crash(Follower(2));
        expect_notes(&survivors[0], ids.clone(), "a").await;
        tiers.settle().await;
        for name in ["b", "c"] {
            rename(&survivors[1], ids.clone(), name).await;
            expect_notes(&survivors[0], ids.clone(), name).await;
        }
        if let Some(stand_in) = stand_in {
            let has_cached = async || {
                expect_notes(&survivors[0], ids.clone(), "c").await;
                tiers.client(stand_in).stats().await.items == 30
            };
            eventually("the stand-in has given the shards memory", has_cached).await;
        }
        let mut roles = vec![Follower(0), Follower(1)];
        roles.extend(has_gutter.then_some(Gutter).into_iter().chain(has_backup.then_some(Backup)));
        for role in roles {
            let items = tiers.client(role).stats().await.items;
            assert_eq!(items, if Some(role) == stand_in { 30 } else { 0 });
        }

        tiers.launch(Follower(2)).await;
        tiers.settle().await;
        rename(&survivors[1], ids.clone(), "d").await;
        expect_notes(&survivors[0], ids.clone(), "d").await;
        assert_eq!(tiers.follower(2).stats().await.items, 30);
    }
}

async fn p5_a_follower_that_hangs_is_marked_down_and_converges_afterwards(backend: Backend) {
    let mut shape = Shape { leaders: 1, followers: 2, has_gutter: true, ..Shape::default() };
    shape.options.membership.peer_timeout = Duration::from_secs(2);
    let tiers = Tiers::start(backend, shape).await;
    let (client, ids) = (tiers.follower(0), tiers.ids_of(Follower(1)).take(20));
    let session = tiers.library().await.session();
    client.load(20, notes(ids.clone(), "a")).await;
    expect_notes(&client, ids.clone(), "a").await;

    tiers.wire(Follower(1)).freeze();
    let first = ids.clone().next().unwrap();
    let edit = session.obj_update(first, tao_client::Patch::new().set("name", "b"));
    let (edited, ()) = tokio::join!(edit, rename(&client, ids.clone().skip(1), "b"));
    assert_eq!(session.obj_get(first).await.unwrap().unwrap().version, edited.unwrap());
    expect_notes(&client, ids.clone().skip(1), "b").await;
    tiers.settle().await;

    tiers.wire(Follower(1)).heal();
    tiers.settle().await;
    for id in ids {
        let is_new = async || tiers.follower(1).fields(id).await == Some(named("b"));
        eventually("the follower converges", is_new).await;
    }
}

async fn p7_a_database_that_is_down_takes_only_its_own_misses_and_writes_with_it(backend: Backend) {
    let tiers = Tiers::start(backend, Shape::default()).await;
    let client = tiers.follower(0);
    // The catalog's database, too, matters only to its own shards.
    for (down, up) in [(0, 1), (1, 0)] {
        let some = |database, from| Tiers::ids_in(database).skip(20 * down + from).take(5);
        client.load(20, notes(some(down, 0).chain(some(down, 5)).chain(some(up, 0)), "a")).await;
        expect_notes(&client, some(down, 0), "a").await;
        tiers.hooks[down].is_down.store(true, SeqCst);
        let is_up = async |wanted| {
            let reports = [0, 1].map(|n| tiers.client(Leader(n)));
            let reports = tokio::join!(reports[0].report(), reports[1].report());
            [reports.0, reports.1].iter().all(|report| report.databases[down].up == wanted)
        };
        eventually("it is marked down", async || is_up(false).await).await;

        expect_notes(&client, some(down, 0), "a").await;
        // Even with their follower lost too, since the leaders have them.
        tiers.wire(Follower(1)).cut();
        for id in some(down, 0) {
            // Until the follower has heard that neither leader is better off, it tries the other.
            eventually("the leader serves it", async || client.try_to(obj_get(id)).await.is_ok())
                .await;
        }
        tiers.wire(Follower(1)).heal();
        tiers.settle().await;
        for id in some(down, 5) {
            assert_eq!(client.refusal(obj_get(id)).await, "UNREACHABLE");
            assert_eq!(client.refusal(obj_delete(id)).await, "UNREACHABLE");
        }
        rename(&client, some(up, 0), "b").await;
        expect_notes(&client, some(up, 0), "b").await;
        let (fresh, stale) = (some(up, 0).next().unwrap(), some(down, 0).next().unwrap());
        let bounded = |id| ObjGetRequest { options: within_ms(1), ..obj_get(id) };
        client.ok(bounded(fresh)).await;
        assert_eq!(client.refusal(bounded(stale)).await, "TOO_STALE");

        tiers.hooks[down].is_down.store(false, SeqCst);
        eventually("it is up again", async || is_up(true).await).await;
        expect_notes(&client, some(down, 5), "a").await;
    }
}
