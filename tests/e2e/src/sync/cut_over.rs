//! The cut-over, and the way back.

use tao_client::{Commit, DeleteAssoc, NewAssoc, NewObject, Patch};

use super::*;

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
async fn the_guide_works_as_it_is_written() {
    let mut site = Site::start(SHOP).await;
    site.sql.run(WRITER).await;
    let mut blocks = manual::blocks("sync.md", "sh");
    blocks.insert(blocks.len() - 1, "tao obj update 3000000000001 coins=7\n".into());
    let script = format!("trap 'kill $(jobs -p) 2>/dev/null || true' EXIT\n{}", blocks.concat());
    let address = site.pair.follower.address.to_string();
    let ran = manual::shell(
        site.database.dir.path(),
        &script,
        &[("TAO_ADDR", &address), ("TAO_SOURCE", &site.url)],
    )
    .await;
    assert!(ran.code == Some(0) && ran.out.contains("2000000000001"), "{ran:?}");
    assert_eq!(site.sql.number("SELECT SUM(coins) FROM users").await, 7);
}
