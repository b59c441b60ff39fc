//! Rows and tables that someone else holds, and a leader that freezes with its shards.

use std::time::Duration;

use futures_util::future::join_all;
use tao_model::{Id, Sharding};
use tokio::time::{Instant, sleep};

use super::{error_in, until_logged};
use crate::harness::calls::*;
use crate::harness::{
    Backend, Client, Database, Pair, Process, SCHEMA, Server, Session, eventually,
};

/// 400 pairs a second for eight seconds, none on the shard of id 1. Each must succeed.
async fn write_elsewhere(client: &Client) -> Duration {
    let is_elsewhere =
        |id: &u64| Sharding::default().shard(Id(*id)) != Sharding::default().shard(Id(1));
    let anywhere = || std::iter::repeat_with(rand::random).find(is_elsewhere).unwrap();
    let write = async |number: u64| {
        sleep(Duration::from_micros(2500 * number)).await;
        let started = Instant::now();
        // An association without an inverse needs no row of its id2.
        let (atype, id2) =
            if number.is_multiple_of(100) { ("viewed", 1) } else { ("likes", anywhere()) };
        client.ok(add(anywhere(), atype, id2, 0)).await;
        started.elapsed()
    };
    let mut times = join_all((0..3200).map(write)).await;
    times.sort_unstable();
    times[times.len() / 2]
}

/// While `lock` is held, `blocked` is sent twice a second and fails, and no other write does.
/// Returns the message of its first failure.
async fn only_the_writes_that_need_it_fail(lock: &str, blocked: Call) -> String {
    let database = Database::new(Backend::MySql);
    let pair = Pair::start(&database, &[]).await;
    let client = pair.client();
    client.ok(obj_add(1, "place", named("old"))).await;
    client.ok(add(1, "viewed", 1, 0)).await;
    let mut dba = Session::open(&database.url).await;
    dba.run(lock).await;

    let knock = async |number: u32| {
        sleep(Duration::from_millis(500) * number).await;
        client.unary(blocked.clone()).await
    };
    let (median, replies) = tokio::join!(write_elsewhere(&client), join_all((0..8).map(knock)));
    println!("{lock}: the median of 3,200 other writes was {median:.1?}");
    for reply in &replies {
        assert_eq!(error_in(reply).map(|error| &*error.reason), Some("UNREACHABLE"), "{reply:?}");
    }

    assert_eq!(pair.leader_client().report().await.databases[0].write_fault, "");

    let release = async {
        sleep(Duration::from_millis(300)).await;
        dba.run("COMMIT; UNLOCK TABLES").await;
    };
    assert_eq!(error_in(&tokio::join!(client.unary(blocked.clone()), release).0), None);
    error_in(&replies[0]).unwrap().message.clone()
}

fn update() -> Call {
    Call::ObjUpdate(obj_update(1, named("new")))
}

#[tokio::test]
async fn mysql_a_locked_object_stops_only_its_own_writes() {
    let lock = "BEGIN; SELECT 1 FROM tao_objects WHERE shard = 1 AND id = 1 FOR UPDATE";
    let message = only_the_writes_that_need_it_fail(lock, update()).await;
    assert!(message.contains("has locked"), "{message}");
}

#[tokio::test]
async fn mysql_a_locked_shard_stops_only_its_own_writes() {
    let lock = "BEGIN; SELECT 1 FROM tao_shards WHERE shard = 1 FOR UPDATE";
    only_the_writes_that_need_it_fail(lock, Call::AssocAdd(add(1, "likes", 900, 0))).await;
}

#[tokio::test]
async fn mysql_a_locked_table_stops_only_the_writes_that_need_it() {
    only_the_writes_that_need_it_fail("LOCK TABLES `order` WRITE", update()).await;
}

#[tokio::test]
async fn mysql_a_locked_gap_stops_only_the_inserts_into_it() {
    let lock = "BEGIN; SELECT 1 FROM `order` FOR UPDATE";
    let insert = ObjAddRequest { request_id: uuid(), ..obj_add(1025, "place", named("new")) };
    only_the_writes_that_need_it_fail(lock, Call::ObjAdd(insert)).await;
}

#[tokio::test]
async fn mysql_a_locked_table_fails_only_the_misses_that_need_it() {
    let database = Database::new(Backend::MySql);
    let pair = Pair::start(&database, &[]).await;
    let otype = |id| if id % 10 == 0 { "place" } else { "note" };
    pair.client().load(100, (0..100).map(|id| obj_add(id, otype(id), named("a")))).await;
    let mut dba = Session::open(&database.url).await;
    dba.run("LOCK TABLES `order` WRITE").await;
    let replies = pair.client().batch((0..100).map(|id| Call::ObjGet(obj_get(id)))).await.unwrap();
    for (id, reply) in (0..).zip(&replies) {
        assert_eq!(error_in(reply).is_some(), otype(id) == "place", "{id}: {reply:?}");
    }
    dba.run("UNLOCK TABLES").await;
    eventually("the table is read again", async || pair.client().try_to(obj_get(0)).await.is_ok())
        .await;
}

#[tokio::test]
async fn mysql_a_new_field_waits_for_a_long_query_and_fails_no_write() {
    let database = Database::new(Backend::MySql);
    let pair = Pair::start(&database, &[]).await;
    let client = pair.client();
    let mut analyst = Session::open(&database.url).await;
    analyst.run("BEGIN; SELECT * FROM `order`").await;

    let schema =
        database.write_file("wider.toml", &SCHEMA.replace("open =", "stars = 'int'\nopen ="));
    let addr = format!("--addr={}", pair.follower.address);
    let mut apply = Process::spawn(&["tao", "schema", "apply", &schema, &addr]);
    let write_places = async {
        for id in 0..80 {
            tokio::join!(
                client.ok(obj_add(id, "place", named("a"))),
                sleep(Duration::from_millis(100))
            );
        }
    };
    tokio::join!(write_elsewhere(&client), write_places);
    until_logged(&apply, "waiting: the database is busy: table order cannot be altered").await;
    assert_eq!(client.schema().await.version, 1);
    // An idle leader's own polls are too brief to fill ten samples in a row.
    let is_counted = async || {
        for _ in 0..10 {
            if pair.leader_client().report().await.databases[0].running_queries == 0 {
                return false;
            }
            sleep(Duration::from_millis(10)).await;
        }
        true
    };
    eventually("the waiting ALTER counts against the cap on queries", is_counted).await;

    analyst.run("COMMIT").await;
    assert_eq!(apply.exit_code().await, Some(0), "{}", apply.output());
    client.ok(obj_update(1, field("stars", tao_model::Value::Int(5)))).await;
}

#[tokio::test]
async fn a_leader_that_freezes_while_it_is_sent_rows_loses_its_shards() {
    let server = Server::start(1, None).await;
    let pair = Pair::start(&server.database(), &[]).await;
    let client = pair.client();
    client.load(1, (0..30).map(|id| obj_add(id, "note", sized(1_000_000)))).await;

    server.wire.freeze_after(2 << 20);
    let updates = (0..30).map(|id| Call::ObjUpdate(obj_update(id, named("b"))));
    let freeze = async {
        eventually("the rows are on their way", async || !server.wire.is_open()).await;
        pair.leader.signal("STOP").await;
        let (mut dba, started) = (server.session().await, Instant::now());
        let locked =
            "SELECT COUNT(*) FROM (SELECT 1 FROM graph.tao_shards FOR UPDATE SKIP LOCKED) free";
        assert!(dba.number(locked).await < 1024);
        // MySQL's own time-out is a minute.
        dba.run("SET innodb_lock_wait_timeout = 30; SELECT 1 FROM graph.tao_shards FOR UPDATE")
            .await;
        println!("a frozen leader's shards were free after {:.1?}", started.elapsed());
    };
    tokio::select! {
        () = freeze => {}
        () = async { _ = client.batch(updates).await; std::future::pending().await } => {}
    }
}
