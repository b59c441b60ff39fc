//! Reconciles pairs after another database may have lost its last writes, in a forced promotion or
//! a restore.
//!
//! Every pair that may be affected has a side in this database's log, from about the time of the
//! loss or later. Each such pair is rewritten from its home side, which never harms an intact pair.
//!
//! A shard's log is read only after the writes that are queued for the shard, which closes this race:
//!
//! 1. An add commits on the old primary. Its intent is queued here, and waits for a lock.
//! 2. The add is lost, and this database's log is read without the intent.
//! 3. The intent lands, and leaves a one-sided pair for ever.

use std::collections::BTreeSet;
use std::sync::Arc;
use std::time::Duration;

use futures_util::future::try_join_all;
use futures_util::{StreamExt, TryStreamExt, stream};
use tao_model::{Change, Event, Mark, Position, Result, Shard};

use super::router::Router;
use crate::changelog::Changelog;
use crate::topology::database::Database;
use crate::topology::databases::Databases;
use crate::topology::placement::Placement;

const INTERVAL: Duration = Duration::from_millis(500);
/// Allows for clock skew, and for inverses that were slow to arrive.
const MARGIN_MS: i64 = 60_000;
/// Time for every leader to hear of the new term, and for the old primary's last intents to arrive.
const SETTLING: Duration = Duration::from_secs(2);
const SHARDS_AT_ONCE: usize = 16;

pub async fn run(
    databases: Arc<Databases>,
    changelog: Arc<Changelog>,
    router: Router,
    database: Arc<Database>,
    log_retention: Duration,
) {
    let mut done = BTreeSet::new();
    loop {
        tokio::time::sleep(INTERVAL).await;
        let placement = Arc::clone(&databases.placement());
        for other in placement.databases.iter().filter(|other| !Arc::ptr_eq(other, &database)) {
            let term = other.status.lock().newest_term();
            let age = Duration::from_micros(database.clock.unix_us().saturating_sub(term.number));
            let job = (placement.name(other).to_owned(), term);
            let is_due = term.forked_ms > 0 && age < log_retention && !done.contains(&job);
            if !is_due || database.check_primary().is_err() {
                continue;
            }
            tokio::time::sleep(SETTLING).await;
            let since_ms = term.forked_ms.saturating_sub(MARGIN_MS);
            let jobs = stream::iter(placement.shards_of(&database)).map(|shard| {
                let placement = Arc::clone(&databases.placement());
                reconcile_shard(placement, (&router, &changelog), shard, other, since_ms)
            });
            match jobs.buffer_unordered(SHARDS_AT_ONCE).try_collect().await {
                Ok(()) => {
                    tracing::info!(name: Event::PairsReconciled.into_str(), "reconciled the pairs with {}", placement.title(other));
                    done.insert(job);
                }
                Err(error) => tracing::debug!("cannot reconcile pairs yet: {error}"),
            }
        }
    }
}

/// Reconciles the pairs in the shard's log, from `since_ms` on, that have a side in `other`.
async fn reconcile_shard(
    placement: Arc<Placement>,
    (router, changelog): (&Router, &Changelog),
    shard: Shard,
    other: &Arc<Database>,
    since_ms: i64,
) -> Result<()> {
    router.executor.wait_for_queued(shard).await?;
    // Stop at the current position: later changes, such as this job's, follow the loss.
    let end = changelog.cache.mark(shard);
    let (database, catalog) = (placement.of(shard), &placement.catalog);
    let mut after = Mark { position: Position(0), ..end };
    while after.position < end.position {
        let changes = database.run(database.store.logged_since(after, since_ms)).await?;
        after.position = changes.last().map_or(end.position, |(position, _)| *position);
        let keys = changes.iter().filter_map(|(_, change)| {
            let Change::Assoc(change) = change else { return None };
            placement.holds(other, catalog.shard(change.key.id2)).then_some(change.key)
        });
        let mut writes = Vec::new();
        for key in keys.collect::<BTreeSet<_>>() {
            if catalog.schema.assoc_type(key.list.atype)?.inverse.is_some() {
                writes.push(router.reconcile(key)?);
            }
        }
        try_join_all(writes).await?;
    }
    Ok(())
}
