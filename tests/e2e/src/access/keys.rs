//! Keys inside calls and streams, their reloading, and the tools that send them.

use tao_client::{NewAssoc, Reason};

use super::{KEYS, SECRET, with_keys};
use crate::harness::calls::*;
use crate::harness::{Backend, Client, Database, Process, eventually, failure_of, http, run};

#[tokio::test]
async fn a_read_key_cannot_write_inside_a_batch_or_a_pipeline() {
    let (pair, database) = with_keys(Backend::Sqlite, &[]).await;
    let calls = [
        Call::AssocCount(count(1, "likes")),
        Call::ObjAdd(obj_add(1, "note", named("a"))),
        Call::ObjUpdate(obj_update(1, named("b"))),
        Call::AssocAdd(add(1, "likes", 2, 0)),
        Call::AssocChangeType(Default::default()),
        Call::AssocDelete(delete(1, "likes", 3)),
        Call::ObjDelete(obj_delete(2)),
    ];
    for (key, denied, logged) in [("read-s3cret", 6, 0..1), ("write-s3cret", 0, 3..99)] {
        let client = Client::with_key(pair.follower.address, key);
        let mut pipeline = client.pipeline().await;
        pipeline.send(calls.clone()).await;
        let piped =
            pipeline.receive(calls.len()).await.into_iter().map(|(_, reply)| reply).collect();
        for replies in [piped, client.batch(calls.clone()).await.unwrap()] {
            let is_denied =
                |reply: &&Reply| matches!(reply, Reply::Error(error) if error.code == 7);
            assert!(matches!(replies[0], Reply::AssocCount(_)));
            assert_eq!(replies.iter().filter(is_denied).count(), denied);
        }
        assert!(logged.contains(&database.rows_in("tao_log").await));
    }
}

#[tokio::test]
async fn keys_change_without_a_restart_and_a_withdrawn_one_ends_its_streams() {
    let (pair, database) = with_keys(Backend::Sqlite, &[]).await;
    let [reader, writer, admin, new] = ["read", "write", "admin", "new"]
        .map(|name| Client::with_key(pair.follower.address, &format!("{name}{SECRET}")));
    let (mut watch, mut demoted, mut kept) =
        (reader.watch_from("").await, writer.pipeline().await, admin.pipeline().await);

    database.write_file("keys", &format!("{KEYS}new{SECRET} read"));
    eventually("a bad file is passed over", async || {
        pair.follower.output().contains("line 5: the first word")
    })
    .await;
    assert_eq!(
        (reader.count(1, "likes").await, new.refusal(obj_get(1)).await.as_str()),
        (0, "UNAUTHENTICATED")
    );

    database.write_file(
        "keys",
        "write new-s3cret\nread write-s3cret\nadmin admin-s3cret\npeer rotated-s3cret",
    );
    assert_eq!(watch.failure().await.reason, "UNAUTHENTICATED");
    assert_eq!(demoted.responses.message().await.unwrap_err().code(), tonic::Code::Unauthenticated);
    assert_eq!(writer.refusal(add(1, "likes", 2, 0)).await, "PERMISSION_DENIED");
    eventually("the leader has it too", async || pair.leader.output().contains("read 4 keys"))
        .await;
    eventually("the servers go by their new key", async || {
        new.try_to(add(1, "likes", 2, 0)).await.is_ok()
    })
    .await;
    kept.send([Call::AssocCount(count(1, "likes"))]).await;
    assert_eq!(kept.receive(1).await, [(0, Reply::AssocCount(AssocCountResponse { count: 1 }))]);
}

#[tokio::test]
async fn the_library_and_the_command_send_keys_and_no_secret_is_ever_shown_mysql() {
    let (pair, database) = with_keys(Backend::MySql, &["TAO_LOG=trace"]).await;
    let address = pair.follower.address.to_string();
    let connect = async |key: &str| {
        tao_client::Client::builder()
            .peer_timeout(crate::harness::LONG_TIMEOUT)
            .key(key)
            .connect([&address])
            .await
    };
    let (mut shown, like) =
        (format!("{:?}", tao_client::Client::builder().key(SECRET)), NewAssoc::new(1, "likes", 2));
    for (key, reason) in [
        ("wrong-s3cret", Reason::Unauthenticated),
        ("peer-s3cret", Reason::PermissionDenied),
        ("a s3cret", Reason::Malformed),
    ] {
        let error = connect(key).await.unwrap_err();
        shown += &error.message;
        assert_eq!(error.reason, reason);
    }
    assert_eq!(
        connect("read-s3cret").await.unwrap().assoc_add(like.clone()).await.unwrap_err().reason,
        Reason::PermissionDenied
    );
    connect("write-s3cret\n").await.unwrap().assoc_add(like).await.unwrap();

    let (addr, db) = (format!("--addr={address}"), format!("--db={}", database.url));
    let commands: [(&[&str], &str, i32); 7] = [
        (&["assoc", "count", "1", "likes"], "", 7),
        (&["assoc", "count", "1", "likes"], "read-s3cret", 0),
        (&["obj", "delete", "1"], "read-s3cret", 7),
        (&["import", "assocs", "--atype=likes", "-"], "read-s3cret", 7),
        (&["status"], "read-s3cret", 0),
        (&["audit", "--id=1", &db], "admin-s3cret", 0),
        (&["--help"], "admin-s3cret", 0),
    ];
    for (args, key, code) in commands {
        let ran = run(&[&["tao", &addr, &format!("TAO_KEY={key}")], args].concat(), b"5 6\n").await;
        assert_eq!(ran.code, Some(code), "{args:?}: {ran:?}");
        shown += &(ran.out + &ran.err);
    }
    for server in [&pair.leader, &pair.follower] {
        shown +=
            &http::get(server.admin(), "/metrics", "authorization: Bearer read-s3cret\r\n").await.1;
        shown += &server.output();
    }
    assert!(
        shown.contains("tao_refusals_total{reason=\"PERMISSION_DENIED\"}")
            && shown.contains(" TRACE ")
    );
    assert_eq!(
        shown.lines().find(|line| line.contains("s3cret") || line.contains("hunter2")),
        None
    );
}

#[tokio::test]
async fn only_loopback_is_served_without_keys_and_dev_needs_no_peer_key() {
    let database = Database::new(Backend::Sqlite);
    let db = format!("TAO_DB={}", database.url);
    for server in
        [&["tao-leader", &db][..], &["tao-follower", "--leader=127.0.0.1:1"], &["tao", "dev", &db]]
    {
        for ports in [
            ["--listen=0.0.0.0:0", "--admin=127.0.0.1:0"],
            ["--listen=127.0.0.1:0", "--admin=[::]:0"],
        ] {
            let line = failure_of(&[server, &ports].concat()).await;
            assert!(line.contains("is not on loopback; give --keys-file, or --insecure"), "{line}");
        }
    }
    let open = Process::start(&[
        "tao",
        "dev",
        &db,
        "--listen=0.0.0.0:0",
        "--admin=127.0.0.1:0",
        "TAO_INSECURE=1",
    ])
    .await;
    assert!(
        open.output().contains("takes no keys")
            && open.output().contains(&format!("The console:\n  http://{}", open.admin()))
    );
    open.kill_9().await;

    let keys = database.write_file("keys", "read k");
    let dev = Process::start(&[
        "tao",
        "dev",
        &db,
        "--listen=0.0.0.0:0",
        "--admin=127.0.0.1:0",
        "--keys-file",
        &keys,
    ])
    .await;
    assert_eq!(
        Client::with_key(([127, 0, 0, 1], dev.address.port()).into(), "k").count(1, "friend").await,
        3
    );
}

#[tokio::test]
async fn a_web_page_cannot_read_a_console_without_keys_under_its_own_name() {
    let database = Database::new(Backend::Sqlite);
    let dev = Process::start(&[
        "tao",
        "dev",
        "--db",
        &database.url,
        "--listen=127.0.0.1:0",
        "--admin=127.0.0.1:0",
    ])
    .await;
    for (host, status) in [("localhost:7080", 200), ("[::1]:7080", 200), ("example.com:7080", 403)]
    {
        assert_eq!(
            http::get(dev.admin(), "/api/objects/1", &format!("Host: {host}\r\n")).await.0,
            status
        );
    }
}
