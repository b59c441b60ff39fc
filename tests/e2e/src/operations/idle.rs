//! What a cluster costs its database while nobody calls, and as it grows old.

use std::time::Duration;

use tao_leader::Clock;
use tao_store::{ReplicationStore, SqlStore};
use tokio::time::{Instant, sleep};

use crate::harness::calls::*;
use crate::harness::{Backend, Database, Pair, SCHEMA, Server, eventually};

/// A third of what ten polls a second cost, at eleven statements and 1,024 rows each.
const MAX_STATEMENTS_PER_SECOND: f64 = 110.0 / 3.0;
const MAX_ROWS_PER_SECOND: f64 = 10_240.0 / 3.0;

#[tokio::test]
async fn an_idle_cluster_costs_little_after_any_number_of_epochs() {
    let server = Server::start(1, None).await;
    let database = server.database();
    let mut rows_per_statement = Vec::new();
    for epochs in [0, 100] {
        let store = SqlStore::lazy(&database.url.parse().unwrap());
        for _ in 0..epochs {
            store.start_epoch(Clock::default().unix_us()).await.unwrap();
        }
        let pair = Pair::start(&database, &[]).await;
        pair.client().ok(add(1, "likes", epochs, 0)).await;
        sleep(Duration::from_secs(4)).await;

        let mut dba = server.session().await;
        let mut counters = async || {
            let statements = dba.number("SHOW GLOBAL STATUS LIKE 'Questions'").await;
            [statements, dba.number("SHOW GLOBAL STATUS LIKE 'Innodb_rows_read'").await]
        };
        let (started, before) = (Instant::now(), counters().await);
        sleep(Duration::from_secs(6)).await;
        let (after, seconds) = (counters().await, started.elapsed().as_secs_f64());
        let [statements, rows] = [0, 1].map(|at| (after[at] - before[at]) as f64 / seconds);
        println!(
            "idle after {epochs} epochs: {statements:.0} statements and {rows:.0} rows a second"
        );
        assert!(statements <= MAX_STATEMENTS_PER_SECOND && rows <= MAX_ROWS_PER_SECOND);
        rows_per_statement.push(rows / statements);
    }
    // A busy machine polls less often, so the rates themselves cannot be compared.
    assert!(rows_per_statement[1] < 1.5 * rows_per_statement[0], "{rows_per_statement:?}");
}

#[tokio::test]
async fn mysql_old_records_and_receipts_are_trimmed_under_full_write_load() {
    let database = Database::new(Backend::MySql);
    database.open(Some(SCHEMA)).await.unwrap();
    let numbers = "tao_shards s JOIN tao_shards n ON n.shard < 64";
    database
        .sql(&format!(
            "INSERT INTO tao_log SELECT s.shard, n.shard + 1, 0, 0, x'00' FROM {numbers}; \
             INSERT INTO tao_receipts SELECT s.shard, n.shard, REPEAT('r', 16), 0, REPEAT('f', 16), '' FROM {numbers}; \
             UPDATE tao_shards SET position = 64"
        ))
        .await;
    let pair = Pair::start(&database, &["TAO_LOG_RETENTION=1m"]).await;
    let client = pair.client();
    let like = |_| AssocAddRequest {
        request_id: uuid(),
        ..add(rand::random(), "likes", rand::random(), 0)
    };
    let write = async {
        loop {
            client.load(256, (0..256).map(like)).await;
        }
    };
    let is_trimmed = async || {
        sleep(Duration::from_millis(500)).await;
        let log = database.sql("SELECT COUNT(*) FROM tao_log WHERE position <= 64").await;
        log == [0]
            && database.sql("SELECT COUNT(*) FROM tao_receipts WHERE saved_ms = 0").await == [0]
    };
    tokio::select! { () = eventually("the old rows are gone", is_trimmed) => {} () = write => {} }
    assert!(database.rows_in("tao_receipts").await > 0, "the new ones stay");
}
