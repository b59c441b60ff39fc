//! Bad commands, slow clients, and who may connect.

use futures_util::future::join_all;
use tokio::io::{AsyncReadExt, AsyncWriteExt, BufReader};

use super::{Connection, start};
use crate::harness::{Authority, Backend, Database, Process, failure_of};

const LARGEST: usize = (1 << 20) - 512;

#[tokio::test]
async fn a_refused_command_changes_nothing_and_its_value_is_never_run() {
    let database = Database::new(Backend::Sqlite);
    let [_leader, server] = &start(&database).await;
    let (mut client, key) = (Connection::to(server).await, "k".repeat(250));
    let largest = format!("set {key} 4294967295 9999999999 {LARGEST}|{}", "v".repeat(LARGEST));
    assert_eq!(client.ask(&format!("set a 0 0 1|x|{largest}")).await, "STORED|STORED");
    for (command, reply) in [
        (format!("set {key}k 0 0 9|flush_all"), "CLIENT_ERROR a key is at most 250"),
        (format!("get a {key}k"), "CLIENT_ERROR a key is at most 250"),
        ("set a b 0 0 9|flush_all".into(), "CLIENT_ERROR bad command line format"),
        ("set a 0 0 1|flush_all".into(), "CLIENT_ERROR bad data chunk"),
        ("incr a x".into(), "CLIENT_ERROR invalid numeric delta"),
        (
            format!("set a 0 0 1100000|{}", "flush_all|".repeat(100_000)),
            "SERVER_ERROR object too large",
        ),
        (format!("append {key} 0 0 1|v"), "SERVER_ERROR object too large"),
        ("mg a v".into(), "ERROR"),
        (String::new(), "ERROR"),
    ] {
        let replies = client.ask(&command).await;
        assert!(replies.starts_with(reply) && !replies.contains('|'), "{replies}");
    }
    assert_eq!(client.ask(&format!("get {key}")).await.matches('v').count(), LARGEST);

    let http = "POST / HTTP/1.1\r\nhost: localhost\r\n\r\nflush_all\r\n";
    let slow = "CLIENT_ERROR the command arrives too slowly";
    let endings = [
        (http.as_bytes().to_vec(), "not HTTP"),
        (b"\x16\x03\x01\nflush_all\r\n".to_vec(), "only the text protocol"),
        (vec![b'g'; 2 << 20], "longer than 1 MiB"),
        (b"get a".to_vec(), slow),
        (b"set a 0 0 5\r\nab".to_vec(), slow),
    ];
    join_all(endings.map(async |(bytes, reply)| {
        let mut client = Connection::to(server).await;
        client.send(bytes).await;
        let rest = client.rest().await;
        assert!(rest.contains(reply) && rest.lines().count() == 1, "{rest}");
    }))
    .await;
    assert_eq!(client.ask("get a").await, "VALUE a 0 1|x|END");

    let unheard = format!("set a 0 0 2000000 noreply|{}|get a", "v".repeat(2_000_000));
    assert_eq!(client.ask(&unheard).await, "END");
}

#[tokio::test]
async fn commands_may_arrive_in_any_pieces() {
    let database = Database::new(Backend::Sqlite);
    let [_leader, server] = &start(&database).await;
    let commands = b"set a 0 0 4\r\n\r\n\xff\n\r\nset b c 0 0 2\r\nxx\r\nget  a b\nquit\r\n";
    let expected =
        b"STORED\r\nCLIENT_ERROR bad command line format\r\nVALUE a 0 4\r\n\r\n\xff\n\r\nEND\r\n";
    for size in 1..20 {
        let (mut client, mut replies) = (Connection::to(server).await, Vec::new());
        for piece in commands.chunks(size) {
            client.send(piece).await;
            tokio::time::sleep(std::time::Duration::from_millis(1)).await;
        }
        client.0.read_to_end(&mut replies).await.unwrap();
        assert_eq!(replies, expected, "in pieces of {size}");
    }
}

#[tokio::test]
async fn p8_clients_that_read_nothing_or_stop_sending_hold_bounded_memory() {
    let database = Database::new(Backend::Sqlite);
    let [_leader, server] = &start(&database).await;
    let mut client = Connection::to(server).await;
    let set = format!("set big 0 0 {LARGEST}\r\n{}", "v".repeat(LARGEST));
    client.ask(&format!("{set}|get big")).await;
    let gets = (0..4).map(async |_| {
        Connection::to(server).await.ask(&format!("get no{}", " big".repeat(32))).await
    });
    for replies in join_all(gets).await {
        assert_eq!(replies.matches("VALUE").count(), 32);
    }

    let abuses = [
        format!("get{}\r\n", " big".repeat(1000)),
        format!("gat 0{}\r\n", " big".repeat(1000)),
        set,
        "g".repeat(LARGEST),
    ];
    let abusers = join_all(abuses.iter().cycle().take(400).map(async |bytes| {
        let mut client = Connection::to(server).await;
        _ = client.0.write_all(bytes.as_bytes()).await;
        client
    }))
    .await;
    crate::harness::eventually("the memory is free again", async || {
        client.ask("get big").await.starts_with("VALUE")
    })
    .await;
    assert!(server.peak_resident_mib() < 160.0, "{}", server.peak_resident_mib());
    drop(abusers);
}

#[tokio::test]
async fn beyond_loopback_the_port_needs_mutual_tls_or_insecure() {
    let (database, authority) = (Database::new(Backend::Sqlite), Authority::new());
    let (keys, tls) = (database.write_file("keys", "admin a-key\npeer p-key"), authority.flags());
    let dev = ["tao", "dev", "--db", &database.url, "--listen=127.0.0.1:0", "--admin=127.0.0.1:0"];
    let tls = [&dev[..], &tls.each_ref().map(String::as_str)].concat();
    for flags in [&dev[..], &[&dev[..], &["--keys-file", &keys]].concat(), &tls] {
        let refusal = failure_of(&[flags, &["--memcached=0.0.0.0:0"]].concat()).await;
        assert!(refusal.contains("give --tls-client-ca, or --insecure"), "{refusal}");
    }

    let mutual = ["--memcached=0.0.0.0:0", "--tls-client-ca", &authority.path("ca")];
    let server = Process::start(&[&tls[..], &mutual].concat()).await;
    let port = ([127, 0, 0, 1], server.memcached().port()).into();
    let mut client = Connection(BufReader::new(authority.connect(port, true).await));
    assert_eq!(client.ask("set a 0 0 1|x").await, "STORED");
    let mut stranger = authority.connect(port, false).await;
    _ = stranger.write_all(b"get a\r\n").await;
    assert!(stranger.read_u8().await.is_err());
}
