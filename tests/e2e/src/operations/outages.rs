//! Databases that are switched over, take no writes or are not there yet.

use std::time::Duration;

use tokio::time::{Instant, sleep};
use tonic_health::pb::health_check_response::ServingStatus;
use tonic_health::pb::{HealthCheckRequest, health_client::HealthClient};

use super::{ANY_PORT, until_logged, until_written};
use crate::harness::calls::*;
use crate::harness::{
    Backend, Client, Database, Pair, Process, SCHEMA, Server, eventually, http, run,
};

#[tokio::test]
async fn p1_writes_follow_a_switch_over_behind_one_address() {
    let [old, new] = Server::pair(1).await;
    let pair = Pair::start(&old.database(), &[]).await;
    let client = pair.client();
    client.load(1, (0..50).map(|id2| add(1, "rated", id2, 0))).await;

    // This does not stop a user with all rights, as ours is.
    old.run("SET GLOBAL read_only = ON").await;
    assert_eq!(client.refusal(add(1, "rated", 50, 0)).await, "UNREACHABLE");
    new.catch_up_with(&old).await;
    new.run("STOP REPLICA; RESET REPLICA ALL; SET GLOBAL read_only = OFF").await;
    // Long enough for the leader to have connected to the old server again.
    sleep(Duration::from_secs(2)).await;
    old.wire.redirect(new.process.address);

    let started = Instant::now();
    until_written(&client, add(1, "rated", 50, 0)).await;
    println!("writes resumed {:.1?} after a switch-over", started.elapsed());
    let rows = "SELECT COUNT(*) FROM graph.tao_assocs WHERE id1 = 1";
    assert_eq!(
        (old.number(rows).await, new.number(rows).await, client.count(1, "rated").await),
        (50, 51, 51)
    );
    until_logged(&pair.leader, "takes no writes").await;
    until_logged(&pair.leader, "takes writes again").await;
}

#[tokio::test]
async fn a_server_with_innodb_read_only_is_no_primary() {
    let mut server = Server::start(1, None).await;
    let pair = Pair::start(&server.database(), &[]).await;
    pair.client().ok(add(1, "likes", 2, 0)).await;
    server.run("SHUTDOWN").await;
    let restart = move || server.process.restart_with("--innodb-read-only=ON").map(|()| server);
    let _server = tokio::task::spawn_blocking(restart).await.unwrap().unwrap();
    let is_reader = async || {
        let stats = pair.leader_client().report().await.databases.remove(0);
        stats.up && ["replica", "lagging"].contains(&&*stats.role)
    };
    eventually("it counts as read-only", is_reader).await;
    assert_eq!(pair.client().count(2, "liked_by").await, 1);
}

/// `[break, fix]` are run in one session.
async fn is_seen_everywhere([cause, remedy]: [&str; 2], is_writing: bool) {
    let server = Server::start(1, None).await;
    let pair = Pair::start(&server.database(), &[]).await;
    let (admin, addr) = (pair.leader.admin(), format!("--addr={}", pair.follower.address));
    let mut dba = server.session().await;
    dba.run(cause).await;
    let started = Instant::now();
    let keep_writing = async {
        loop {
            assert_eq!(pair.client().refusal(add(1, "likes", 2, 0)).await, "UNREACHABLE");
        }
    };
    let look = async {
        until_logged(
            &pair.leader,
            "ERROR tao_leader::replication::heartbeat: the database takes no writes",
        )
        .await;
        println!("{cause:.40}: logged after {:.1?}", started.elapsed());
        assert_eq!(http::metric(admin, "tao_database_writable").await, 0.0);
        let status = run(&["tao", "status", &addr], b"").await;
        assert!(status.code == Some(1) && status.out.contains("FAILING"), "{status:?}");
        assert!(status.err.contains("the database takes no writes: "), "{status:?}");
    };
    tokio::select! { () = look => {} () = keep_writing, if is_writing => {} }

    dba.run(remedy).await;
    until_logged(&pair.leader, "the database takes writes again").await;
    assert_eq!(http::metric(admin, "tao_database_writable").await, 1.0);
    assert_eq!(run(&["tao", "status", &addr], b"").await.code, Some(0));
    pair.client().ok(add(1, "likes", 2, 0)).await;
}

#[tokio::test]
async fn a_global_read_lock_shows_even_while_nobody_writes() {
    is_seen_everywhere(["FLUSH TABLES WITH READ LOCK", "UNLOCK TABLES"], false).await;
}

/// The trigger gives the error that InnoDB gives when its files cannot grow.
#[tokio::test]
async fn a_full_disk_shows() {
    let full = "CREATE TRIGGER graph.full BEFORE INSERT ON graph.tao_log FOR EACH ROW \
                SIGNAL SQLSTATE 'HY000' SET MYSQL_ERRNO = 1114, MESSAGE_TEXT = 'The table is full'";
    is_seen_everywhere([full, "DROP TRIGGER graph.full"], true).await;
}

#[tokio::test]
async fn a_leader_waits_for_mysql_alive_but_not_ready() {
    let server = Server::start(1, None).await;
    server.wire.cut();
    let [address, admin] = [(); 2].map(|()| xtask::free_address().unwrap());
    let database = server.database();
    let flags = [
        format!("--listen={address}"),
        format!("--admin={admin}"),
        format!("--db={}", server.url()),
    ];
    let schema = database.write_file("schema.toml", SCHEMA);
    let leader =
        Process::spawn(&["tao-leader", &flags[0], &flags[1], &flags[2], "--schema", &schema]);
    until_logged(&leader, "waiting for the database").await;
    let health = async || {
        let mut service = HealthClient::new(Client::new(address).channel);
        service.check(HealthCheckRequest::default()).await.ok().map(|it| it.get_ref().status())
    };
    assert_eq!(health().await, Some(ServingStatus::NotServing));
    assert_eq!(
        (http::get(admin, "/livez", "").await.0, http::get(admin, "/readyz", "").await.0),
        (200, 503)
    );

    server.wire.heal();
    eventually("it is ready", async || health().await == Some(ServingStatus::Serving)).await;
    assert!(Client::new(address).report().await.databases[0].up);
}

#[tokio::test]
async fn servers_outlive_a_hang_up() {
    let database = Database::new(Backend::MySql);
    let mut pair = Pair::start(&database, &[]).await;
    for server in [&pair.leader, &pair.follower] {
        server.signal("HUP").await;
    }
    pair.client().ok(add(1, "likes", 2, 0)).await;
    assert_eq!(
        (pair.follower.stop("TERM").await, pair.leader.stop("TERM").await),
        (Some(0), Some(0))
    );
}

#[tokio::test]
async fn an_empty_variable_is_an_unset_one() {
    let database = Database::new(Backend::MySql);
    let empty = [
        "TAO_OTLP_ENDPOINT=",
        "TAO_MEMORY=",
        "TAO_CONFIG=",
        "TAO_KEYS_FILE=",
        "TAO_LOG=",
        "TAO_RESTORED=",
    ];
    let pair = Pair::start(&database, &empty).await;
    assert_eq!(pair.client().report().await.memory_bytes, 256 << 20);
    let dir = database.dir.path().to_str().unwrap();
    Process::start(&[&["tao", "dev", ANY_PORT, "--data-dir", dir, "TAO_DB="], &empty[..]].concat())
        .await;
}
