//! `Batch`, `Pipeline` and the batching behind them.

use std::time::Duration;

use prost::Message;
use tonic::Code;

use crate::harness::calls::*;
use crate::harness::{Backend, Cluster, ROOMY, eventually};

on_every_backend!(
    writes_that_wait_share_a_transaction_and_keep_their_order,
    misses_that_wait_share_a_snapshot,
    a_batch_shares_one_reply_and_always_reports_its_writes,
    p8_large_replies_to_a_slow_reader_all_arrive,
);

fn counts(id1s: std::ops::Range<u64>) -> impl Iterator<Item = Call> {
    id1s.map(|id1| Call::AssocCount(count(id1, "likes")))
}

async fn writes_that_wait_share_a_transaction_and_keep_their_order(backend: Backend) {
    let cluster = Cluster::start(backend, ROOMY).await;
    let (client, commits) = (cluster.client(), &cluster.hooks.commits);
    let mut pipeline = client.pipeline().await;
    commits.close();
    pipeline.send([Call::AssocAdd(add(1, "viewed", 2, 0))]).await;
    commits.reached().await;
    // The count goes to the leader behind the writes, so its answer shows that they are queued.
    pipeline
        .send((1..=300).map(|time| Call::AssocAdd(add(1, "viewed", 2, time))).chain(counts(9..10)))
        .await;
    assert_eq!(pipeline.receive(1).await[0].0, 301);
    commits.open();
    assert_eq!((pipeline.receive(301).await.len(), commits.arrivals()), (301, 2));
    assert_eq!(client.list(1, "viewed", 1).await[0].time, 300);
}

async fn misses_that_wait_share_a_snapshot(backend: Backend) {
    let cluster = Cluster::start(backend, ROOMY).await;
    let (client, reads) = (cluster.client(), &cluster.hooks.reads);
    client.load(1000, (0..1000).map(|id1| add(id1, "viewed", id1 + 1, 0))).await;
    let mut pipeline = client.pipeline().await;
    reads.close();
    pipeline.send((0..1000).map(|id1| Call::AssocRange(range(id1, "viewed", 0, 5)))).await;
    let leader = crate::harness::Client::new(cluster.leader.address);
    eventually("every miss has reached the leader", async || leader.stats().await.misses == 1000)
        .await;
    reads.open();
    for (id1, reply) in pipeline.receive(1000).await {
        assert!(matches!(reply, Reply::AssocRange(page) if id2s(&page.assocs) == [id1 + 1]));
    }
    assert!(reads.arrivals() < 100, "{} snapshots", reads.arrivals());
}

async fn a_batch_shares_one_reply_and_always_reports_its_writes(backend: Backend) {
    let cluster = Cluster::start(backend, ROOMY).await;
    let client = cluster.client();
    client.load(1, (0..12).map(|id| obj_add(id, "note", sized(1_000_000)))).await;
    client
        .load(
            50,
            (0..50).map(|id2| AssocAddRequest { fields: sized(60_000), ..add(1, "likes", id2, 0) }),
        )
        .await;
    for _cold_then_warm in 0..2 {
        let objects = (0..12).map(|id| Call::ObjGet(obj_get(id)));
        let replies = client
            .batch(objects.chain((0..100).map(|id2| Call::AssocAdd(add(2, "viewed", id2, 0)))))
            .await
            .unwrap();
        let is_too_large = |reply: &&Reply| matches!(reply, Reply::Error(error) if error.reason == "REPLY_TOO_LARGE");
        assert_eq!(replies[..12].iter().filter(is_too_large).count(), 8);
        assert!(replies[12..].iter().all(|reply| matches!(reply, Reply::AssocAdd(_))));
    }
    let page = |reply| {
        if let Reply::AssocRange(page) = reply {
            (page.assocs.len(), page.has_more)
        } else {
            (0, false)
        }
    };
    let replies = client.batch(vec![Call::AssocRange(range(1, "likes", 0, 50)); 2]).await.unwrap();
    let mut pages: Vec<_> = replies.into_iter().map(page).collect();
    pages.sort_unstable();
    assert_eq!(pages, [(19, true), (50, false)]);
}

async fn p8_large_replies_to_a_slow_reader_all_arrive(backend: Backend) {
    let cluster = Cluster::start(backend, 1 << 20).await;
    let client = cluster.client();
    client.load(1, (0..30).map(|id| obj_add(id, "note", sized(1_000_000 + id as usize)))).await;
    let mut pipeline = client.pipeline().await;
    pipeline.send((0..30).map(|id| Call::ObjGet(obj_get(id)))).await;
    eventually("replies were dropped and fetched again", async || cluster.queries() > 30).await;
    let outcomes = pipeline.receive(30).await;
    assert!(outcomes.iter().map(|(tag, _)| *tag).eq(0..30));
    for (id, reply) in outcomes {
        assert!(
            matches!(reply, Reply::ObjGet(found) if found.object.as_ref().unwrap().fields == sized(1_000_000 + id as usize))
        );
    }
}

#[tokio::test]
async fn a_miss_never_delays_a_hit() {
    let cluster = Cluster::start(Backend::Sqlite, ROOMY).await;
    cluster.client().count(2, "likes").await;
    let mut pipeline = cluster.client().pipeline().await;
    cluster.hooks.reads.close();
    pipeline.send(counts(1..3)).await;
    assert_eq!(pipeline.receive(1).await, [(1, Reply::AssocCount(Default::default()))]);
    cluster.hooks.reads.open();
    assert_eq!(pipeline.receive(1).await, [(0, Reply::AssocCount(Default::default()))]);
}

#[tokio::test]
async fn an_oversized_message_is_refused_whole_after_earlier_writes_are_reported() {
    let cluster = Cluster::start(Backend::Sqlite, ROOMY).await;
    let client = cluster.client();
    let adds = |len| (0..len).map(|id2| Call::AssocAdd(add(1, "viewed", id2, 0)));
    assert_eq!(client.batch(adds(1001)).await.unwrap_err().reason, "OVER_LIMIT");

    let mut pipeline = client.pipeline().await;
    pipeline.send(adds(2)).await;
    pipeline.send(adds(1001)).await;
    assert_eq!(pipeline.receive(2).await.len(), 2);
    assert_eq!(pipeline.responses.message().await.unwrap_err().code(), Code::InvalidArgument);
    assert_eq!(client.count(1, "viewed").await, 2);
}

#[tokio::test]
async fn an_operation_that_is_not_protobuf_fails_alone() {
    #[derive(Message)]
    struct RawBatch {
        #[prost(bytes = "vec", repeated, tag = "1")]
        operations: Vec<Vec<u8>>,
    }
    let cluster = Cluster::start(Backend::Sqlite, ROOMY).await;
    let good = Operation { tag: 3, call: counts(1..2).next(), timeout_ms: 0 }.encode_to_vec();
    let (bad_utf8, no_call) = (b"\x08\x01\x22\x03\x12\x01\xff".to_vec(), b"\x08\x02".to_vec());
    let request = tonic::Request::new(RawBatch { operations: vec![bad_utf8, no_call, good] });

    let mut grpc = tonic::client::Grpc::new(cluster.client().channel);
    grpc.ready().await.unwrap();
    let codec = tonic_prost::ProstCodec::<_, BatchResponse>::default();
    let response =
        grpc.unary(request, "/tao.v1.TaoService/Batch".parse().unwrap(), codec).await.unwrap();
    let summary = |outcome: Outcome| match outcome.reply.unwrap() {
        Reply::Error(error) => format!("{} {}", outcome.tag, error.reason),
        _ => format!("{} ok", outcome.tag),
    };
    let outcomes: Vec<_> = response.into_inner().outcomes.into_iter().map(summary).collect();
    assert_eq!(outcomes, ["1 MALFORMED", "2 MALFORMED", "3 ok"]);
}

#[tokio::test]
async fn p8_a_client_that_never_reads_is_stopped_and_holds_up_nobody() {
    let cluster = Cluster::start(Backend::Sqlite, ROOMY).await;
    let client = cluster.client();
    client.ok(obj_add(1, "note", sized(100_000))).await;
    client.fields(1).await;
    let mut deaf = cluster.new_connection().pipeline().await;
    let flood = async {
        for _ in 0..2000 {
            let send = deaf.send(vec![Call::ObjGet(obj_get(1)); 1000]);
            if tokio::time::timeout(Duration::from_millis(500), send).await.is_err() {
                return;
            }
        }
        panic!("two million operations were accepted");
    };
    flood.await;
    // Each reply is 100 kB, and only the transport's windows can have been filled.
    assert!(client.stats().await.hits < 200, "{:?}", client.stats().await);
    client.ok(obj_update(1, named("b"))).await;
    assert_eq!(client.fields(1).await, Some(named("b")));
}
