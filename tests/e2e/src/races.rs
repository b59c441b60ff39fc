//! Interleavings of fills, writes and the change stream, each forced by a latch.

use std::sync::atomic::Ordering::SeqCst;

use futures_util::future::join_all;

use crate::harness::calls::*;
use crate::harness::{Backend, Client, Cluster, NO_CACHE, ROOMY, Stream, eventually};

on_every_backend!(
    p2_a_fill_paused_across_a_write_does_not_bring_the_old_value_back,
    p2_a_write_is_seen_while_the_change_stream_is_blocked,
    p3_p4_a_blocked_follower_honours_read_options_and_never_goes_back,
    a_hundred_readers_share_one_fill_though_the_first_cancels,
    p7_a_failed_read_is_neither_cached_nor_taken_for_absence,
    an_entry_in_use_is_refreshed_while_the_old_copy_is_served,
);

async fn p2_a_fill_paused_across_a_write_does_not_bring_the_old_value_back(backend: Backend) {
    for memory_bytes in [ROOMY, NO_CACHE] {
        let mut cluster = Cluster::start(backend, memory_bytes).await;
        let (client, hooks) = (cluster.client(), cluster.hooks.clone());
        client.ok(obj_add(1, "note", named("old"))).await;
        client.ok(add(4, "likes", 9, 0)).await;
        let cases = [
            (Call::ObjGet(obj_get(1)), Call::ObjUpdate(obj_update(1, named("new")))),
            (Call::ObjGet(obj_get(2)), Call::ObjAdd(obj_add(2, "note", named("new")))),
            (Call::AssocCount(count(3, "likes")), Call::AssocAdd(add(3, "likes", 9, 0))),
            (Call::AssocRange(range(4, "likes", 0, 5)), Call::AssocDelete(delete(4, "likes", 9))),
        ];
        let mut seen = Vec::new();
        for (read, write) in cases.clone() {
            hooks.reads.close();
            let misses = client.stats().await.misses;
            let after_the_write = async {
                hooks.reads.reached().await;
                client.unary(write).await;
                // This reader finds the paused fill under way, and must not settle for it.
                let resume = async {
                    eventually("both readers wait", async || {
                        client.stats().await.misses == misses + 2
                    })
                    .await;
                    hooks.reads.open();
                };
                tokio::join!(client.unary(read.clone()), resume).0
            };
            let (old, new) = tokio::join!(client.unary(read.clone()), after_the_write);
            assert_ne!(old, new);
            assert_eq!(client.unary(read).await, new);
            seen.push(new);
        }
        assert_eq!(cluster.go_cold().await.batch(cases.map(|(read, _)| read)).await.unwrap(), seen);
    }
}

async fn p2_a_write_is_seen_while_the_change_stream_is_blocked(backend: Backend) {
    for memory_bytes in [ROOMY, NO_CACHE] {
        let mut cluster = Cluster::start(backend, memory_bytes).await;
        let (blocked, other) = (cluster.client(), cluster.add_follower().await);
        assert_eq!((blocked.fields(1).await, blocked.count(2, "liked_by").await), (None, 0));
        cluster.link().hold(Stream::Changes);

        blocked.ok(obj_add(1, "note", named("mine"))).await;
        assert_eq!(blocked.fields(1).await, Some(named("mine")));
        // Someone else's change comes between the follower's position and its own write.
        other.ok(add(7, "likes", 2, 0)).await;
        blocked.ok(add(1, "likes", 2, 0)).await;
        assert_eq!(blocked.count(2, "liked_by").await, 2);

        // A refusal and a write that changes nothing also tell what they saw.
        other.ok(obj_update(1, named("theirs"))).await;
        assert_eq!(blocked.refusal(obj_add(1, "note", named(""))).await, "ID_TAKEN");
        assert_eq!(blocked.fields(1).await, Some(named("theirs")));
        other.ok(delete(7, "likes", 2)).await;
        assert!(!blocked.ok(delete(7, "likes", 2)).await.deleted);
        assert_eq!(blocked.count(2, "liked_by").await, 1);
    }
}

async fn p3_p4_a_blocked_follower_honours_read_options_and_never_goes_back(backend: Backend) {
    let mut cluster = Cluster::start(backend, ROOMY).await;
    let (blocked, writer) = (cluster.client(), cluster.add_follower().await);
    let count_with = async |client: &Client, options| {
        client.ok(AssocCountRequest { options, ..count(1, "likes") }).await.count
    };
    writer.ok(add(1, "likes", 100, 0)).await;
    assert_eq!(count_with(&blocked, critical()).await, 1);
    cluster.link().hold(Stream::Changes);

    for expected in 2..=5 {
        let token = writer.ok(add(1, "likes", expected, 0)).await.token;
        assert_eq!(
            blocked.count(1, "likes").await,
            expected - 1,
            "a plain read is answered from memory"
        );
        let fresh = match expected {
            2 => count_with(&blocked, at_least(&token)).await,
            3 => count_with(&blocked, critical()).await,
            4 => {
                tokio::time::sleep(std::time::Duration::from_millis(30)).await;
                count_with(&blocked, within_ms(20)).await
            }
            // A miss on the list is answered ahead of the stream, and takes the count along.
            _ => blocked.list(1, "likes", 10).await.len() as u64,
        };
        assert_eq!((fresh, blocked.count(1, "likes").await), (expected, expected));
    }
}

async fn a_hundred_readers_share_one_fill_though_the_first_cancels(backend: Backend) {
    for memory_bytes in [ROOMY, NO_CACHE] {
        let cluster = Cluster::start(backend, memory_bytes).await;
        let client = cluster.client();
        client.ok(obj_add(1, "note", named("a"))).await;
        cluster.hooks.reads.close();
        let first = tokio::spawn({
            let client = client.clone();
            async move { client.fields(1).await }
        });
        cluster.hooks.reads.reached().await;
        let cancel_and_resume = async {
            eventually("all readers wait", async || client.stats().await.misses == 100).await;
            first.abort();
            assert!(first.await.unwrap_err().is_cancelled());
            // A round trip on the same connection, behind the cancellation.
            client.stats().await;
            cluster.hooks.reads.open();
        };
        let (answers, ()) =
            tokio::join!(join_all((0..99).map(|_| client.fields(1))), cancel_and_resume);
        assert_eq!(answers, vec![Some(named("a")); 99]);
        // The last reader may be counted before the fill ends, and join after. Only a cache saves it.
        assert!(cluster.queries() <= if memory_bytes == NO_CACHE { 2 } else { 1 });
    }
}

async fn p7_a_failed_read_is_neither_cached_nor_taken_for_absence(backend: Backend) {
    let cluster = Cluster::start(backend, ROOMY).await;
    let client = cluster.client();
    client.ok(obj_add(1, "note", named("a"))).await;
    client.ok(add(1, "likes", 2, 0)).await;
    cluster.hooks.fail_reads.store(true, SeqCst);
    assert_eq!(
        [client.refusal(obj_get(1)).await, client.refusal(count(1, "likes")).await],
        ["UNREACHABLE"; 2]
    );
    cluster.hooks.fail_reads.store(false, SeqCst);
    assert_eq!((client.fields(1).await, client.count(1, "likes").await), (Some(named("a")), 1));
}

async fn an_entry_in_use_is_refreshed_while_the_old_copy_is_served(backend: Backend) {
    let cluster = Cluster::start(backend, ROOMY).await;
    let client = cluster.client();
    client.ok(add(1, "blocks", 2, 0)).await;
    let time = async || client.list(1, "blocks", 1).await[0].time;
    assert_eq!(time().await, 0);
    cluster.database.sql("UPDATE tao_assocs SET time = 5").await;
    cluster.hooks.reads.close();
    // With the latch closed, a reader that had to wait for the database would never return.
    eventually("a refresh starts", async || {
        time().await == 0 && cluster.hooks.reads.arrivals() > 0
    })
    .await;
    cluster.hooks.reads.open();
    eventually("the altered row shows", async || time().await == 5).await;
}
