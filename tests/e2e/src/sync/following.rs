//! The graph stays equal to the source, through cascades, crashes and a second copy.

use std::cell::Cell;
use std::collections::BTreeSet;
use std::time::Duration;

use futures_util::TryStreamExt;
use rand::rngs::SmallRng;
use rand::{RngExt, SeedableRng};
use tao_client::{DeleteAssoc, DeleteObject, NewAssoc, Patch, Reason, Types, Watch};

use super::*;
use crate::harness::http;

#[tokio::test]
async fn cascades_and_changed_keys_give_the_right_graph_in_one_commit() {
    let mut site = Site::start(SHOP).await;
    assert!(site.init(|text| text).await.contains("table sessions is left out"));
    let sync = site.follow("--metrics 127.0.0.1:0").await;
    let client = site.client.clone();
    let ids = async |id, atype| {
        Vec::from_iter(
            client.assoc_range(id, atype, 0, 100).await.unwrap().assocs.iter().map(|it| it.id2),
        )
    };
    assert_eq!(
        client.obj_lookup("users", "handle", "u7").await.unwrap().unwrap().created_ms,
        1_772_357_400_123
    );
    assert_eq!(
        (ids(USERS + 7, "posts_by_author").await, ids(POSTS + 7, "likes_by_post").await.len()),
        (vec![POSTS + 7], 10)
    );

    let mut changes = client
        .watch(Watch::new(Types::all().objects(["users", "posts", "comments"])))
        .await
        .unwrap();
    site.sql
        .run(
            "BEGIN; INSERT INTO posts VALUES (99, 20, NULL, 'new'); DELETE FROM users WHERE id = \
             20; UPDATE users SET id = 77 WHERE id = 30; COMMIT",
        )
        .await;
    // Users 20, 30 and 77; posts 99 twice, 20, 30, 21 and 11; the two comments on post 20, and a reply.
    let mut commits = Vec::new();
    while commits.len() < 12 {
        commits.extend(
            changes
                .try_next()
                .await
                .unwrap()
                .unwrap()
                .changes
                .into_iter()
                .map(|it| it.commit.unwrap()),
        );
    }
    assert_eq!(BTreeSet::from_iter(commits).len(), 1);
    assert_eq!(
        (ids(POSTS + 30, "posts_author").await, ids(POSTS + 21, "posts_editor").await),
        (vec![USERS + 77], vec![])
    );
    assert!(client.obj_get(POSTS + 99).await.unwrap().is_none());

    site.sql
        .run(
            "SET foreign_key_checks = 0; DELETE FROM users WHERE id = 15; SET foreign_key_checks = \
             1; ALTER TABLE users ADD bio TEXT, ADD INDEX (coins); TRUNCATE sessions; DELETE FROM \
             users WHERE id < 9; BEGIN; UPDATE users SET handle = 'x' WHERE id = 9; UPDATE users \
             SET handle = 'u9' WHERE id = 10; UPDATE users SET handle = 'u10' WHERE id = 9; \
             COMMIT; SET gtid_next = 'AUTOMATIC:night'; UPDATE posts SET id = 100 WHERE id = 9; \
             SET gtid_next = 'AUTOMATIC'",
        )
        .await;
    site.verify().await;
    assert_eq!(ids(USERS + 15, "posts_by_author").await, [POSTS + 15]);

    for write in [
        tao_client::AnyWrite::from(Patch::new().set("coins", 1).of(USERS + 9)),
        DeleteObject::new(USERS + 9).purge().into(),
        NewAssoc::new(1, "likes_by_post", 2).into(),
        DeleteAssoc::new(1, "likes", 2).into(),
    ] {
        assert_eq!(client.write(write).await.unwrap_err().reason, Reason::TypeReadOnly);
    }
    let metrics = sync
        .output()
        .split_once("listening on ")
        .unwrap()
        .1
        .lines()
        .next()
        .unwrap()
        .parse()
        .unwrap();
    assert!(http::metric(metrics, "tao_sync_rows_total").await > 500.0);
    eventually("the lag is small", async || {
        http::metric(metrics, "tao_sync_lag_seconds").await < 2.0
    })
    .await;
}

fn any_transaction(rng: &mut SmallRng) -> String {
    let [a, b, c] = [0; 3].map(|_| rng.random_range(1..60));
    let statements = match rng.random_range(0..12) {
        0 => format!(
            "DELETE FROM users WHERE id = {a}; INSERT INTO users (id, handle) VALUES ({a}, \
             'u{b}'); UPDATE posts SET author_id = {a} WHERE id = {c}"
        ),
        1 => format!("UPDATE posts SET id = {a} WHERE id = {b}"),
        2 => format!("UPDATE users SET handle = 'u{a}' WHERE id = {b}"),
        3 => format!("DELETE FROM posts WHERE id = {a}"),
        4 => format!("UPDATE likes SET stars = {a} WHERE user_id < {b}"),
        5 | 6 => format!("INSERT INTO posts VALUES ({a}, {b}, {c}, 'again')"),
        7 | 8 => format!("INSERT IGNORE INTO likes SELECT id, {a}, 1 FROM users"),
        9 => format!("INSERT INTO users (id, handle) VALUES ({a}, 'u{b}')"),
        _ => format!("REPLACE INTO comments VALUES ({a}, {b}, {c})"),
    };
    format!("BEGIN; {statements}; COMMIT")
}

#[tokio::test]
async fn p5_the_graph_converges_through_kills_a_cut_wire_and_a_second_copy() {
    let mut site = Site::start(SHOP).await;
    site.init(|text| text).await;
    let (mut session, is_done, mut rng) =
        (site.server.session().await, Cell::new(false), SmallRng::seed_from_u64(1));
    let pause = Cell::new(Duration::from_millis(100));
    let write = async {
        session.run("USE shop").await;
        while !is_done.get() {
            // Many of them break a constraint.
            if session.try_run(&any_transaction(&mut rng)).await.is_err() {
                session.run("ROLLBACK").await;
            }
            tokio::time::sleep(pause.get()).await;
        }
    };
    let disturb = async {
        let copying = site.spawn("sync run ./sync.toml");
        eventually("a table is copied", async || copying.output().contains("is copied")).await;
        copying.kill_9().await;
        site.follow("").await.kill_9().await;
        let frozen = site.follow("").await;
        let standby = site.spawn("sync run ./sync.toml");
        eventually("it stands by", async || standby.output().contains("standing by")).await;
        frozen.signal("STOP").await;
        eventually("it takes over", async || standby.output().contains("following the log")).await;
        frozen.signal("CONT").await;
        eventually("the first gives way", async || {
            frozen.output().contains("has taken the checkpoint")
        })
        .await;
        site.server.wire.cut();
        eventually("it notices", async || standby.output().contains("trying again")).await;
        site.server.wire.heal();
        // On a busy machine the sync has a backlog by now, which `verify` would not wait for.
        pause.set(Duration::from_millis(500));
        site.ok("sync status ./sync.toml --wait 10m").await;
        site.verify().await;
        site.server
            .run("SET sql_log_bin = 0; INSERT INTO shop.users (id, handle) VALUES (99, 'hidden')")
            .await;
        assert!(site.ok("sync verify ./sync.toml --repair").await.out.contains("repaired: 1"));
        is_done.set(true);
        [frozen, standby]
    };
    let ((), _syncs) = tokio::join!(write, disturb);
    site.catch_up().await;
    site.verify().await;
    let mut likes = 0;
    for key in 1..60 {
        likes += site.client.assoc_count(POSTS + key, "likes_by_post").await.unwrap();
    }
    assert_eq!(likes, site.sql.number("SELECT COUNT(*) FROM likes").await as u64);
}

#[tokio::test]
async fn verify_finds_what_the_log_never_had_and_repairs_it() {
    let mut site = Site::start(SHOP).await;
    site.init(|text| text).await;
    let _sync = site.follow("").await;
    site.sql
        .run(
            "SET sql_log_bin = 0; DELETE FROM likes WHERE user_id = 1 AND post_id = 2; INSERT \
             INTO users (id, handle) VALUES (50, 'x'); UPDATE users SET handle = 'y' WHERE id = \
             3; UPDATE users SET handle = 'u3' WHERE id = 4; UPDATE users SET handle = 'u4' WHERE \
             id = 3; SET sql_log_bin = 1",
        )
        .await;
    let ran = site.tao("sync verify ./sync.toml").await;
    for words in [
        "table likes, row 1, 2: association",
        "is only in the graph",
        "row 50: object 3000000000050 is only in the source",
        "differs in handle",
    ] {
        assert!(ran.code == Some(1) && ran.out.contains(words), "{ran:?}");
    }
    assert!(
        site.ok("sync verify ./sync.toml --repair").await.out.contains("differences repaired: 4")
    );
    site.sql.run("DELETE FROM users WHERE id = 50").await;
    site.verify().await;
}
