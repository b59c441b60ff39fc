//! The binaries as users run them: settings, start-up errors, health and `kill -9`.

use std::collections::BTreeSet;

use futures_util::future::join_all;
use parking_lot::Mutex;
use tonic_health::pb::health_check_response::ServingStatus;
use tonic_health::pb::{HealthCheckRequest, health_client::HealthClient};

use crate::harness::calls::*;
use crate::harness::{Backend, Client, Database, Process, SCHEMA, eventually, failure_of, http};

on_every_backend!(
    p1_kill_9_loses_no_acknowledged_write,
    a_database_of_a_newer_format_is_refused_untouched
);

const ANY_PORT: &str = "--listen=127.0.0.1:0";

async fn is_serving(client: &Client) -> bool {
    let response =
        HealthClient::new(client.channel.clone()).check(HealthCheckRequest::default()).await;
    response.unwrap().into_inner().status() == ServingStatus::Serving
}

async fn p1_kill_9_loses_no_acknowledged_write(backend: Backend) {
    let database = Database::new(backend);
    let schema = database.write_file("schema.toml", SCHEMA);
    let acknowledged = Mutex::new(BTreeSet::new());
    for round in 0..4 {
        let leader =
            Process::start(&["tao-leader", ANY_PORT, "--db", &database.url, "--schema", &schema])
                .await;
        let follower =
            Process::start(&["tao-follower", ANY_PORT, "--leader", &leader.address.to_string()])
                .await;
        let client = Client::new(follower.address);
        eventually("the follower is ready", async || is_serving(&client).await).await;

        let stored: BTreeSet<_> = id2s(&client.list(1, "likes", 6000).await).into_iter().collect();
        assert!(stored.is_superset(&acknowledged.lock()));
        assert_eq!(client.count(1, "likes").await, stored.len() as u64);
        assert_eq!(
            database.rows_in("tao_assocs").await,
            2 * stored.len() as i64,
            "each has its inverse"
        );

        let write = async |writer: u64| {
            for id2 in (round << 32 | writer << 24..).take(100_000) {
                let Ok(_) = client.try_to(add(1, "likes", id2, 0)).await else { return };
                acknowledged.lock().insert(id2);
            }
        };
        let kill = async {
            eventually("writes flow", async || acknowledged.lock().len() > stored.len() + 40).await;
            leader.kill_9().await;
        };
        tokio::join!(join_all((0..8).map(write)), kill);
    }
}

async fn a_database_of_a_newer_format_is_refused_untouched(backend: Backend) {
    let database = Database::new(backend);
    database.open(None).await.unwrap();
    database.sql("INSERT INTO tao_migrations VALUES (99)").await;
    let schema = database.write_file("schema.toml", SCHEMA);
    let line =
        failure_of(&["tao-leader", ANY_PORT, "--db", &database.url, "--schema", &schema]).await;
    assert!(line.contains("it has format 99") && !line.contains("hunter2"), "{line}");
    assert_eq!(
        (database.rows_in("tao_schemas").await, database.rows_in("tao_types").await),
        (1, 0)
    );
}

#[tokio::test]
async fn dev_loads_the_sample_once_and_keeps_data_across_a_restart() {
    let scratch = Database::new(Backend::Sqlite);
    let args = ["tao", "dev", ANY_PORT, "--data-dir", scratch.dir.path().to_str().unwrap()];
    let dev = Process::start(&args).await;
    let client = Client::new(dev.address);
    assert_eq!((client.count(1, "friend").await, client.count(101, "liked_by").await), (3, 3));
    assert!(dev.output().contains(&format!("'{}' tao.v1.TaoService/ObjGet", dev.address)));
    client.ok(delete(1, "friend", 2)).await;
    dev.kill_9().await;

    let schema = scratch.write_file("schema.toml", SCHEMA);
    let dev = Process::start(&args).await;
    assert_eq!(Client::new(dev.address).count(1, "friend").await, 2);
    let own = Process::start(&[&args[..], &["--schema", &schema]].concat()).await;
    assert_eq!(Client::new(own.address).count(1, "friend").await, 0);
}

#[tokio::test]
async fn a_bad_start_ends_with_one_clear_line_and_no_password() {
    let (database, mysql) = (Database::new(Backend::Sqlite), Database::new(Backend::MySql));
    database.open(Some(SCHEMA)).await.unwrap();
    let taken = tokio::net::TcpListener::bind("127.0.0.1:0").await.unwrap();
    let taken = taken.local_addr().unwrap().to_string();
    let bad_schema = database.write_file("bad.toml", "[objects.user.fields]\nage = \"number\"");
    let unsafe_schema = database.write_file("unsafe.toml", &SCHEMA.replace("\"bool\"", "\"int\""));
    let bad_config = database.write_file("config.toml", "db = mysql://me:s3cret@db/x");
    let odd_config = database.write_file("odd.toml", "memroy = \"1GiB\"");
    let server = mysql.url.split_once('@').unwrap().1;
    let no_access = format!("mysql://me:s3cret@{server}%20");
    let not_a_database = format!("sqlite://{}", database.write_file("text.db", SCHEMA));
    let db = format!("--db={}", database.url);

    let cases: [(&[&str], &str); 16] = [
        (&["tao-leader", ANY_PORT], "--db <URL>"),
        (
            &["tao-leader", ANY_PORT, "mysql://me:s3cret@db/x"],
            "unexpected argument 'mysql://***@db/x'",
        ),
        (
            &["tao-leader", ANY_PORT, "--db=postgres://me:s3cret@db/x"],
            "starts with mysql:// or sqlite://",
        ),
        (
            &["tao-leader", ANY_PORT, "--db=mysql://me:s3cret@db:port/x"],
            "mysql://USER:PASSWORD@HOST:PORT/DATABASE",
        ),
        (&["tao-leader", ANY_PORT, "--db", &no_access], &format!("cannot use mysql://{server}")),
        (&["tao-leader", ANY_PORT, "--db", &not_a_database], "not a database"),
        (
            &["tao-leader", ANY_PORT, &db, "--schema", &bad_schema],
            "bad.toml: line 2: a field's type is",
        ),
        (
            &["tao-leader", ANY_PORT, &db, "--schema", &unsafe_schema],
            "field open cannot change from bool to int",
        ),
        (
            &["tao-leader", ANY_PORT, &db, "--schema=nowhere.toml"],
            "cannot read --schema nowhere.toml",
        ),
        (&["tao-leader", ANY_PORT, &db, "--memory=256"], "with its unit"),
        (&["tao-leader", ANY_PORT, "--config", &bad_config], "config.toml: line 1"),
        (&["tao-leader", ANY_PORT, &db, "--admin", &taken], "give --admin a free HOST:PORT"),
        (
            &["tao-follower", ANY_PORT, "--config", &odd_config],
            "no setting \"memroy\"; use one of: listen, leader, memcached, memory",
        ),
        (
            &["tao-follower", ANY_PORT, "--leader=7071"],
            "'--leader <ADDR>': \"7071\" is not an address",
        ),
        (&["tao", "dev", &db, "--listen", &taken], "give --listen a free HOST:PORT"),
        (&["tao", "dev", "--lisen=x"], "a similar argument exists: '--listen'"),
    ];
    for (args, expected) in cases {
        let line = failure_of(args).await;
        assert!(
            line.starts_with("error: ") && line.contains(expected) && !line.contains("s3cret"),
            "{args:?}: {line}"
        );
    }
}

#[tokio::test]
async fn flags_beat_variables_which_beat_the_config_file() {
    let database = Database::new(Backend::Sqlite);
    let text = format!(
        "\u{feff}listen = '127.0.0.1:0'\r\ndb = '{}'\r\nmemory = '1MiB'\r\nlog-retention = '5m'",
        database.url
    );
    let config = format!("TAO_CONFIG={}", database.write_file("config.toml", &text));
    let cases: [(&[&str], u64); 3] =
        [(&[], 1), (&["TAO_MEMORY=2MiB"], 2), (&["TAO_MEMORY=2MiB", "--memory=3MiB"], 3)];
    for (extra, mebibytes) in cases {
        let leader = Process::start(&[&["tao-leader", &config], extra].concat()).await;
        let mut stats =
            stats_service_client::StatsServiceClient::new(Client::new(leader.address).channel);
        assert_eq!(
            stats.get_stats(GetStatsRequest {}).await.unwrap().into_inner().memory_bytes,
            mebibytes << 20
        );
    }
}

#[tokio::test]
async fn a_follower_is_not_ready_until_it_has_a_leader() {
    let silent = tokio::net::TcpListener::bind("127.0.0.1:0").await.unwrap();
    let leader = silent.local_addr().unwrap().to_string();
    let follower =
        Process::start(&["tao-follower", ANY_PORT, "--leader", &leader, "--admin=127.0.0.1:0"])
            .await;
    let client = Client::new(follower.address);
    assert!(!is_serving(&client).await);
    assert_eq!(client.refusal(obj_get(1)).await, "UNREACHABLE");

    for (path, status) in [("/livez", 200), ("/readyz", 503), ("/metrics", 200)] {
        assert_eq!(http::get(follower.admin(), path, "").await.0, status, "{path}");
    }
}
