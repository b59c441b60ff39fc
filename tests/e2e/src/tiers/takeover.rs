//! A follower that a new file adds to a running tier.

use std::sync::Arc;
use std::time::Duration;

use futures_util::future::join_all;
use tokio::time::sleep;

use super::{expect_notes, notes, rename};
use crate::harness::Role::{Follower, Gutter, Leader};
use crate::harness::calls::*;
use crate::harness::{Backend, LONG_TIMEOUT, Shape, Stream, Tiers, eventually};

const IDS: std::ops::Range<u64> = 0..60;

/// Two warm followers, which have heard of a file that adds a third.
async fn expecting_a_third() -> Tiers {
    let mut shape =
        Shape { leaders: 1, followers: 2, has_gutter: true, has_backup: true, ..Shape::default() };
    (shape.options.warm.warm_rate, shape.options.warm.warm_timeout) = (1 << 30, LONG_TIMEOUT);
    let mut tiers = Tiers::start(Backend::Sqlite, shape).await;
    tiers.follower(0).load(60, notes(IDS, "old")).await;
    expect_notes(&tiers.follower(0), IDS, "old").await;
    tiers.add(Follower(2)).await;
    tiers.apply(&tiers.file()).await;
    eventually("they look for it", async || tiers.wire(Follower(2)).attempts() > 0).await;
    tiers
}

async fn versions(tiers: &Tiers) -> Vec<u64> {
    join_all((0..2).map(async |index| tiers.follower(index).report().await.layout_version)).await
}

#[tokio::test]
async fn p2_every_write_is_seen_while_a_follower_arrives() {
    let mut tiers = expecting_a_third().await;
    let old = [Follower(0), Follower(1), Gutter].map(|role| tiers.client(role));
    let (library, mut round) = (tiers.library().await, 0);
    let is_over = async || {
        round += 1;
        let name = round.to_string();
        rename(&old[round % 3], IDS, &name).await;
        for object in join_all(IDS.map(|id| library.obj_get(id))).await {
            assert_eq!(object.unwrap().unwrap().fields["name"], name.as_str().into());
        }
        for reader in &old {
            expect_notes(reader, IDS, &name).await;
        }
        old[0].routes().await.layout_version == 2
    };
    let launch_late = async {
        // Longer than a tier takes to switch when it has nobody to wait for.
        sleep(Duration::from_millis(1500)).await;
        assert_eq!(versions(&tiers).await, [1, 1]);
        tiers.launch(Follower(2)).await;
    };
    tokio::join!(launch_late, eventually("applications are told of it", is_over));
    expect_notes(&tiers.follower(2), IDS, &round.to_string()).await;
}

#[tokio::test]
async fn p2_a_newcomer_shows_the_writes_that_passed_it_by_while_it_warmed_up() {
    let mut tiers = expecting_a_third().await;
    let connections = tiers.wire(Leader(0)).attempts();
    let ready = tiers.begin(Follower(2), &Arc::clone(&tiers.hooks[0])).await.unwrap();
    let has_subscribed = async || tiers.wire(Leader(0)).attempts() == connections + 3;
    eventually("its first contact, its stream and its exchange", has_subscribed).await;
    tiers.wire(Leader(0)).hold(Stream::Changes);
    // Were it slower to copy the old entries, it would get the new ones and pass all the same.
    sleep(Duration::from_millis(500)).await;
    rename(&tiers.follower(0), IDS, "new").await;

    tiers.wire(Follower(2)).heal();
    ready.await.unwrap();
    expect_notes(&tiers.follower(2), IDS, "new").await;
}

#[tokio::test]
async fn a_file_that_corrects_an_address_does_not_wait_for_the_wrong_one() {
    let mut tiers = expecting_a_third().await;
    tiers.unlist(Follower(2));
    tiers.add(Follower(3)).await;
    tiers.apply(&tiers.file()).await;
    eventually("they look for that", async || tiers.wire(Follower(3)).attempts() > 0).await;
    tiers.launch(Follower(3)).await;
    eventually("they go by the last file", async || versions(&tiers).await == [3, 3]).await;
}

#[tokio::test]
async fn a_tier_that_waits_for_a_follower_does_not_go_without_leaders() {
    let mut tiers = expecting_a_third().await;
    tiers.unlist(Leader(0));
    tiers.add(Leader(1)).await;
    tiers.apply(&tiers.file()).await;
    tiers.launch(Leader(1)).await;
    let (client, heir) = (tiers.follower(0), tiers.name(Leader(1)).to_string());
    let has_heard = async || client.servers().await.iter().any(|server| server.address == heir);
    eventually("it has the new file", has_heard).await;
    tiers.crash(Leader(0));
    let write = async || client.try_to(obj_update(1, named("new"))).await.is_ok();
    eventually("a write gets through", write).await;
}
