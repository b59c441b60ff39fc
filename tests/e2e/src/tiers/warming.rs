//! Shards that change hands arrive warm.

use std::sync::atomic::Ordering::SeqCst;

use tokio::time::Instant;

use super::{expect_notes, notes, rename};
use crate::harness::Role::{Backup, Follower, Leader};
use crate::harness::{Backend, Client, LONG_TIMEOUT, Role, Shape, Tiers, eventually};

const IDS: std::ops::Range<u64> = 0..900;

async fn warm(has_backup: bool) -> Tiers {
    let mut shape = Shape { followers: 2, has_backup, ..Shape::default() };
    (shape.options.warm.warm_rate, shape.options.warm.warm_timeout) = (1 << 30, LONG_TIMEOUT);
    let tiers = Tiers::start(Backend::Sqlite, shape).await;
    tiers.follower(0).load(1000, notes(IDS, "old")).await;
    expect_notes(&tiers.follower(0), IDS, "old").await;
    tiers
}

fn ids_of(tiers: &Tiers, role: Role) -> Vec<u64> {
    tiers.ids_of(role).take_while(|id| IDS.contains(id)).collect()
}

fn fills(tiers: &Tiers) -> usize {
    tiers.hooks.iter().map(|hooks| hooks.queries.load(SeqCst)).sum()
}

async fn until_switched(tiers: &Tiers, version: u64) {
    for index in 0..2 {
        eventually("it has switched", async || {
            tiers.follower(index).report().await.layout_version == version
        })
        .await;
    }
}

#[tokio::test]
async fn p5_a_third_follower_gets_a_third_of_the_entries_with_the_writes_that_they_missed() {
    let mut tiers = warm(false).await;
    tiers.add(Follower(2)).await;
    tiers.apply(&tiers.file()).await;
    tiers.launch(Follower(2)).await;
    until_switched(&tiers, 2).await;
    let moved = ids_of(&tiers, Follower(2));
    assert!((220..380).contains(&moved.len()), "{}", moved.len());
    let expect_hits = async |newcomer: Client, name| {
        expect_notes(&newcomer, moved.iter().copied(), name).await;
        let stats = newcomer.stats().await;
        assert_eq!((stats.hits, stats.misses), (moved.len() as u64, 0));
    };
    expect_hits(tiers.follower(2), "old").await;

    tiers.crash(Follower(2));
    // The old owners no longer hear of writes to these, so what they export is outdated.
    eventually("they have let go", async || {
        let served = async |index| tiers.follower(index).follower_stats().await.served_shards;
        served(0).await + served(1).await < 800
    })
    .await;
    let other = tiers.library().await;
    for id in &moved {
        other.obj_update(*id, tao_client::Patch::new().set("name", "new")).await.unwrap();
    }
    tiers.launch(Follower(2)).await;
    expect_hits(tiers.follower(2), "new").await;
}

#[tokio::test]
async fn the_followers_that_stay_take_over_the_entries_of_one_that_leaves() {
    let mut tiers = warm(false).await;
    tiers.unlist(Follower(1));
    tiers.apply(&tiers.file()).await;
    until_switched(&tiers, 2).await;
    let heir = tiers.follower(0);
    eventually("it has them all", async || heir.stats().await.items == IDS.end).await;
    rename(&heir, IDS, "new").await;
    let fetches = async || {
        tiers.client(Leader(0)).stats().await.hits + tiers.client(Leader(1)).stats().await.hits
    };
    let before = fetches().await;
    expect_notes(&heir, IDS, "new").await;
    assert_eq!(fetches().await, before);
}

#[tokio::test]
async fn a_new_tier_fills_from_a_warm_one_no_faster_than_its_rate() {
    let mut tiers = warm(true).await;
    tiers.crash(Backup);
    tiers.shape.options.warm.warm_rate = 16 << 10;
    let started = Instant::now();
    tiers.launch(Backup).await;
    // An entry takes over 30 bytes. Only a limit that does not work could make this quicker.
    assert!(started.elapsed().as_secs_f64() > 1.0);
    expect_notes(&tiers.client(Backup), IDS, "old").await;
    assert_eq!(tiers.client(Backup).stats().await.misses, 0);
}

#[tokio::test]
async fn a_leader_that_comes_or_goes_costs_the_databases_no_read() {
    let mut tiers = warm(false).await;
    let before = fills(&tiers);
    tiers.add(Leader(2)).await;
    tiers.apply(&tiers.file()).await;
    tiers.launch(Leader(2)).await;
    let has_its_share = async |tiers: &Tiers, role| {
        tiers.client(role).stats().await.items >= ids_of(tiers, role).len() as u64
    };
    assert!(has_its_share(&tiers, Leader(2)).await && ids_of(&tiers, Leader(2)).len() > 200);

    tiers.unlist(Leader(0));
    tiers.unlist(Leader(2));
    tiers.apply(&tiers.file()).await;
    eventually("the last one has all", async || has_its_share(&tiers, Leader(1)).await).await;
    until_switched(&tiers, 3).await;
    tiers.shape.options.warm.warm_rate = 0;
    for role in [Follower(0), Follower(1)] {
        tiers.crash(role);
        tiers.launch(role).await;
    }
    expect_notes(&tiers.follower(0), IDS, "old").await;
    assert_eq!(fills(&tiers), before);
}
