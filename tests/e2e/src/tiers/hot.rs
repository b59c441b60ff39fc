//! Hot objects, and the cloning of their shards.

use futures_util::future::join_all;

use super::expect_notes;
use crate::harness::Role::{Follower, Leader};
use crate::harness::calls::*;
use crate::harness::{Backend, Client, Shape, Tiers, eventually};

on_every_backend!(
    p2_a_hot_shard_is_cloned_and_every_clone_hears_of_every_write,
    a_hit_is_still_served_if_its_shard_turns_hot_while_no_leader_is_up,
);

async fn read_often(followers: &[Client], id: u64) {
    join_all(followers.iter().map(|each| expect_notes(each, [id; 1000].into_iter(), "a"))).await;
}

async fn p2_a_hot_shard_is_cloned_and_every_clone_hears_of_every_write(backend: Backend) {
    let tiers = Tiers::start(backend, Shape::default()).await;
    let (followers, library) = ([0, 1, 2].map(|n| tiers.follower(n)), tiers.library().await);
    let (user, id) = tiers.unstreamed_pair(1, 0).await;
    followers[0].ok(obj_add(id, "note", named("a"))).await;
    assert!(!followers[1].ok(obj_get(id)).await.hot);

    let (mut round, mut rounds_on_clones) = (0, 0);
    let forwarded = async |n: usize| followers[n].follower_stats().await.forwarded_reads;
    let clones_serve = async || {
        round += 1;
        let before = [forwarded(1).await, forwarded(2).await];
        followers[round as usize % 3].ok(add(user, "likes", id, round)).await;
        for follower in &followers {
            assert_eq!(follower.list(id, "liked_by", 1).await[0].time, round);
        }
        read_often(&followers, id).await;
        rounds_on_clones += usize::from([forwarded(1).await, forwarded(2).await] == before);
        rounds_on_clones == 12
    };
    eventually("reads stay on the clones", clones_serve).await;

    let hits = async || join_all(followers.iter().map(async |f| f.stats().await.hits)).await;
    let is_spread = async || {
        let before = hits().await;
        join_all((0..900).map(async |_| library.obj_get(id).await.unwrap())).await;
        hits().await.iter().zip(before).all(|(after, before)| after - before > 200)
    };
    eventually("the client reads from every clone", is_spread).await;
}

async fn a_hit_is_still_served_if_its_shard_turns_hot_while_no_leader_is_up(backend: Backend) {
    let mut tiers =
        Tiers::start(backend, Shape { leaders: 1, followers: 2, ..Shape::default() }).await;
    let (followers, id) =
        ([0, 1].map(|n| tiers.follower(n)), tiers.ids_of(Follower(0)).next().unwrap());
    followers[0].ok(obj_add(id, "note", named("a"))).await;
    followers[0].ok(obj_get(id)).await;
    tiers.crash(Leader(0));
    let has_tried_its_clone = async || {
        read_often(&followers, id).await;
        followers[1].stats().await.misses > 0
    };
    eventually("the shard is cloned", has_tried_its_clone).await;
}
