//! Loads that ask for gigabytes of a follower with 64 MiB.

use futures_util::future::join_all;
use tao_proto::v1::step::Read;
use tao_proto::v1::tao_service_client::TaoServiceClient;
use tokio::net::TcpStream;
use tokio::time::Instant;
use tonic::Code;
use tonic::codec::CompressionEncoding::Gzip;

use super::error_in;
use crate::harness::calls::*;
use crate::harness::{Backend, Client, Database, Pair, Process, SCHEMA, Server, eventually, http};

const MEMORY_MIB: f64 = 64.0;
const LARGE: usize = 1_000_000;

struct Rig {
    pair: Pair,
    /// Its own, so that the data of these tests does not pile up.
    _server: Server,
}

impl Rig {
    /// Ids below `large_objects` are objects of 1 MB. The cache is full, but has none of them.
    async fn start(large_objects: u64) -> Self {
        let server = Server::start(1, None).await;
        let database =
            Database { url: format!("{}/graph", server.process.url()), ..server.database() };
        let loader = Pair::start(&database, &[]).await;
        loader
            .client()
            .load(1, (0..large_objects).map(|id| obj_add(id, "note", sized(LARGE))))
            .await;
        let filler =
            |n: u64| AssocAddRequest { fields: sized(20_000), ..add(1 << 20 | n, "viewed", 0, 0) };
        loader.client().load(50, (0..4000).map(filler)).await;
        let pair = Pair::start(&database, &["--memory=64MiB"]).await;
        pair.client().load(50, (0..4000).map(|n| range(1 << 20 | n, "viewed", 0, 1))).await;
        assert!(pair.client().stats().await.bytes > 50 << 20);
        Self { pair, _server: server }
    }

    /// A caller who reads its replies gets small and large ones, and no server has passed its limit.
    async fn holds(&self, load: &str) {
        let reader = self.pair.client();
        eventually("a reader is served", async || {
            reader.try_to(count(1, "likes")).await.is_ok()
                && reader.try_to(obj_get(0)).await.is_ok()
        })
        .await;
        let peaks = [&self.pair.follower, &self.pair.leader].map(Process::peak_resident_mib);
        println!(
            "{load}: the follower's peak was {:.0} MiB, and the leader's {:.0}",
            peaks[0], peaks[1]
        );
        assert!(peaks.iter().all(|peak| *peak <= 1.15 * MEMORY_MIB + 128.0), "{peaks:?} MiB");
    }

    /// Waits until the follower has done all that it will for callers who do not read.
    async fn until_quiet(&self) {
        let (client, mut last) = (self.pair.client(), u64::MAX);
        eventually("no more reads are made", async || {
            tokio::time::sleep(std::time::Duration::from_secs(2)).await;
            let stats = client.stats().await;
            std::mem::replace(&mut last, stats.hits + stats.misses) == last
        })
        .await;
    }
}

fn gets(ids: impl IntoIterator<Item = u64>) -> Vec<Call> {
    ids.into_iter().map(|id| Call::ObjGet(obj_get(id))).collect()
}

#[tokio::test]
async fn p8_one_batch_of_large_objects() {
    let rig = Rig::start(200).await;
    for calls in [gets([0; 1000]), gets((0..1000).map(|n| n % 200))] {
        let replies = rig.pair.client().batch(calls).await.unwrap();
        assert_eq!(
            replies.iter().filter(|reply| error_in(reply).is_none()).count(),
            (4 << 20) / LARGE
        );
    }
    rig.holds("1,000 gets of 1 MB in a batch").await;
}

#[tokio::test]
async fn p8_pipelines_that_are_never_read() {
    let rig = Rig::start(4).await;
    let open = async |number: u64| {
        let mut pipeline = rig.pair.client().try_pipeline().await.ok()?;
        pipeline.try_send(gets([number % 4; 50])).await.then_some(pipeline)
    };
    let _deaf = join_all((0..1000).map(open)).await;
    rig.until_quiet().await;
    rig.holds("1,000 unread pipelines").await;
    assert!(http::metric(rig.pair.follower.admin(), "tao_stalled_calls_total").await > 0.0);
}

#[tokio::test]
async fn p8_batches_that_are_never_read() {
    let rig = Rig::start(4).await;
    let operations =
        gets(0..3).into_iter().map(|call| Operation { call: Some(call), ..Default::default() });
    let request = BatchRequest { operations: operations.collect() };
    // As a stream, the reply is read only when it is asked for.
    let send = async |client: Client| {
        let mut grpc = tonic::client::Grpc::new(client.channel);
        grpc.ready().await.unwrap();
        let codec = tonic_prost::ProstCodec::<_, BatchResponse>::default();
        let path = "/tao.v1.TaoService/Batch".parse().unwrap();
        grpc.server_streaming(tonic::Request::new(request.clone()), path, codec).await
    };
    let clients: Vec<_> = (0..40).map(|_| rig.pair.client()).collect();
    let _deaf = join_all(clients.iter().cycle().take(400).cloned().map(send)).await;
    rig.until_quiet().await;
    rig.holds("400 unread batches").await;
}

#[tokio::test]
async fn p8_pipelines_that_have_carried_large_messages_do_not_keep_their_memory() {
    let (rig, mut open) = (Rig::start(1).await, Vec::new());
    let client = rig.pair.client();
    for _ in 0..300 {
        let mut pipeline = client.pipeline().await;
        pipeline
            .send([Call::ObjGet(obj_get(0)), Call::ObjAdd(obj_add(1, "unknown", sized(LARGE)))])
            .await;
        let outcomes = pipeline.receive(2).await;
        assert_eq!(error_in(&outcomes[0].1), None);
        assert_eq!(error_in(&outcomes[1].1).unwrap().reason, "UNKNOWN_TYPE");
        open.push(pipeline);
    }
    rig.holds("300 idle pipelines that have each sent and read 1 MB").await;
}

#[tokio::test]
async fn p8_queries_of_many_cold_counts() {
    let rig = Rig::start(1).await;
    let query = async |number: u64| {
        let step = |half: u64| Step {
            name: format!("half {half}"),
            ids: (0..10_000).map(|n| number * 20_000 + half * 10_000 + n).collect(),
            read: Some(Read::Count(ReadCounts { atype: "likes".into() })),
            ..Default::default()
        };
        let started = Instant::now();
        rig.pair
            .client()
            .query(vec![step(0), step(1)], None)
            .await
            .map_err(|error| (error, started.elapsed()))
    };
    let refusals: Vec<_> =
        join_all((0..100).map(query)).await.into_iter().filter_map(Result::err).collect();
    assert!(refusals.iter().all(|(error, _)| error.reason == "OVERLOADED"), "{refusals:?}");
    let slowest = refusals.iter().map(|(_, time)| *time).max().unwrap_or_default();
    println!("{} of 100 queries were refused, the last after {slowest:.1?}", refusals.len());
    assert!(refusals.len() < 100 && query(100).await.is_ok());
    rig.holds("100 queries of 20,000 cold counts").await;
}

#[tokio::test]
async fn p8_many_large_writes_at_once() {
    let rig = Rig::start(1).await;
    let (shared, apart) = (rig.pair.client(), || rig.pair.client().stub());
    let stubs = (0..400).map(|_| apart()).chain((0..400).map(|_| shared.stub()));
    let stubs: Vec<_> = stubs.chain((0..400).map(|_| apart().send_compressed(Gzip))).collect();
    for some in stubs.chunks(400) {
        let write = async |stub: &TaoServiceClient<_>| {
            let request = obj_add(rand::random(), "note", sized(LARGE));
            stub.clone().obj_add(request).await.err().map(|status| status.code())
        };
        let errors: Vec<_> = join_all(some.iter().map(write)).await.into_iter().flatten().collect();
        // On a busy machine, the test itself may stall in a request, which is then reset.
        let is_refusal = |code: &Code| matches!(code, Code::ResourceExhausted | Code::Cancelled);
        assert!(errors.len() < 400 && errors.iter().all(is_refusal), "{:?}", errors.first());
    }
    rig.holds("400 writes of 1 MB: on their own connections, on one, and with gzip").await;
}

#[tokio::test]
async fn p8_an_object_arena_with_a_small_share_stays_within_the_memory() {
    let database = Database::new(Backend::MySql);
    let schema = format!("[object_arena]\nshare = 1\n[assocs.wide]\nshare = 30\n{SCHEMA}");
    let pair = Pair::with_schema(&database, &schema, &["--memory=1MiB"]).await;
    let client = pair.client();
    let edge = |n: u64| AssocAddRequest { fields: sized(2000), ..add(n / 5, "wide", n, 0) };
    client.load(500, (0..1000).map(edge)).await;
    client.load(100, (0..600).map(|id| obj_add(id, "note", sized(5000)))).await;
    client.fields(0).await;
    for id1 in (0..200).cycle().take(600) {
        client.ok(range(id1, "wide", 0, 9)).await;
    }
    for id in (0..600).flat_map(|id| [id, id]) {
        client.fields(id).await;
    }
    let objects = client.report().await.arenas.remove(0);
    assert!(objects.items * 5000 <= 1 << 20, "{objects:?}");
}

#[tokio::test]
async fn p8_callers_without_a_key_cannot_use_up_the_connections() {
    let database = Database::new(Backend::MySql);
    let keys = format!("--keys-file={}", database.write_file("keys", "read r-key\npeer p-key"));
    let pair = Pair::start(&database, &[&keys, "--max-connections=20"]).await;
    let address = pair.follower.address;
    let early = Client::with_key(address, "r-key");
    early.count(1, "likes").await;
    let _silent = join_all((0..50).map(|_| TcpStream::connect(address))).await;
    let strangers: Vec<_> = (0..50).map(|_| Client::new(address)).collect();
    for stranger in &strangers {
        assert_eq!(stranger.refusal(obj_get(1)).await, "UNAUTHENTICATED");
    }
    assert_eq!(
        (Client::with_key(address, "r-key").count(1, "likes").await, early.count(1, "likes").await),
        (0, 0)
    );
}
