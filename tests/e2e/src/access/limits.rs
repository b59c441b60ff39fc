//! Connections that are too many, idle or slow.

use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::TcpStream;

use crate::harness::calls::*;
use crate::harness::{Backend, Client, Cluster, LONG_TIMEOUT, Process, ROOMY, eventually, http};

async fn follower_of(cluster: &Cluster, flag: &str) -> Process {
    let leader = format!("--leader={}", cluster.leader.address);
    let follower = Process::start(&[
        "tao-follower",
        "--listen=127.0.0.1:0",
        "--admin=127.0.0.1:0",
        &leader,
        flag,
    ])
    .await;
    eventually("it is ready", async || follower.output().contains("ready to serve")).await;
    follower
}

async fn until_closed(mut socket: TcpStream) {
    _ = tokio::time::timeout(LONG_TIMEOUT, socket.read_to_end(&mut Vec::new())).await.unwrap();
}

#[tokio::test]
async fn p8_a_connection_beyond_the_limit_is_closed_and_the_others_go_on() {
    let cluster = Cluster::start(Backend::Sqlite, ROOMY).await;
    let follower = follower_of(&cluster, "--max-connections=2").await;
    let [first, second] = [follower.address; 2].map(Client::new);
    assert_eq!((first.count(1, "likes").await, second.count(1, "likes").await), (0, 0));
    until_closed(TcpStream::connect(follower.address).await.unwrap()).await;
    let dropped = async || {
        http::metric(follower.admin(), "tao_connections_dropped_total{cause=\"limit\"}").await
            == 1.0
    };
    eventually("that is counted", dropped).await;
    assert_eq!(first.count(1, "likes").await, 0);
    drop(second);
    eventually("there is room again", async || {
        Client::new(follower.address).try_report().await.is_some()
    })
    .await;
}

#[tokio::test]
async fn p8_silent_and_stalled_peers_are_closed_but_a_quiet_stream_is_not() {
    let cluster = Cluster::start(Backend::Sqlite, ROOMY).await;
    cluster.client().ok(obj_add(1, "note", sized(1_000_000))).await;
    let follower = follower_of(&cluster, "--idle-timeout=3s").await;
    let (mut quiet, mut stalled) = (
        Client::new(follower.address).pipeline().await,
        Client::new(follower.address).pipeline().await,
    );
    stalled.send(vec![Call::ObjGet(obj_get(1)); 100]).await;
    let starts: [(_, &[u8]); 3] = [
        (follower.address, b""),
        (follower.address, b"PRI * HTTP/2.0\r\n"),
        (follower.admin(), b"GET /livez HT"),
    ];
    let hang = async |(address, start): (_, &[u8])| {
        let mut socket = TcpStream::connect(address).await.unwrap();
        socket.write_all(start).await.unwrap();
        until_closed(socket).await;
    };
    futures_util::future::join_all(starts.map(hang)).await;
    let dropped = async || {
        http::metric(follower.admin(), "tao_connections_dropped_total{cause=\"idle\"}").await == 4.0
    };
    eventually("the stalled one is given up too", dropped).await;

    quiet.send([Call::AssocCount(count(1, "likes"))]).await;
    assert!(matches!(quiet.receive(1).await[..], [(0, Reply::AssocCount(_))]));
}
