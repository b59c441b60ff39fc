//! Where calls, data and changes go while nothing is broken.

use std::sync::atomic::Ordering::SeqCst;

use futures_util::future::join_all;

use super::{expect_notes, notes, rename};
use crate::harness::Role::{Backup, Follower, Gutter, Leader};
use crate::harness::calls::*;
use crate::harness::{Backend, Shape, Tiers, eventually};

on_every_backend!(
    p2_any_follower_takes_any_call_and_only_the_owners_cache_it,
    a_follower_receives_changes_only_for_its_own_shards,
    a_thousand_readers_on_several_followers_share_one_fill,
    p2_running_servers_adopt_a_new_file_without_a_stale_read,
    followers_with_different_maps_make_no_loop,
);

async fn p2_any_follower_takes_any_call_and_only_the_owners_cache_it(backend: Backend) {
    let tiers = Tiers::start(backend, Shape::default()).await;
    tiers.follower(0).load(300, notes(0..300, "0")).await;
    for round in 0..3 {
        rename(&tiers.follower(round), 0..300, &round.to_string()).await;
        for reader in 0..3 {
            expect_notes(&tiers.follower(reader), 0..300, &round.to_string()).await;
        }
    }
    for role in [Follower(0), Follower(1), Follower(2), Leader(0), Leader(1)] {
        let owned = tiers.ids_of(role).take_while(|id| *id < 300).count() as u64;
        assert_eq!(tiers.client(role).stats().await.items, owned);
        if let Follower(_) = role {
            let forwarded = tiers.client(role).follower_stats().await.forwarded_reads;
            assert_eq!(forwarded, 3 * (300 - owned), "one hop for each read of another's shard");
        }
    }
    let rows = join_all(tiers.databases.iter().map(|db| db.rows_in("tao_objects"))).await;
    assert_eq!(rows, [4, 296]);

    let (user, post) = tiers.unstreamed_pair(1, 2).await;
    assert_eq!(tiers.follower(2).count(post, "liked_by").await, 0);
    tiers.follower(0).ok(add(user, "likes", post, 0)).await;
    assert_eq!(tiers.follower(2).count(post, "liked_by").await, 1);
}

async fn a_follower_receives_changes_only_for_its_own_shards(backend: Backend) {
    let tiers = Tiers::start(backend, Shape { has_backup: true, ..Shape::default() }).await;
    let streamed = async |index| tiers.follower(index).follower_stats().await.streamed_changes;
    let counts = [50, 20, 1];
    for (index, count) in counts.into_iter().enumerate() {
        let ids = tiers.ids_of(Follower(index)).take(count);
        tiers.client(Backup).load(50, notes(ids, "a")).await;
        eventually("the changes arrive", async || streamed(index).await >= count as u64).await;
    }
    assert_eq!(join_all((0..3).map(streamed)).await, counts.map(|count| count as u64));
}

async fn a_thousand_readers_on_several_followers_share_one_fill(backend: Backend) {
    let tiers = Tiers::start(backend, Shape { has_backup: true, ..Shape::default() }).await;
    tiers.follower(0).load(9, (0..9).map(|id2| add(700, "viewed", id2, 0))).await;
    let readers = [Follower(0), Follower(1), Follower(2), Backup].map(|role| tiers.client(role));
    let hooks = &tiers.hooks[1];
    hooks.reads.close();
    let read = readers.iter().map(|c| c.batch(vec![Call::AssocCount(count(700, "viewed")); 250]));
    let release = async {
        let misses = async || {
            let stats = join_all(readers.iter().map(|reader| reader.stats())).await;
            stats.iter().map(|stats| stats.misses).sum::<u64>() == 1000
        };
        eventually("every reader has missed", misses).await;
        hooks.reads.open();
    };
    let replies = tokio::join!(join_all(read), release).0.into_iter().flat_map(Result::unwrap);
    assert!(replies.eq(vec![Reply::AssocCount(AssocCountResponse { count: 9 }); 1000]));
    assert_eq!(hooks.queries.load(SeqCst), 1);
}

/// A gutter becomes a member, and a leader is added.
async fn p2_running_servers_adopt_a_new_file_without_a_stale_read(backend: Backend) {
    let shape = Shape { leaders: 1, followers: 2, has_gutter: true, ..Shape::default() };
    let mut tiers = Tiers::start(backend, shape).await;
    let all = [Follower(0), Follower(1), Gutter].map(|role| tiers.client(role));
    let (old, library) = (&all[..2], tiers.library().await);
    old[0].load(40, notes(0..40, "")).await;
    tiers.recast(Gutter, Follower(2));
    tiers.add(Leader(1)).await;
    tiers.apply(&tiers.file()).await;

    let mut round = 0;
    let is_adopted = async || {
        round += 1;
        rename(&all[round % 3], 0..40, &round.to_string()).await;
        for reader in &all {
            expect_notes(reader, 0..40, &round.to_string()).await;
        }
        let reports = join_all(all.iter().map(|follower| follower.report())).await;
        reports.iter().all(|report| report.layout_version == 2)
    };
    tokio::join!(tiers.launch(Leader(1)), eventually("the followers have switched", is_adopted));
    tiers.settle().await;
    rename(&old[0], 0..40, "last").await;
    expect_notes(&tiers.follower(2), 0..40, "last").await;
    assert_eq!(tiers.client(Leader(0)).report().await.layout_version, 2);

    let moved = tiers.ids_of(Follower(2)).next().unwrap();
    let hops = async || {
        let stats = join_all(old.iter().map(|follower| follower.follower_stats())).await;
        stats[0].forwarded_reads + stats[1].forwarded_reads
    };
    let goes_straight = async || {
        let before = hops().await;
        library.obj_get(moved).await.unwrap();
        hops().await == before
    };
    eventually("the client knows the new owner", goes_straight).await;
}

/// Each of two followers owns nothing by its own map, and takes the other for the owner.
async fn followers_with_different_maps_make_no_loop(backend: Backend) {
    let mut tiers = Tiers::plan(backend, Shape { followers: 2, ..Shape::default() }).await;
    let file = |tiers: &Tiers, n: usize| {
        let [leader, me, other] =
            [Leader(n), Follower(n), Follower(1 - n)].map(|role| tiers.name(role));
        format!(
            "[regions.east]\nleaders = ['{leader}']\n{}\
             [tiers.web]\nregion = 'east'\nfollowers = ['{other}']\ngutter = ['{me}']",
            tiers.database_sections()
        )
    };
    for n in 0..2 {
        tiers.apply(&file(&tiers, n)).await;
        tiers.launch(Leader(n)).await;
        tiers.launch(Follower(n)).await;
        tiers.hooks[0].hide_catalog.store(true, SeqCst);
        // So that the second follower does not learn the first file here.
        tiers.wire(Leader(0)).cut();
    }
    tiers.wire(Leader(0)).heal();
    tiers.settle().await;

    for n in 0..2 {
        let (follower, ids) = (tiers.follower(n), n as u64 * 50..n as u64 * 50 + 50);
        follower.load(50, notes(ids.clone(), "a")).await;
        expect_notes(&follower, ids, "a").await;
        let report = follower.report().await;
        assert_eq!(report.layout_version, n as u64 + 1);
        assert_eq!(report.follower.unwrap().forwarded_reads, 50);
    }
}
