//! What keeps a database standing: the cap, quick refusals and deadlines.

use std::sync::atomic::Ordering::SeqCst;
use std::time::Duration;

use futures_util::future::join_all;
use tonic_types::StatusExt;

use crate::harness::Role::Leader;
use crate::harness::calls::*;
use crate::harness::{Backend, Shape, Tiers, eventually};

on_every_backend!(
    p8_all_leaders_together_stay_under_a_databases_cap,
    p8_misses_that_would_wait_too_long_are_refused_with_a_hint,
    work_whose_deadline_has_passed_never_reaches_the_database,
);

fn counts(id1s: impl Iterator<Item = u64>) -> impl Iterator<Item = Call> {
    id1s.map(|id1| Call::AssocCount(count(id1, "likes")))
}

/// The one leader has room for one piece of work, beside its look at the log.
fn narrow() -> Shape {
    Shape { leaders: 1, followers: 1, max_queries: 2, ..Shape::default() }
}

async fn p8_all_leaders_together_stay_under_a_databases_cap(backend: Backend) {
    let tiers = Tiers::start(backend, Shape { max_queries: 6, ..Shape::default() }).await;
    let load = async |n: usize| {
        let ids = Tiers::ids_in(1).skip(1000 * n).take(500);
        let writes = ids.clone().map(|id| Call::AssocAdd(add(id, "viewed", 0, 0)));
        tiers.follower(n % 3).batch(counts(ids).chain(writes)).await.unwrap()
    };
    let replies = join_all((0..6).map(load)).await.concat();
    assert!(!replies.iter().any(|reply| matches!(reply, Reply::Error(_))));
    assert!((3..=6).contains(&tiers.hooks[1].peak_calls.load(SeqCst)));
}

async fn p8_misses_that_would_wait_too_long_are_refused_with_a_hint(backend: Backend) {
    let mut shape = narrow();
    shape.options.max_wait = Duration::from_millis(400);
    let tiers = Tiers::start(backend, shape).await;
    let (client, reads) = (tiers.follower(0), &tiers.hooks[1].reads);
    let mut ids = Tiers::ids_in(1);
    let mut pipeline = client.pipeline().await;
    reads.close();
    // Until one is refused, though the database has answered nothing.
    let refusal = loop {
        pipeline.send(counts(ids.by_ref().take(1))).await;
        let next = tokio::time::timeout(Duration::from_millis(20), pipeline.receive(1));
        if let Ok(mut outcomes) = next.await {
            break outcomes.remove(0).1;
        }
    };
    let Reply::Error(Error { reason, retry_after, .. }) = refusal else { panic!("{refusal:?}") };
    assert_eq!((reason.as_str(), retry_after.map(|t| t.nanos)), ("OVERLOADED", Some(200_000_000)));

    let unary = async |id| client.stub().assoc_count(count(id, "likes")).await;
    let crowd = (1..8).zip(ids.clone()).map(async |(n, id)| {
        tokio::time::sleep(Duration::from_millis(120) * n).await;
        unary(id).await.unwrap_err()
    });
    let status = futures_util::future::select_all(crowd.map(Box::pin)).await.0;
    assert!(status.get_details_retry_info().is_some(), "{status:?}");

    reads.open();
    eventually("it recovers", async || unary(ids.next().unwrap()).await.is_ok()).await;
}

async fn work_whose_deadline_has_passed_never_reaches_the_database(backend: Backend) {
    let tiers = Tiers::start(backend, narrow()).await;
    let (client, hooks) = (tiers.follower(0), &tiers.hooks[1]);
    let mut pipeline = client.pipeline().await;
    hooks.reads.close();
    pipeline.send(counts(700..701)).await;
    hooks.reads.reached().await;

    let hurried = tiers.library().await.timeout(Duration::from_millis(100));
    let mut unary = tonic::Request::new(count(702, "likes"));
    // A unary call that is given up before the follower has begun it would never reach the leader.
    unary.set_timeout(Duration::from_secs(1));
    let mut stub = client.stub();
    let (read, write, unary) =
        tokio::join!(hurried.obj_get(701), hurried.obj_delete(701), stub.assoc_count(unary));
    assert_eq!(
        [read.unwrap_err().reason, write.unwrap_err().reason],
        [tao_client::Reason::Expired; 2]
    );
    assert!(unary.is_err());
    // Deadlines travel as the time left, so they end later at the leader by the time on the way.
    let leader = tiers.client(Leader(0));
    eventually("all have arrived", async || leader.stats().await.misses == 3).await;
    tokio::time::sleep(Duration::from_millis(500)).await;

    hooks.reads.open();
    assert_eq!(pipeline.receive(1).await, [(0, Reply::AssocCount(Default::default()))]);
    client.ok(obj_add(703, "note", named("a"))).await;
    assert_eq!((client.count(704, "likes").await, hooks.queries.load(SeqCst)), (0, 2));
    assert_eq!(tiers.databases[1].rows_in("tao_receipts").await, 0);
}
