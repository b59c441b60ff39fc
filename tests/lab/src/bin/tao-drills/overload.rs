//! A cold start with far more misses than the databases can serve. They are put far away for this,
//! since two cores cannot offer ten times what MySQL serves on loopback.

use std::cell::Cell;
use std::time::Duration;

use anyhow::{Context, ensure};
use futures_util::{StreamExt, stream};
use sqlx::{Connection, MySqlConnection};
use tao_client::Reason;
use tao_lab::Delay;
use tokio::time::Instant;

use crate::cluster::{Cluster, MAX_QUERIES, USERS};
use crate::load::{failed, offer, percentile_ms};

const ROUND_TRIP: Duration = Duration::from_millis(320);
const CAP: usize = 4;
/// The users that are read.
const KEYS: u64 = 6000;
const SECONDS: u64 = 20;

pub async fn run(cluster: &mut Cluster) -> anyhow::Result<String> {
    let direct = cluster.direct();
    let wires = [Delay::start(direct[0]).await?, Delay::start(direct[1]).await?];
    cluster.apply(wires.each_ref().map(|wire| wire.address), CAP).await?;
    let start_cold = async |cluster: &mut Cluster| {
        wires.iter().for_each(|wire| wire.set_round_trip(Duration::ZERO));
        cluster.restart().await?;
        wires.iter().for_each(|wire| wire.set_round_trip(ROUND_TRIP));
        anyhow::Ok(())
    };
    start_cold(cluster).await?;
    let capacity = capacity(cluster).await?;
    start_cold(cluster).await?;

    let (client, peak) = (cluster.client().await?, Cell::new(0));
    let reads = offer(10 * capacity, SECONDS, async |_| {
        client.obj_get(rand::random_range(0..KEYS)).await.map(drop)
    });
    let samples = tokio::select! {
        samples = reads => samples,
        failure = watch_queries(cluster.databases[0].url(), &peak) => return failure,
        failure = watch_queries(cluster.databases[1].url(), &peak) => return failure,
    };
    (cluster.followers, cluster.leaders) = Default::default();
    cluster.apply(direct, MAX_QUERIES).await?;

    let (refused, peak) = (failed(&samples), peak.get());
    ensure!((1..=CAP as i64).contains(&peak), "a database had {peak} queries at once");
    let mut errors = refused.iter().filter_map(|sample| sample.error.as_ref());
    let other =
        errors.find(|error| error.reason != Reason::Overloaded || error.retry_after.is_none());
    ensure!(other.is_none(), "not a refusal with a hint: {other:?}");
    let last = refused.last().context("nothing was refused")?.due;
    ensure!(last < (SECONDS - 2) as f64, "the cluster did not recover");
    Ok(format!(
        "{} reads a second against {capacity}. MySQL's counters show {peak} queries at once, \
         under a cap of {CAP}. {} reads were refused, half of them within {:.0} ms and 90% \
         within {:.0} ms. The last refusal came after {last:.1} s",
        10 * capacity,
        refused.len(),
        percentile_ms(refused.iter().copied(), 50),
        percentile_ms(refused.iter().copied(), 90),
    ))
}

/// Misses a second, with enough always waiting to fill every batch.
async fn capacity(cluster: &Cluster) -> anyhow::Result<u64> {
    let client = cluster.client().await?.no_fill();
    let reads =
        stream::iter((0..USERS).cycle()).map(|id| client.obj_get(id)).buffer_unordered(1000);
    let measure = async {
        tokio::time::sleep(Duration::from_secs(2)).await;
        let (before, started) = (cluster.fills().await?, Instant::now());
        tokio::time::sleep(Duration::from_secs(5)).await;
        Ok(((cluster.fills().await? - before) as f64 / started.elapsed().as_secs_f64()) as u64)
    };
    tokio::select! {
        rate = measure => rate,
        () = reads.for_each(async |_| {}) => anyhow::bail!("the reads ended"),
    }
}

/// A miss's statement is in MySQL only for a moment, but takes its permit for a whole round trip. So
/// the statements that MySQL counts in a second show how many permits were in use at least.
///
/// Returns only if it fails.
async fn watch_queries(url: &str, peak: &Cell<i64>) -> anyhow::Result<String> {
    let sql = "SELECT CAST(COALESCE(SUM(count_star), 0) AS SIGNED) \
               FROM performance_schema.events_statements_summary_by_digest \
               WHERE digest_text LIKE 'SELECT%`tao_objects`%'";
    let mut connection = MySqlConnection::connect(url).await?;
    let mut count = async || sqlx::query_scalar::<_, i64>(sql).fetch_one(&mut connection).await;
    loop {
        let (started, before) = (Instant::now(), count().await?);
        tokio::time::sleep(Duration::from_secs(1)).await;
        let statements = (count().await? - before) as f64;
        let most_for_a_permit = started.elapsed().div_duration_f64(ROUND_TRIP) + 1.0;
        peak.update(|peak| peak.max((statements / most_for_a_permit).ceil() as i64));
    }
}
