//! Finishes or undoes the attempts that coordinators have left behind in one database, and deletes
//! the decisions that are no longer needed. Every leader does this, since twice is harmless.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::sync::atomic::Ordering;
use std::time::Duration;

use futures_util::{StreamExt, stream};
use tao_model::{Attempt, Event, Result, Shard};
use tokio::time::Instant;

use super::coordinator;
use super::executor::Executor;
use crate::topology::database::Database;

const INTERVAL: Duration = Duration::from_millis(500);
/// An attempt that has been seen for less than this most likely still has its coordinator. It is
/// measured here, so that another leader's clock does not matter.
const ABANDONED_AFTER: Duration = Duration::from_millis(1500);
const ATTEMPTS_AT_ONCE: usize = 1024;
const DELETE_ROWS: usize = 1024;

pub async fn run(executor: Executor, database: Arc<Database>) {
    let (mut first_seen, mut last_cause) = (BTreeMap::new(), String::new());
    loop {
        tokio::time::sleep(INTERVAL).await;
        if !executor.databases.placement().catalog.layout.has_file()
            || database.check_primary().is_err()
        {
            database.outbox.overdue_commits.store(0, Ordering::Relaxed);
            continue;
        }
        let cause =
            pass(&executor, &database, &mut first_seen).await.err().map(|error| error.message);
        if let Some(cause) = cause.as_ref().filter(|cause| **cause != last_cause) {
            tracing::warn!("cannot finish some commits yet: {cause}");
        }
        last_cause = cause.unwrap_or_default();
    }
}

async fn pass(
    executor: &Executor,
    database: &Database,
    first_seen: &mut BTreeMap<Attempt, Instant>,
) -> Result<()> {
    let Database { store, outbox, .. } = database;
    for attempts in outbox.take_finished().chunks(DELETE_ROWS) {
        database.run(store.delete_decisions(attempts)).await?;
    }
    let (unfinished, now) = (database.run(store.unfinished()).await?, Instant::now());
    let mut attempts: BTreeMap<_, Vec<Shard>> =
        unfinished.decisions.into_iter().map(|it| (it, Vec::new())).collect();
    for (shard, locks) in unfinished.locks {
        attempts.entry(locks.owner.attempt).or_default().push(shard);
    }
    *first_seen =
        attempts.keys().map(|it| (*it, first_seen.get(it).copied().unwrap_or(now))).collect();
    attempts.retain(|attempt, _| now - first_seen[attempt] >= ABANDONED_AFTER);
    let settle = |(attempt, shards)| async move {
        if coordinator::settle(executor, attempt, shards).await? {
            tracing::debug!(name: Event::AbandonedCommitFinished.into_str(), "an abandoned commit was finished");
        } else {
            tracing::debug!(name: Event::AbandonedCommitUndone.into_str(), "an abandoned commit was undone");
        }
        outbox.recovered_commits.fetch_add(1, Ordering::Relaxed);
        Ok(())
    };
    // A failure of one attempt must not hold up the others.
    let results = stream::iter(attempts).map(settle).buffer_unordered(ATTEMPTS_AT_ONCE);
    let failures: Vec<_> =
        results.filter_map(|result: Result<()>| std::future::ready(result.err())).collect().await;
    outbox.overdue_commits.store(failures.len() as u32, Ordering::Relaxed);
    failures.into_iter().next().map_or(Ok(()), Err)
}
