//! Hot objects, and the cloning of their shards.

use futures_util::future::join_all;

use super::{expect_notes, rename};
use crate::harness::Role::Follower;
use crate::harness::calls::*;
use crate::harness::{Backend, Shape, Tiers, eventually};

on_every_backend!(p2_a_hot_shard_is_cloned_and_every_clone_sees_every_write);

async fn p2_a_hot_shard_is_cloned_and_every_clone_sees_every_write(backend: Backend) {
    let tiers = Tiers::start(backend, Shape::default()).await;
    let (followers, library) = ([0, 1, 2].map(|n| tiers.follower(n)), tiers.library().await);
    let id = tiers.ids_of(Follower(0)).next().unwrap();
    followers[0].ok(obj_add(id, "note", named("0"))).await;
    assert!(!followers[1].ok(obj_get(id)).await.hot);

    let (mut round, mut rounds_on_clones) = (0, 0);
    let forwarded = async |n: usize| followers[n].follower_stats().await.forwarded_reads;
    let clones_serve = async || {
        round += 1;
        let (name, before) = (round.to_string(), [forwarded(1).await, forwarded(2).await]);
        rename(&followers[round % 3], [id].into_iter(), &name).await;
        join_all(followers.iter().map(|f| expect_notes(f, [id; 1000].into_iter(), &name))).await;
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
