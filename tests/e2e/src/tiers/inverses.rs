//! Pairs whose two sides live in different databases.

use std::sync::atomic::Ordering::SeqCst;

use crate::harness::Role::Leader;
use crate::harness::calls::*;
use crate::harness::{Backend, Client, NO_CACHE, ROOMY, Shape, Tiers, eventually};

on_every_backend!(
    p6_a_crash_between_the_sides_of_a_type_change_is_repaired,
    p1_p6_a_retry_finishes_its_inverse_before_it_replies,
    p6_a_later_write_takes_a_stalled_inverse_along_and_a_duplicate_does_nothing,
);

/// In the first database, and the home of its pairs.
const NEAR: u64 = 1;
const FAR: u64 = 700;

async fn start(backend: Backend, memory_bytes: usize) -> Tiers {
    let mut shape = Shape { leaders: 1, followers: 2, ..Shape::default() };
    shape.options.memory_bytes = memory_bytes;
    Tiers::start(backend, shape).await
}

/// The leader dies after the first side is committed, and is replaced. The second side is held back.
async fn crash_between_sides(tiers: &mut Tiers, write: Call, second_database: usize) {
    let (client, hooks) = (tiers.follower(0), tiers.hooks[second_database].clone());
    hooks.commits.close();
    let crash = async {
        hooks.commits.reached().await;
        tiers.crash(Leader(0));
    };
    let reply = tokio::join!(client.unary(write), crash).0;
    assert!(matches!(&reply, Reply::Error(error) if error.reason == "UNREACHABLE"), "{reply:?}");
    tiers.launch(Leader(0)).await;
    tiers.settle().await;
}

async fn lengths<const N: usize>(client: &Client, lists: [(u64, &str); N]) -> Vec<u64> {
    let mut lengths = Vec::new();
    for (id1, atype) in lists {
        lengths.push(client.count(id1, atype).await);
        lengths.push(client.list(id1, atype, 9).await.len() as u64);
    }
    lengths
}

async fn outboxes_empty(tiers: &Tiers) {
    for database in &tiers.databases {
        eventually("no intent is left", async || database.rows_in("tao_intents").await == 0).await;
    }
}

async fn p6_a_crash_between_the_sides_of_a_type_change_is_repaired(backend: Backend) {
    for memory_bytes in [ROOMY, NO_CACHE] {
        let mut tiers = start(backend, memory_bytes).await;
        let client = tiers.follower(1);
        let lists = [(NEAR, "likes"), (FAR, "liked_by"), (NEAR, "friend"), (FAR, "friend")];
        client.ok(add(NEAR, "likes", FAR, 5)).await;
        assert_eq!(lengths(&client, lists).await, [1, 1, 1, 1, 0, 0, 0, 0]);

        let change = Call::AssocChangeType(change_type(NEAR, "likes", FAR, "friend"));
        crash_between_sides(&mut tiers, change, 1).await;
        let is = async |expected| lengths(&client, lists).await == expected;
        eventually("one side has changed", async || is([0, 0, 1, 1, 1, 1, 0, 0]).await).await;
        tiers.hooks[1].commits.open();
        eventually("the other is repaired", async || is([0, 0, 0, 0, 1, 1, 1, 1]).await).await;
        assert_eq!(client.list(FAR, "friend", 9).await[0].time, 5);
        outboxes_empty(&tiers).await;

        // The old type has no inverse, so this one runs as a commit, which the crash undoes.
        client.ok(add(FAR, "viewed", NEAR, 6)).await;
        let change = Call::AssocChangeType(change_type(FAR, "viewed", NEAR, "likes"));
        crash_between_sides(&mut tiers, change, 0).await;
        tiers.hooks[0].commits.open();
        let lists = [(FAR, "viewed"), (FAR, "likes"), (NEAR, "liked_by")];
        assert_eq!(lengths(&client, lists).await, [1, 1, 0, 0, 0, 0]);
        assert!(client.ok(change_type(FAR, "viewed", NEAR, "likes")).await.changed);
        assert_eq!(lengths(&client, lists).await, [0, 0, 1, 1, 1, 1]);
        outboxes_empty(&tiers).await;
    }
}

async fn p1_p6_a_retry_finishes_its_inverse_before_it_replies(backend: Backend) {
    let mut tiers = start(backend, ROOMY).await;
    let client = tiers.follower(1);
    assert_eq!(client.count(FAR, "liked_by").await, 0);
    let like = AssocAddRequest { request_id: uuid(), ..add(NEAR, "likes", FAR, 0) };
    crash_between_sides(&mut tiers, Call::AssocAdd(like.clone()), 1).await;
    tiers.hooks[1].commits.open();
    assert!(client.ok(like).await.created);
    assert_eq!(lengths(&client, [(NEAR, "likes"), (FAR, "liked_by")]).await, [1; 4]);

    // While the other side is known to be impossible, none is begun.
    tiers.hooks[1].is_down.store(true, SeqCst);
    let leader = tiers.client(Leader(0));
    eventually("it is marked down", async || !leader.report().await.databases[1].up).await;
    assert_eq!(client.refusal(delete(NEAR, "likes", FAR)).await, "UNREACHABLE");
    assert_eq!(tiers.databases[0].rows_in("tao_assocs").await, 1);

    let pending = async || leader.report().await.databases[0].pending_repairs;
    let insert = format!("INSERT INTO tao_intents VALUES ({NEAR}, {FAR}, 0, 0, X'00')");
    tiers.databases[0].sql(&insert).await;
    eventually("an intent for it counts as pending", async || pending().await == 1).await;
    tiers.databases[0].sql("DELETE FROM tao_intents").await;
    eventually("and then no longer", async || pending().await == 0).await;
}

async fn p6_a_later_write_takes_a_stalled_inverse_along_and_a_duplicate_does_nothing(
    backend: Backend,
) {
    let mut tiers = start(backend, ROOMY).await;
    let client = tiers.follower(1);
    crash_between_sides(&mut tiers, Call::AssocAdd(add(NEAR, "likes", FAR, 0)), 1).await;
    let home = &tiers.databases[0];
    home.sql("CREATE TABLE stalled AS SELECT * FROM tao_intents").await;
    tiers.hooks[1].commits.open();
    assert!(client.ok(delete(FAR, "liked_by", NEAR)).await.deleted);
    outboxes_empty(&tiers).await;

    home.sql("INSERT INTO tao_intents SELECT * FROM stalled").await;
    outboxes_empty(&tiers).await;
    assert_eq!((home.rows_in("stalled").await, home.rows_in("tao_assocs").await), (1, 0));
    assert_eq!(tiers.databases[1].rows_in("tao_assocs").await, 0);
    assert_eq!(lengths(&client, [(NEAR, "likes"), (FAR, "liked_by")]).await, [0; 4]);
}
