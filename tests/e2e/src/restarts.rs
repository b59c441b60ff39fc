//! The real binaries stop gracefully, and start warm from a snapshot or else cold.

use std::io::{Read, Write};
use std::path::PathBuf;

use flate2::read::GzDecoder;
use flate2::write::GzEncoder;
use tao_model::{Id, Sharding};
use tao_store::GraphStore;

use crate::harness::calls::*;
use crate::harness::{Backend, Client, Cluster, Database, Process, ROOMY, SCHEMA, eventually};

on_every_backend!(p5_both_servers_start_warm_with_the_writes_that_they_missed);

fn snapshots(database: &Database) -> PathBuf {
    database.dir.path().join("snapshots")
}

async fn launch(binary: &str, database: &Database, flags: &[&str]) -> (Process, Client) {
    let dir = format!("--snapshot-dir={}", snapshots(database).display());
    let process = Process::start(&[&[binary, "--listen=127.0.0.1:0", &dir], flags].concat()).await;
    let client = Client::new(process.address);
    eventually("it is ready", async || client.try_report().await.is_some()).await;
    (process, client)
}

async fn follower_of(cluster: &Cluster, flags: &[&str]) -> (Process, Client) {
    let leader = format!("--leader={}", cluster.leader.address);
    launch("tao-follower", &cluster.database, &[&[leader.as_str()], flags].concat()).await
}

/// One of every kind of entry.
fn reads() -> [Call; 7] {
    [
        Call::ObjGet(obj_get(1)),
        Call::ObjGet(obj_get(2)),
        Call::ObjGet(obj_get(3)),
        Call::AssocCount(count(1, "friend")),
        Call::AssocRange(range(1, "likes", 0, 10)),
        Call::AssocRange(range(2, "likes", 0, 10)),
        Call::AssocGet(get(1, "rated", [0])),
    ]
}

async fn p5_both_servers_start_warm_with_the_writes_that_they_missed(backend: Backend) {
    let cluster = Cluster::start(backend, ROOMY).await;
    let (other, db) = (cluster.client(), format!("--db={}", cluster.database.url));
    other.load(2, [obj_add(1, "note", named("a")), obj_add(2, "place", named("a"))]).await;
    other.load(9, [add(1, "friend", 2, 0), add(1, "likes", 2, 0)]).await;
    other.load(1000, (0..300).map(|id2| add(1, "rated", id2, 0))).await;
    let start = async || {
        let leader = launch("tao-leader", &cluster.database, &[&db]).await;
        let address = format!("--leader={}", leader.0.address);
        (leader, launch("tao-follower", &cluster.database, &[&address]).await)
    };
    let ((mut leader, _), (mut follower, client)) = start().await;
    client.batch(reads()).await.unwrap();
    assert_eq!((follower.stop("TERM").await, leader.stop("TERM").await), (Some(0), Some(0)));

    other.ok(obj_update(1, named("b"))).await;
    other.ok(obj_add(3, "note", named("b"))).await;
    other.load(9, [add(1, "friend", 3, 1), add(1, "likes", 3, 1), add(2, "likes", 3, 1)]).await;
    other.ok(delete(1, "rated", 0)).await;
    let expected = other.batch(reads()).await.unwrap();
    let ((leader, leaders_client), (follower, client)) = start().await;
    assert_eq!(client.batch(reads()).await.unwrap(), expected);
    assert_eq!(client.stats().await.misses, 0, "{}", follower.output());

    follower.kill_9().await;
    std::fs::remove_file(snapshots(&cluster.database).join("follower.snapshot")).unwrap();
    let (_cold, client) =
        launch("tao-follower", &cluster.database, &[&format!("--leader={}", leader.address)]).await;
    assert_eq!(client.batch(reads()).await.unwrap(), expected);
    assert_eq!(leaders_client.report().await.databases[0].fills, 0);
}

#[tokio::test]
async fn a_snapshot_that_is_unfit_means_a_cold_start_and_one_line() {
    let (mut cluster, foreign) = tokio::join!(
        Cluster::start(Backend::Sqlite, ROOMY),
        Cluster::start(Backend::Sqlite, ROOMY)
    );
    let snapshot_of = async |cluster: &Cluster| {
        let (mut follower, client) = follower_of(cluster, &[]).await;
        client.ok(ObjAddRequest { replace: true, ..obj_add(1, "note", named("true")) }).await;
        client.fields(1).await;
        follower.stop("TERM").await;
        std::fs::read(snapshots(&cluster.database).join("follower.snapshot")).unwrap()
    };
    let expect_cold = async |cluster: &Cluster, bytes: &[u8], flags: &[&str], cause: &str| {
        std::fs::write(snapshots(&cluster.database).join("follower.snapshot"), bytes).unwrap();
        let (follower, client) = follower_of(cluster, flags).await;
        let (output, items) = (follower.output(), client.stats().await.items);
        let lines: Vec<_> =
            output.lines().filter(|line| line.contains("follower.snapshot")).collect();
        assert!(items == 0 && lines.len() == 1 && lines[0].contains(cause), "{cause}: {output}");
        assert_eq!(client.fields(1).await, Some(named("true")));
    };
    let good = snapshot_of(&cluster).await;
    let mut altered = good.clone();
    altered[good.windows(4).rposition(|bytes| bytes == b"true").unwrap()] = b'T';
    let (mut content, mut newer) = (Vec::new(), GzEncoder::new(Vec::new(), Default::default()));
    GzDecoder::new(good.as_slice()).read_to_end(&mut content).unwrap();
    // The format is the first field of the header, which follows its length.
    content[5] = 2;
    newer.write_all(&content).unwrap();
    for (bytes, cause) in [
        (&good[..good.len() - 1], "cut short"),
        (&[], "cut short"),
        (&altered, "damaged"),
        (b"id1,id2\n1,2\n", "no snapshot"),
        (&newer.finish().unwrap(), "it has format 2"),
        (&snapshot_of(&foreign).await, "another cluster"),
    ] {
        expect_cold(&cluster, bytes, &[], cause).await;
    }
    tokio::time::sleep(std::time::Duration::from_millis(200)).await;
    expect_cold(&cluster, &good, &["--snapshot-max-age=100ms"], "older than").await;
    cluster.options.restored = true;
    cluster.restart_leader(SCHEMA).await;
    expect_cold(&cluster, &good, &[], "another epoch").await;
    let good = snapshot_of(&cluster).await;
    cluster.restart_leader(&format!("[objects.new]\n{SCHEMA}")).await;
    cluster.options.restored = false;
    expect_cold(&cluster, &good, &[], "another schema").await;
}

#[tokio::test]
async fn a_full_disk_stops_no_serving_and_the_last_periodic_snapshot_survives_a_crash() {
    let cluster = Cluster::start(Backend::Sqlite, ROOMY).await;
    let dir = snapshots(&cluster.database);
    std::fs::create_dir(&dir).unwrap();
    std::os::unix::fs::symlink("/dev/full", dir.join("follower.snapshot.new")).unwrap();
    let (follower, client) =
        follower_of(&cluster, &["--snapshot-interval=100ms", "TAO_LOG=tao=debug"]).await;
    eventually("a save fails", async || follower.output().contains("No space left")).await;
    client.ok(obj_add(1, "note", named("a"))).await;
    client.fields(1).await;
    eventually("a later one succeeds", async || follower.output().contains("saved 1 entries"))
        .await;
    follower.kill_9().await;
    assert_eq!(follower_of(&cluster, &[]).await.1.stats().await.items, 1);
}

#[tokio::test]
async fn p1_a_stop_answers_the_calls_under_way_and_ends_the_streams() {
    let cluster = Cluster::start(Backend::Sqlite, ROOMY).await;
    let (mut follower, client) = follower_of(&cluster, &["--drain-timeout=1m"]).await;
    let (mut pipeline, mut watch) = (client.pipeline().await, client.watch_from("").await);
    let mut health = tonic_health::pb::health_client::HealthClient::new(client.channel.clone());
    let _probe = health.watch(tonic_health::pb::HealthCheckRequest::default()).await.unwrap();
    cluster.hooks.commits.close();
    pipeline.send([Call::ObjAdd(obj_add(1, "note", named("a")))]).await;
    cluster.hooks.commits.reached().await;
    let finish = async {
        assert!(watch.failure().await.message.contains("shutting down"));
        cluster.hooks.commits.open();
        assert!(matches!(pipeline.receive(1).await[..], [(0, Reply::ObjAdd(_))]));
        assert_eq!(
            pipeline.responses.message().await.unwrap_err().code(),
            tonic::Code::Unavailable
        );
    };
    assert_eq!(tokio::join!(follower.stop("TERM"), finish).0, Some(0));
    assert!(!follower.output().contains("work left"), "{}", follower.output());
}

#[tokio::test]
async fn a_stop_keeps_its_deadline_and_does_not_wait_for_a_leader() {
    let cluster = Cluster::start(Backend::Sqlite, ROOMY).await;
    let (mut follower, client) = follower_of(&cluster, &["--drain-timeout=100ms"]).await;
    let store = cluster.database.open(None).await.unwrap();
    let _locked = store.begin(&[Sharding::default().shard(Id(1))].into()).await.unwrap();
    let mut pipeline = client.pipeline().await;
    pipeline.send([Call::ObjDelete(obj_delete(1)), Call::ObjGet(obj_get(2))]).await;
    pipeline.receive(1).await;
    assert!(follower.stop("TERM").await == Some(0) && follower.output().contains("work left"));

    let nobody = format!("--leader={}", follower.address);
    let mut waiting = Process::start(&["tao-follower", "--listen=127.0.0.1:0", &nobody]).await;
    assert!(waiting.stop("TERM").await == Some(0) && !waiting.output().contains("work left"));
}
