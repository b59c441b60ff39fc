//! Purges, caps, expiry, schemas that change under data, and the reads that came with them, on two databases.

mod purge;
mod reads;
mod retention;
mod schemas;

use std::time::Duration;

use futures_util::TryStreamExt;
use futures_util::future::try_join_all;
use tao_client::{Client, NewAssoc, NewObject, SchemaChange, Write};

use tao_model::{Id, Sharding};

use crate::harness::{Backend, LONG_TIMEOUT, Shape, Tiers, eventually, now_ms, output_of};

pub const SCHEMA: &str = include_str!("schema.toml");
/// Ids in the first database and in the second.
const NEAR: u64 = 1;
const FAR: u64 = 700;
const HOUR_MS: i64 = 3_600_000;

pub async fn start(backend: Backend, leaders: usize) -> (Tiers, Client) {
    let mut shape = Shape { leaders, followers: 1, schema: SCHEMA, ..Shape::default() };
    (shape.options.db_timeout, shape.options.lock_timeout) = (LONG_TIMEOUT, LONG_TIMEOUT);
    let tiers = Tiers::start(backend, shape).await;
    let client = tiers.library().await;
    (tiers, client)
}

/// Another id on the shard of [`NEAR`], for each `n`.
fn beside_near(n: u64) -> u64 {
    let sharding = Sharding::default();
    sharding.allocate(sharding.shard(Id(NEAR)), n * sharding.count() as u64).0
}

fn user(id: u64) -> NewObject {
    NewObject::new("user").id(id)
}

fn edge(id1: u64, atype: &str, id2: u64) -> NewAssoc {
    NewAssoc::new(id1, atype, id2)
}

async fn load<W: Write>(client: &Client, writes: impl IntoIterator<Item = W>) {
    try_join_all(writes.into_iter().map(|write| client.write(write))).await.unwrap();
}

/// A whole list's id2s, newest first, as the database has them.
async fn list(client: &Client, id1: u64, atype: &str) -> Vec<u64> {
    client.critical().assoc_stream(id1, atype).map_ok(|it| it.id2).try_collect().await.unwrap()
}

async fn apply(client: &Client, source: &str) {
    client.apply_schema(SchemaChange::new(source).allow_data_loss()).await.unwrap();
}

/// A purge may start another, which one listing of two databases can miss.
async fn wait_for_jobs(client: &Client) {
    for _ in 0..2 {
        eventually("no job is left", async || {
            tokio::time::sleep(Duration::from_millis(100)).await;
            client.jobs(None).await.unwrap().listed.is_empty()
        })
        .await;
    }
}

async fn rows_in(tiers: &Tiers, table: &str) -> i64 {
    tiers.databases[0].rows_in(table).await + tiers.databases[1].rows_in(table).await
}

async fn audit(tiers: &Tiers) {
    output_of(&["tao", "audit", "--grace=100ms", &format!("--db={}", tiers.databases[0].url)])
        .await;
}
