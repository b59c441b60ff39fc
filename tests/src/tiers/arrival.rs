//! A follower that a new file adds to a running tier.

use std::sync::Arc;
use std::time::Duration;

use futures_util::future::join_all;
use tokio::time::sleep;

use super::{expect_notes, notes, rename};
use crate::harness::Role::{Follower, Leader};
use crate::harness::{Backend, PATIENT, Shape, Stream, Tiers, eventually};

const IDS: std::ops::Range<u64> = 0..60;

/// Two warm followers, which have heard of a file that adds a third.
async fn expecting_a_third() -> Tiers {
    let mut shape = Shape { leaders: 1, followers: 2, ..Shape::default() };
    (shape.options.warm.warm_rate, shape.options.warm.warm_timeout) = (1 << 30, PATIENT);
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
    let (old, mut round) = ([0, 1].map(|index| tiers.follower(index)), 0);
    let has_switched = async || {
        round += 1;
        rename(&old[round % 2], IDS, &round.to_string()).await;
        for reader in &old {
            expect_notes(reader, IDS, &round.to_string()).await;
        }
        join_all(old.iter().map(|it| it.report())).await.iter().all(|it| it.layout_version == 2)
    };
    let launch_late = async {
        // Longer than a tier takes to switch when it has nobody to wait for.
        sleep(Duration::from_millis(1500)).await;
        assert_eq!(versions(&tiers).await, [1, 1]);
        tiers.launch(Follower(2)).await;
    };
    tokio::join!(launch_late, eventually("the tier has switched", has_switched));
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
    tiers.apply(&tiers.file()).await;
    eventually("they go by the last file", async || versions(&tiers).await == [3, 3]).await;
}
