//! Clusters that earlier releases wrote, in `tests/released`. Each has two databases, an epoch, a
//! changed schema, a pending inverse, a receipt, a checkpoint and snapshots.

use std::collections::BTreeSet;
use std::fs::File;
use std::io::{Read, Write};
use std::net::SocketAddr;
use std::path::{Path, PathBuf};

use flate2::Compression;
use flate2::read::GzDecoder;
use flate2::write::GzEncoder;
use prost::Message;
use tao_leader::Clock;
use tao_proto::peer::SnapshotHeader;
use tao_proto::peer::leader_service_client::LeaderServiceClient;

use crate::harness::calls::*;
use crate::harness::{
    Backend, Client, Database, Process, Session, eventually, failure_of, output_of,
};

on_every_backend!(all_that_a_release_has_stored_opens_whole);

async fn all_that_a_release_has_stored_opens_whole(backend: Backend) {
    let entries = std::fs::read_dir(xtask::root().join("tests/released")).unwrap();
    let releases: Vec<PathBuf> =
        entries.map(|it| it.unwrap().path()).filter(|it| it.is_dir()).collect();
    assert!(!releases.is_empty());
    for release in releases {
        open(&release.join(if backend == Backend::MySql { "mysql" } else { "sqlite" }), backend)
            .await;
    }
}

fn unpack(path: &Path) -> Vec<u8> {
    let mut bytes = Vec::new();
    GzDecoder::new(File::open(path).unwrap()).read_to_end(&mut bytes).unwrap();
    bytes
}

/// Records and receipts get the present time, or they would be trimmed for their age.
async fn load(folder: &Path, name: &str, backend: Backend) -> Database {
    let (database, kind) =
        (Database::new(backend), if backend == Backend::MySql { "sql" } else { "db" });
    let bytes = unpack(&folder.join(format!("{name}.{kind}.gz")));
    if backend == Backend::MySql {
        let (server, name) = database.url.rsplit_once('/').unwrap();
        let dump = String::from_utf8(bytes).unwrap();
        Session::open(server)
            .await
            .run(&format!("CREATE DATABASE {name}; USE {name}; {dump}"))
            .await;
    } else {
        std::fs::write(database.dir.path().join("tao.db"), bytes).unwrap();
    }
    let now = Clock::default().unix_ms();
    database
        .sql(&format!(
            "UPDATE tao_log SET logged_ms = {now}; UPDATE tao_receipts SET saved_ms = {now}"
        ))
        .await;
    database
}

/// The same for a snapshot. The time is added to the end of its header, where it overrides the old.
fn copy_snapshot(from: &Path, to: &Path) {
    let bytes = unpack(from);
    let (len, rest) = bytes.split_first_chunk().unwrap();
    let (header, chunks) = rest.split_at(u32::from_le_bytes(*len) as usize);
    let time = SnapshotHeader { saved_ms: Clock::default().unix_ms(), ..Default::default() }
        .encode_to_vec();
    let len = ((header.len() + time.len()) as u32).to_le_bytes();
    let mut out = GzEncoder::new(File::create(to).unwrap(), Compression::none());
    out.write_all(&[&len, header, &time, chunks].concat()).unwrap();
    out.finish().unwrap();
}

async fn open(folder: &Path, backend: Backend) {
    let read = |name: &str| std::fs::read_to_string(folder.join(name)).unwrap();
    let (a, b) = (load(folder, "a", backend).await, load(folder, "b", backend).await);
    assert_eq!(a.rows_in("tao_intents").await, 1);
    for name in ["leader.snapshot", "follower.snapshot"] {
        copy_snapshot(&folder.join(name), &a.dir.path().join(name));
    }
    let checkpoint = format!("--checkpoint={}", a.write_file("checkpoint", &read("checkpoint")));

    // The servers and databases have other addresses than they had.
    let [leader_at, follower_at] = [(); 2].map(|()| xtask::free_address().unwrap());
    let file = format!(
        "regions.here.leaders = ['{leader_at}']\n\
         tiers.web = {{ region = 'here', followers = ['{follower_at}'] }}\n\
         databases.a = {{ region = 'here', shards = '0-3', url = '{}' }}\n\
         databases.b = {{ region = 'here', shards = '4-1023', url = '{}' }}",
        a.url_without_user(),
        b.url_without_user()
    );
    let (db, snapshots) =
        (format!("--db={}", a.url), format!("--snapshot-dir={}", a.dir.path().display()));
    output_of(&["tao", "cluster", "apply", &a.write_file("cluster.toml", &file), &db]).await;
    let start = async |binary: &str, address, source: &str| {
        let listen = format!("--listen={address}");
        let server = Process::start(&[binary, &listen, source, &snapshots]).await;
        eventually("it has read its snapshot", async || server.output().contains(".snapshot"))
            .await;
        let output = server.output();
        assert!(output.contains(": loaded ") && !output.contains("loaded 0 "), "{output}");
        server
    };
    let _leader = start("tao-leader", leader_at, &db).await;
    let follower = start("tao-follower", follower_at, &format!("--leader={leader_at}")).await;
    eventually("the follower is ready", async || follower.output().contains("ready to serve"))
        .await;
    let (client, addr) = (Client::new(follower_at), format!("--addr={follower_at}"));

    eventually("the pending inverse is written", async || client.count(702, "liked_by").await == 1)
        .await;
    let is_in = |text: &str, line: &str| text.lines().any(|found| found == line);
    let export = output_of(&["tao", "export", &addr]).await;
    assert_eq!(BTreeSet::from_iter(export.lines()), read("export.jsonl").lines().collect());
    output_of(&["tao", "audit", &db, &addr]).await;

    let (watch, changes) =
        (Process::spawn(&["tao", "watch", "--json", &checkpoint, &addr]), read("changes.jsonl"));
    assert!(changes.lines().count() > 10);
    let has_all = async || changes.lines().all(|change| is_in(&watch.output(), change));
    eventually("the log is replayed from the checkpoint", has_all).await;

    let request_id = "--request-id=00000000-0000-4000-8000-000000000001";
    let repeat =
        output_of(&["tao", "obj", "add", "note", "text=once", "--json", request_id, &addr]).await;
    assert_eq!(repeat, read("receipt.json"));
    let receipt: serde_json::Value = serde_json::from_str(&repeat).unwrap();
    let (id, token) = (receipt["id"].as_u64().unwrap(), receipt["token"].as_str().unwrap());
    let found = client.ok(ObjGetRequest { options: at_least(token), ..obj_get(id) }).await;
    let version = found.object.unwrap().version;
    assert_eq!(Some(version), receipt["version"].as_u64());
    assert!(client.ok(obj_update(id, named("next"))).await.version > version);

    finalize(&client, [&a, &b], leader_at, [&db, &addr]).await;
    assert_eq!(
        output_of(&["tao", "obj", "add", "note", "text=once", "--json", request_id, &addr]).await,
        repeat
    );
}

/// The new calls are off until the cluster is finalized, and the release's servers are out after it.
async fn finalize(
    client: &Client,
    databases: [&Database; 2],
    leader: SocketAddr,
    [db, addr]: [&str; 2],
) {
    let like = |if_absent| Call::AssocAdd(AssocAddRequest { if_absent, ..add(1, "likes", 709, 0) });
    let commit = || CommitRequest { writes: vec![like(false).into()], ..Default::default() };
    let increment =
        ObjUpdateRequest { increment: [("n".into(), 1)].into(), ..obj_update(1, FieldMap::new()) };
    let calls = [
        Call::Commit(commit()),
        like(true),
        Call::ObjUpdate(increment),
        Call::AssocUpdate(Default::default()),
        Call::ObjLookup(Default::default()),
    ];
    let says_so = |error: &Error| {
        error.reason == "NOT_UPGRADED" && error.message.contains("tao cluster finalize")
    };
    for reply in client.batch(calls).await.unwrap() {
        assert!(matches!(&reply, Reply::Error(error) if says_so(error)), "{reply:?}");
    }
    let schema = client.schema().await.source
        + "\n[objects.tag.fields]\nkey = { type = 'int', unique = true }";
    assert!(says_so(&client.apply_schema(&schema).await.unwrap_err()));
    assert!(failure_of(&["tao", "obj", "new-ids", addr]).await.contains("tao cluster finalize"));

    // The first release sends no level with its streams, and locks shards with this statement.
    let cluster = client.routes().await.cluster_id;
    let subscribe = async || {
        let mut request = tonic::Request::new(tokio_stream::pending());
        request.metadata_mut().insert(tao_proto::CLUSTER_HEADER, cluster.parse().unwrap());
        LeaderServiceClient::new(Client::new(leader).channel).subscribe(request).await.map(drop)
    };
    subscribe().await.unwrap();
    assert!(
        output_of(&["tao", "cluster", "finalize", db, addr])
            .await
            .contains("is now at feature level 2")
    );
    assert!(output_of(&["tao", "cluster", "finalize", db, addr]).await.contains("is already"));
    eventually("the follower has the level", async || client.routes().await.feature_level == 2)
        .await;
    client.ok(commit()).await;
    client.apply_schema(&schema).await.unwrap();
    assert!(subscribe().await.unwrap_err().message().contains("upgrade it"));
    for database in databases.into_iter().filter(|it| it.backend == Backend::MySql) {
        let old_write = "INSERT INTO tao_shards (shard, position) VALUES (1, 0) ON DUPLICATE KEY UPDATE position = position";
        let refusal = Session::open(&database.url).await.try_run(old_write).await.unwrap_err();
        assert!(refusal.to_string().contains("feature_level"), "{refusal}");
    }
}
