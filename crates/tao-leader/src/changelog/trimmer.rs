//! Deletes old log records and receipts, in small transactions.
//!
//! The trimmer works on a few shards at a time. If it falls behind, it takes as many permits as writes
//! may take. It then catches up, because deleting a row costs less than writing it.

use std::sync::Arc;
use std::time::Duration;

use futures_util::{StreamExt, stream};
use rand::seq::SliceRandom;
use tao_store::{StoreError, TRIM_SHARDS};
use tokio::time::{Instant, sleep_until};

use crate::LeaderOptions;
use crate::topology::database::Database;
use crate::topology::databases::Databases;

pub async fn run(databases: Arc<Databases>, database: Arc<Database>, options: LeaderOptions) {
    let (mut started, mut is_behind) = (Instant::now(), false);
    loop {
        sleep_until(started + options.trim_interval).await;
        started = Instant::now();
        let at_once = if is_behind { database.store.max_writers() } else { 1 };
        if database.check_primary().is_ok()
            && let Err(error) = pass(&databases, &database, &options, at_once).await
        {
            tracing::warn!("cannot trim the log: {error}");
        }
        is_behind = started.elapsed() > options.trim_interval / 2;
    }
}

async fn pass(
    databases: &Databases,
    database: &Arc<Database>,
    options: &LeaderOptions,
    at_once: usize,
) -> Result<(), StoreError> {
    let Database { limiter, store, clock, .. } = &**database;
    let ago = |time: Duration| {
        clock.unix_ms().saturating_sub(time.as_millis().try_into().unwrap_or(i64::MAX))
    };
    let (log_before, receipts_before) =
        (ago(options.log_retention), ago(options.receipt_retention));
    let mut shards = limiter.run(store.shards_to_trim(log_before, receipts_before)).await?;
    shards.retain(|shard| databases.placement().holds(database, *shard));
    // Every leader trims. A random order keeps a shard that cannot be trimmed from holding up the same
    // other shards in every pass.
    shards.shuffle(&mut rand::rng());
    let trim_all = |mut shards: Vec<_>| async move {
        while !shards.is_empty() {
            shards = limiter.run(store.trim(&shards, log_before, receipts_before)).await?;
        }
        Ok(())
    };
    // A failure must not stop the trimming of the other shards.
    let groups: Vec<_> = shards.chunks(TRIM_SHARDS).map(<[_]>::to_vec).collect();
    let results = stream::iter(groups).map(trim_all).buffer_unordered(at_once);
    results.fold(Ok(()), |all, result| std::future::ready(all.and(result))).await
}
