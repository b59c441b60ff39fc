//! Lost replies, cut links, crashes, trimmed logs and restored databases.

use std::sync::atomic::Ordering::SeqCst;
use std::time::Duration;

use crate::harness::calls::*;
use crate::harness::{
    Backend, Client, Cluster, CommitFault, NO_CACHE, ROOMY, SCHEMA, Stream, eventually,
};

on_every_backend!(
    p1_a_retry_after_a_lost_reply_applies_once,
    p1_a_commit_with_an_unknown_outcome_is_looked_up_in_the_log,
    p6_a_crash_during_a_type_change_leaves_both_sides_and_all_counts_in_step,
    p5_a_cut_off_follower_converges_after_the_leader_restarts,
    p5_a_follower_drops_shards_whose_log_was_trimmed,
    p4_a_cut_off_follower_serves_hits_but_fails_closed,
    p5_a_restored_database_starts_an_epoch_and_loses_later_tokens,
    p4_a_token_is_lost_also_if_its_epoch_ends_during_the_read,
    a_declared_restore_empties_the_caches,
    a_follower_refuses_the_leader_of_another_cluster,
    a_leader_stays_out_of_a_database_that_comes_back_as_another_clusters,
    a_write_that_the_database_rejects_fails_alone_in_its_group,
);

async fn rejoined(client: &Client) {
    let read = || client.try_to(AssocCountRequest { options: critical(), ..count(999, "viewed") });
    eventually("the follower has a leader", async || read().await.is_ok()).await;
}

async fn p1_a_retry_after_a_lost_reply_applies_once(backend: Backend) {
    for memory_bytes in [ROOMY, NO_CACHE] {
        let cluster = Cluster::start(backend, memory_bytes).await;
        let (client, database) = (cluster.client(), &cluster.database);
        assert_eq!(client.count(2, "liked_by").await, 0);
        let writes = [
            Call::ObjAdd(ObjAddRequest {
                placement: None,
                request_id: uuid(),
                ..obj_add(0, "note", named("a"))
            }),
            Call::AssocAdd(AssocAddRequest { request_id: uuid(), ..add(1, "likes", 2, 0) }),
        ];
        cluster.link().hold(Stream::Exchange);
        let lose_replies = async {
            eventually("both are committed", async || database.rows_in("tao_receipts").await == 2)
                .await;
            cluster.link().cut();
        };
        for reply in tokio::join!(client.batch(writes.clone()), lose_replies).0.unwrap() {
            assert!(
                matches!(&reply, Reply::Error(error) if error.reason == "UNREACHABLE"),
                "{reply:?}"
            );
        }
        cluster.link().heal();
        rejoined(&client).await;

        let replies = client.batch(writes).await.unwrap();
        let [Reply::ObjAdd(object), Reply::AssocAdd(AssocAddResponse { created: true, .. })] =
            &replies[..]
        else {
            panic!("{replies:?}")
        };
        assert_eq!(
            (client.fields(object.id).await, client.count(2, "liked_by").await),
            (Some(named("a")), 1)
        );
        assert_eq!(
            (database.rows_in("tao_objects").await, database.rows_in("tao_assocs").await),
            (1, 2)
        );
    }
}

async fn p1_a_commit_with_an_unknown_outcome_is_looked_up_in_the_log(backend: Backend) {
    let cluster = Cluster::start(backend, ROOMY).await;
    let client = cluster.client();
    for (id, fault) in [(1, CommitFault::LoseReply), (2, CommitFault::LoseRequest)] {
        assert_eq!(client.fields(id).await, None);
        *cluster.hooks.next_commit.lock() = Some(fault);
        // Run twice, this would be ID_TAKEN; not run at all, it would leave no row.
        client.ok(obj_add(id, "note", named("a"))).await;
        assert!(cluster.hooks.next_commit.lock().is_none());
        assert_eq!(
            (client.fields(id).await, cluster.database.rows_in("tao_objects").await),
            (Some(named("a")), id as i64)
        );
    }
}

async fn p6_a_crash_during_a_type_change_leaves_both_sides_and_all_counts_in_step(
    backend: Backend,
) {
    for memory_bytes in [ROOMY, NO_CACHE] {
        let mut cluster = Cluster::start(backend, memory_bytes).await;
        let (client, hooks) = (cluster.client(), cluster.hooks.clone());
        let lengths = async || {
            let mut lengths = Vec::new();
            for (id1, atype) in [(1, "likes"), (2, "liked_by"), (1, "friend"), (2, "friend")] {
                lengths.push(client.count(id1, atype).await);
                assert_eq!(lengths.last(), Some(&(client.list(id1, atype, 9).await.len() as u64)));
            }
            lengths
        };
        client.ok(add(1, "likes", 2, 0)).await;
        assert_eq!(lengths().await, [1, 1, 0, 0]);

        let change =
            AssocChangeTypeRequest { request_id: uuid(), ..change_type(1, "likes", 2, "friend") };
        hooks.commits.close();
        let crash = async {
            hooks.commits.reached().await;
            cluster.crash_leader();
        };
        assert_eq!(tokio::join!(client.refusal(change.clone()), crash).0, "UNREACHABLE");
        hooks.commits.open();
        cluster.restart_leader(SCHEMA).await;
        rejoined(&client).await;
        assert_eq!(lengths().await, [1, 1, 0, 0]);
        assert!(client.ok(change).await.changed);
        assert_eq!(lengths().await, [0, 0, 1, 1]);
    }
}

/// Cuts the first follower off with a warm cache, and changes what it holds through another.
async fn change_behind_a_cut(cluster: &mut Cluster) -> Client {
    let (cut_off, other) = (cluster.client(), cluster.add_follower().await);
    cut_off.ok(obj_add(1, "note", named("old"))).await;
    cut_off.load(2, [add(3, "likes", 4, 0), add(5, "rated", 4, 0)]).await;
    assert!(!has_converged(&cut_off).await);
    cluster.link().cut();
    other.ok(obj_update(1, named("new"))).await;
    other.ok(obj_add(2, "note", named("new"))).await;
    other.ok(delete(3, "likes", 4)).await;
    other.load(250, (0..250).map(|id2| add(5, "viewed", id2, 0))).await;
    cut_off
}

async fn has_converged(client: &Client) -> bool {
    let objects = [client.fields(1).await, client.fields(2).await];
    let lists = (client.list(3, "likes", 9).await, client.count(5, "viewed").await);
    objects == [Some(named("new")), Some(named("new"))] && lists == (vec![], 250)
}

async fn p5_a_cut_off_follower_converges_after_the_leader_restarts(backend: Backend) {
    for memory_bytes in [ROOMY, NO_CACHE] {
        let mut cluster = Cluster::start(backend, memory_bytes).await;
        let client = change_behind_a_cut(&mut cluster).await;
        cluster.restart_leader(SCHEMA).await;
        let queries = cluster.queries();
        cluster.link().heal();
        rejoined(&client).await;
        eventually("it converges", async || has_converged(&client).await).await;
        // Only the probe above missed: the follower resumed from its positions and kept its cache.
        assert!(memory_bytes == NO_CACHE || cluster.queries() == queries + 1);
    }
}

async fn p5_a_follower_drops_shards_whose_log_was_trimmed(backend: Backend) {
    let mut cluster = Cluster::start(backend, ROOMY).await;
    let client = change_behind_a_cut(&mut cluster).await;
    (cluster.options.log_retention, cluster.options.trim_interval) =
        (Duration::ZERO, Duration::from_millis(200));
    cluster.restart_leader(SCHEMA).await;
    eventually("the log is trimmed", async || cluster.database.rows_in("tao_log").await == 0).await;
    cluster.link().heal();
    rejoined(&client).await;
    eventually("it converges", async || has_converged(&client).await).await;
}

async fn p4_a_cut_off_follower_serves_hits_but_fails_closed(backend: Backend) {
    let mut cluster = Cluster::start(backend, ROOMY).await;
    cluster.restart_leader(&format!("[objects.session]\nmax_staleness = '300ms'\n{SCHEMA}")).await;
    cluster.followers.clear();
    cluster.add_follower().await;
    let (client, other) = (cluster.client(), cluster.add_follower().await);
    client.load(2, [obj_add(1, "note", named("a")), obj_add(2, "session", named("a"))]).await;
    _ = (client.fields(1).await, client.fields(2).await, client.count(1, "blocks").await);
    let read = |options| ObjGetRequest { options, ..obj_get(1) };
    let is_hit = async || {
        let hits = client.stats().await.hits;
        client.ok(read(within_ms(60_000))).await;
        client.stats().await.hits > hits
    };
    eventually("the stream vouches for the follower", is_hit).await;

    cluster.link().cut();
    let token = other.ok(obj_update(1, named("b"))).await.token;
    tokio::time::sleep(Duration::from_millis(350)).await;
    assert_eq!(client.ok(read(within_ms(600_000))).await.object.unwrap().fields, named("a"));
    assert_eq!(client.fields(1).await, Some(named("a")));
    for request in [read(critical()), read(at_least(&token)), obj_get(3)] {
        assert_eq!(client.refusal(request).await, "UNREACHABLE");
    }
    assert_eq!(client.refusal(obj_delete(1)).await, "UNREACHABLE");
    for request in [read(within_ms(300)), obj_get(2)] {
        assert_eq!(client.refusal(request).await, "TOO_STALE");
    }
    assert_eq!(client.refusal(count(1, "blocks")).await, "TOO_STALE");
}

async fn p5_a_restored_database_starts_an_epoch_and_loses_later_tokens(backend: Backend) {
    for does_leader_restart in [false, true] {
        let mut cluster = Cluster::start(backend, ROOMY).await;
        let client = cluster.client();
        let kept = client.ok(obj_add(1, "note", named("kept"))).await;
        let tables = ["tao_shards", "tao_log", "tao_objects"];
        for table in tables {
            cluster
                .database
                .sql(&format!("CREATE TABLE old_{table} AS SELECT * FROM {table}"))
                .await;
        }
        let lost = client.ok(obj_update(1, named("lost"))).await;
        assert_eq!(client.fields(1).await, Some(named("lost")));

        if does_leader_restart {
            cluster.crash_leader();
        }
        let restore = tables.map(|table| {
            format!("DELETE FROM {table}; INSERT INTO {table} SELECT * FROM old_{table};")
        });
        cluster.database.sql(&format!("BEGIN; {} COMMIT", restore.concat())).await;
        if does_leader_restart {
            cluster.restart_leader(SCHEMA).await;
        }
        let read = |token| client.try_to(ObjGetRequest { options: at_least(token), ..obj_get(1) });
        let is_restored = async || {
            read(&kept.token).await.is_ok_and(|found| found.object.unwrap().fields == named("kept"))
        };
        eventually("the cache follows the database", is_restored).await;
        assert_eq!(read(&lost.token).await.unwrap_err().reason, "TOKEN_LOST");
        assert!(client.ok(obj_update(1, named("next"))).await.version > lost.version);
    }
}

async fn p4_a_token_is_lost_also_if_its_epoch_ends_during_the_read(backend: Backend) {
    let mut cluster = Cluster::start(backend, ROOMY).await;
    let (client, witness) = (cluster.client(), cluster.add_follower().await);
    let lost = client.ok(obj_add(1, "note", named("lost"))).await;
    cluster.link().hold(Stream::Changes);
    let restore =
        "DELETE FROM tao_objects; DELETE FROM tao_log; UPDATE tao_shards SET position = 0";
    cluster.database.sql(&format!("BEGIN; {restore}; COMMIT")).await;
    let read = ObjGetRequest { options: at_least(&lost.token), ..obj_get(1) };
    eventually("the leader begins an epoch", async || {
        cluster.database.rows_in("tao_gaps").await > 0
    })
    .await;
    let is_lost =
        async || witness.try_to(read.clone()).await.is_err_and(|it| it.reason == "TOKEN_LOST");
    eventually("another follower knows", is_lost).await;
    // This follower hears of the epoch only with the answer to its miss.
    assert_eq!(client.refusal(read).await, "TOKEN_LOST");
}

async fn a_declared_restore_empties_the_caches(backend: Backend) {
    let mut cluster = Cluster::start(backend, ROOMY).await;
    let client = cluster.client();
    client.ok(obj_add(1, "note", named("a"))).await;
    assert!(client.fields(1).await.is_some());
    cluster.database.sql("DELETE FROM tao_objects").await;
    cluster.options.restored = true;
    cluster.restart_leader(SCHEMA).await;
    let is_gone = async || client.try_to(obj_get(1)).await.is_err_and(|e| e.reason == "NO_OBJECT");
    eventually("the follower forgets", is_gone).await;
}

async fn a_follower_refuses_the_leader_of_another_cluster(backend: Backend) {
    let (ours, theirs) =
        (Cluster::start(backend, ROOMY).await, Cluster::start(backend, ROOMY).await);
    ours.link().point_at(theirs.leader.address);
    eventually("it has knocked twice", async || ours.link().attempts() >= 4).await;
    assert_eq!(ours.client().refusal(obj_add(1, "note", named("a"))).await, "UNREACHABLE");
    ours.link().point_at(ours.leader.address);
    rejoined(&ours.client()).await;
}

async fn a_leader_stays_out_of_a_database_that_comes_back_as_another_clusters(backend: Backend) {
    let cluster = Cluster::start(backend, ROOMY).await;
    let (leader, hooks) = (Client::new(cluster.leader.address), &cluster.hooks);
    hooks.is_down.store(true, SeqCst);
    eventually("it is marked down", async || !leader.report().await.databases[0].up).await;
    cluster.database.sql(&format!("UPDATE tao_cluster SET cluster_id = x'{:032}'", 7)).await;
    hooks.is_down.store(false, SeqCst);
    let polls = hooks.catalog_reads.load(SeqCst);
    eventually("it has looked twice", async || hooks.catalog_reads.load(SeqCst) > polls + 2).await;
    let refusal = cluster.client().try_to(obj_delete(1)).await.unwrap_err();
    assert!(refusal.message.contains("it belongs to another cluster"), "{refusal:?}");
}

async fn a_write_that_the_database_rejects_fails_alone_in_its_group(backend: Backend) {
    let cluster = Cluster::start(backend, ROOMY).await;
    let trigger = match backend {
        Backend::Sqlite => "WHEN NEW.id = 13 BEGIN SELECT RAISE(ABORT, 'unlucky'); END",
        Backend::MySql => {
            "FOR EACH ROW IF NEW.id = 13 THEN SIGNAL SQLSTATE '45000' SET MESSAGE_TEXT = 'unlucky'; END IF"
        }
    };
    cluster
        .database
        .sql(&format!("CREATE TRIGGER refuse BEFORE INSERT ON `order` {trigger}"))
        .await;
    let replies = cluster
        .client()
        .batch((0..40).map(|id| Call::ObjAdd(obj_add(id, "place", named("a")))))
        .await
        .unwrap();
    for (id, reply) in replies.iter().enumerate() {
        let is_rejected = matches!(reply, Reply::Error(error) if error.reason == "CONSTRAINT_FAILED" && error.message.contains("unlucky"));
        assert_eq!(
            (is_rejected, matches!(reply, Reply::ObjAdd(_))),
            (id == 13, id != 13),
            "{reply:?}"
        );
    }
    assert_eq!(
        (cluster.database.rows_in("tao_objects").await, cluster.client().fields(13).await),
        (39, None)
    );
}
