//! The cut-over, and the way back.

use std::sync::atomic::Ordering::SeqCst;

use futures_util::future::try_join_all;
use tao_client::{Commit, DeleteAssoc, NewAssoc, NewObject, Patch};

use super::*;
use crate::harness::{Role, Shape, Tiers, now_ms};

/// The id that `init` gives the checkpoint.
const CHECKPOINT: u64 = 999_999_999_999;
const WRITER: &str = "GRANT INSERT, UPDATE, DELETE ON shop.* TO tao_sync";

/// Returns `tao sync back`.
pub async fn cut_over(site: &mut Site) -> Process {
    site.sql.run(WRITER).await;
    site.ok("sync cut-over ./sync.toml").await;
    let schema = std::fs::read_to_string(site.path("schema.toml")).unwrap();
    site.database.write_file("live.toml", &schema.replace("synced = true", ""));
    site.ok("schema apply ./live.toml").await;
    site.spawn("sync back ./sync.toml")
}

async fn checkpoint(client: &Client) -> serde_json::Value {
    let object = client.obj_get(CHECKPOINT).await.unwrap().unwrap();
    serde_json::from_str(object.fields["state"].as_str().unwrap()).unwrap()
}

#[tokio::test]
async fn the_old_tables_follow_the_graph_after_the_cut_over() {
    let mut site = Site::start(SHOP).await;
    site.init(|text| text).await;
    let mut sync = site.follow("").await;
    site.sql.run("UPDATE users SET coins = 5").await;
    cut_over(&mut site).await.kill_9().await;
    assert_eq!(sync.exit_code().await, Some(0));
    assert!(site.tao("sync run ./sync.toml --resync").await.err.contains("has been cut over"));

    let handle = |key, handle| Patch::new().set("handle", handle).of(USERS + key);
    let commit = Commit::new()
        .write(handle(1, "x"))
        .write(handle(2, "u1"))
        .write(handle(1, "u2"))
        .write(
            NewObject::new("users")
                .id(USERS + 50)
                .set("handle", "'; -- \\")
                .set("created_at", 1000),
        )
        .write(NewAssoc::new(POSTS + 3, "likes_by_post", USERS + 50).set("stars", 5))
        .write(DeleteAssoc::new(USERS + 1, "likes", POSTS + 1));
    site.client.commit(commit).await.unwrap();
    let mut back = site.spawn("sync back ./sync.toml");
    eventually("the like is in the source", async || {
        site.sql.number("SELECT COUNT(*) FROM likes WHERE user_id = 50").await == 1
    })
    .await;
    site.verify().await;
    assert_eq!(
        site.sql
            .number(
                "SELECT COUNT(*) FROM users WHERE id = 1 AND handle = 'u2' AND coins = 5 AND \
                 MICROSECOND(created_at) = 123456"
            )
            .await,
        1
    );

    site.client.write(handle(50, "new")).await.unwrap();
    site.client.write(handle(3, "U4")).await.unwrap();
    assert_eq!(back.exit_code().await, Some(1));
    assert!(
        back.output().contains("equals that of table users, row 3 for MySQL"),
        "{}",
        back.output()
    );
    site.client.write(handle(3, "fine")).await.unwrap();
    site.sql
        .run(
            "DELETE FROM likes WHERE user_id = 2; INSERT INTO users (id, handle) VALUES (60, \
             'stray')",
        )
        .await;
    let back = site.spawn("sync back ./sync.toml --resync");
    eventually("it follows again", async || back.output().contains("writing the graph's changes"))
        .await;
    site.verify().await;
    assert_eq!(site.sql.number("SELECT COUNT(*) FROM likes").await, 400);

    back.kill_9().await;
    site.ok("schema apply ./schema.toml").await;
    site.sql.run("DELETE FROM users WHERE id = 50").await;
    let _sync = site.follow("--undo-cut-over").await;
    assert!(site.client.obj_get(USERS + 50).await.unwrap().is_none());
}

#[tokio::test]
async fn the_way_back_shows_its_lag_and_keeps_its_place_under_steady_writes() {
    let mut site = Site::start(SHOP).await;
    site.init(|text| text).await;
    let _sync = site.follow("").await;
    cut_over(&mut site).await.kill_9().await;
    let state = async || checkpoint(&site.client).await;

    // The backlog takes two transactions, and the second waits for a lock.
    let backlog_ms = now_ms();
    let likes = (1..=10).flat_map(|user| (1..=40).map(move |post| (USERS + user, POSTS + post)));
    let rate = |(user, post)| site.client.write(NewAssoc::new(user, "likes", post).set("stars", 1));
    try_join_all(likes.map(rate)).await.unwrap();
    site.sql
        .run("BEGIN; DO (SELECT 1 FROM likes WHERE user_id = 10 AND post_id = 40 FOR UPDATE)")
        .await;
    let _back = site.spawn("sync back ./sync.toml");
    let (mut other, waiting) =
        (site.server.session().await, "SELECT COUNT(*) FROM performance_schema.data_lock_waits");
    eventually("it meets the lock", async || other.number(waiting).await > 0).await;
    let synced_ms = async || state().await["synced_to_ms"].as_i64().unwrap();
    assert!(synced_ms().await <= backlog_ms);
    site.sql.run("COMMIT").await;
    eventually("it has caught up", async || synced_ms().await > backlog_ms).await;
    assert_eq!(site.sql.number("SELECT COUNT(*) FROM likes WHERE stars = 1").await, 400);

    for _ in 0..3 {
        let place = state().await["watch"].clone();
        eventually("its place is stored", async || {
            site.client.obj_increment(USERS + 1, "coins", 1).await.unwrap();
            state().await["watch"] != place
        })
        .await;
    }
    site.ok("sync status ./sync.toml --wait 1m").await;
}

#[tokio::test]
async fn the_way_back_writes_other_rows_while_one_database_is_down() {
    let shape = Shape { leaders: 1, followers: 1, schema: "", ..Shape::default() };
    let (tiers, mut site) = (Tiers::start(Backend::MySql, shape).await, Site::start(SHOP).await);
    site.use_follower(tiers.name(Role::Follower(0)).to_string()).await;
    site.init(|text| text).await;
    let _sync = site.follow("").await;
    let back = cut_over(&mut site).await;
    eventually("it follows", async || back.output().contains("writing the graph's changes")).await;

    // The checkpoint and this user are in the second database, which stays up.
    let mut give_coins = async |coins: i64| {
        site.client.write(Patch::new().set("coins", coins).of(USERS + 7)).await.unwrap();
        eventually("the source has the coins", async || {
            site.sql.number("SELECT coins FROM users WHERE id = 7").await == coins
        })
        .await;
    };
    tiers.hooks[0].is_down.store(true, SeqCst);
    // `sync back` asks for the graph's position twice a second, so several such calls fail in 3 s.
    let (end_ms, mut coins) = (now_ms() + 3000, 1);
    while now_ms() < end_ms {
        give_coins(coins).await;
        coins += 1;
    }
    give_coins(coins).await;

    tiers.hooks[0].is_down.store(false, SeqCst);
    eventually("its lag is gone", async || {
        checkpoint(&site.client).await["synced_to_ms"].as_i64().unwrap() > end_ms
    })
    .await;
    site.verify().await;
}

#[tokio::test]
async fn the_guide_works_as_it_is_written() {
    let mut site = Site::start(SHOP).await;
    site.sql.run(WRITER).await;
    let mut blocks = manual::blocks("sync.md", "sh");
    blocks.insert(blocks.len() - 1, "tao obj update 3000000000001 coins=7\n".into());
    let script = format!("trap 'kill $(jobs -p) 2>/dev/null || true' EXIT\n{}", blocks.concat());
    let ran = manual::shell(
        site.database.dir.path(),
        &script,
        &[("TAO_ADDR", &site.address), ("TAO_SOURCE", &site.url)],
    )
    .await;
    assert!(ran.code == Some(0) && ran.out.contains("2000000000001"), "{ran:?}");
    assert_eq!(site.sql.number("SELECT SUM(coins) FROM users").await, 7);
}
