//! Reads that would keep a database busy for long.

use std::time::Duration;

use futures_util::StreamExt;
use futures_util::stream::FuturesUnordered;
use tokio::time::sleep;

use super::error_in;
use crate::harness::calls::*;
use crate::harness::{Backend, Database, Pair, SCHEMA, Server, eventually};

const PAGES: u64 = 700;
const PAGE_ROWS: u32 = 6000;

#[tokio::test]
async fn p8_small_misses_pass_a_heavy_batch_which_ends_with_its_caller() {
    let server = Server::start(1, None).await;
    let pair = Pair::start(&server.database(), &[]).await;
    let client = pair.client();
    client.load(1000, (0..PAGES + u64::from(PAGE_ROWS)).map(|id2| add(1, "rated", id2, 0))).await;
    let before = server.status("Innodb_rows_read").await;
    let rows_read = async || server.status("Innodb_rows_read").await - before;
    let whole = (PAGES * u64::from(PAGE_ROWS)) as i64;

    let options = Some(ReadOptions { no_fill: true, ..Default::default() });
    let page =
        |pos| AssocRangeRequest { options: options.clone(), ..range(1, "rated", pos, PAGE_ROWS) };
    let small_misses = async {
        eventually("the batch is being read", async || rows_read().await > 50_000).await;
        for id1 in 10..20 {
            assert_eq!(client.count(id1, "likes").await, 0);
        }
    };
    // With a minute to wait for the database, nothing is refused for its age.
    tokio::select! {
        () = small_misses => {}
        _ = client.batch((0..PAGES).map(|pos| Call::AssocRange(page(pos)))) => panic!("the batch went first"),
    }
    let mut last = 0;
    while std::mem::replace(&mut last, rows_read().await) + 30_000 < last {
        sleep(Duration::from_secs(1)).await;
    }
    println!("MySQL read {last} rows of a batch of {whole}");
    assert!(last < whole / 2, "{last} rows were read");
}

#[tokio::test]
async fn mysql_a_short_list_is_one_miss_whatever_the_limit() {
    let database = Database::new(Backend::MySql);
    let pair =
        Pair::with_schema(&database, &SCHEMA.replace("limit = 7", "limit = 10000"), &[]).await;
    let client = pair.client();
    client.load(300, (0..303).map(|id2| add(id2 / 300, "viewed", id2, 0))).await;
    for (id1, len) in [(0, 300), (1, 3)].repeat(5) {
        assert_eq!(client.ok(range(id1, "viewed", 0, 10_000)).await.assocs.len(), len);
    }
    assert_eq!(client.stats().await.misses, 2);
}

#[tokio::test]
async fn p8_hits_pass_when_misses_on_a_hung_database_have_all_the_room() {
    let server = Server::start(1, None).await;
    let pair = Pair::start(&server.database(), &["TAO_DB_TIMEOUT=1m"]).await;
    let client = pair.client();
    client.count(0, "likes").await;
    server.wire.freeze();
    let cold = |first: u64| (first..first + 1000).map(|id1| Call::AssocCount(count(id1, "likes")));
    let hits = || vec![Call::AssocCount(count(0, "likes")); 1000];
    let mut batches: FuturesUnordered<_> = (1..=12).map(|n| client.batch(cold(n * 1000))).collect();
    assert_eq!(batches.next().await.unwrap().unwrap_err().reason, "OVERLOADED");

    assert!(client.batch(hits()).await.unwrap().iter().all(|reply| error_in(reply).is_none()));
    let mut pipeline = client.pipeline().await;
    pipeline.send(cold(50_000)).await;
    pipeline.send(hits()).await;
    let outcomes = pipeline.receive(1000).await;
    assert!(outcomes.iter().all(|(tag, reply)| *tag >= 1000 && error_in(reply).is_none()));
}

#[tokio::test]
async fn p8_a_pipelines_hits_pass_any_number_of_misses_on_a_hung_database() {
    let server = Server::start(1, None).await;
    let pair = Pair::start(&server.database(), &["TAO_DB_TIMEOUT=1m"]).await;
    let client = pair.client();
    client.count(0, "likes").await;
    server.wire.freeze();
    let mut pipeline = client.pipeline().await;
    for first in (0..10).map(|thousand| 1 + 1000 * thousand) {
        pipeline.send((first..first + 1000).map(|id1| Call::AssocCount(count(id1, "likes")))).await;
    }
    pipeline.send([Call::AssocCount(count(0, "likes"))]).await;
    assert_eq!(pipeline.receive(1).await, [(10_000, Reply::AssocCount(Default::default()))]);

    server.wire.heal();
    let outcomes = pipeline.receive(10_000).await;
    assert!(outcomes.iter().map(|(tag, _)| *tag).eq(0..10_000));
    assert_eq!(error_in(&outcomes[9999].1), None);
}
