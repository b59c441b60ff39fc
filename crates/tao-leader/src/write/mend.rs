//! Reconciles pairs after another database may have lost its last writes, by a forced promotion or a
//! restore. Any such pair has a side in this database's log, from about then or later. Each is
//! written again as its home has it, which is harmless if nothing was lost.

use std::collections::BTreeSet;
use std::sync::Arc;
use std::time::Duration;

use futures_util::{StreamExt, TryStreamExt, stream};
use tao_link::Deadline;
use tao_model::{AssocKey, Change, Mark, Position, Result, Shard};
use tao_proto::v1;

use super::Intention;
use crate::database::Database;
use crate::databases::LeaderMirror;

const INTERVAL: Duration = Duration::from_millis(500);
/// For clocks that differ, and for inverses that were long on their way.
const MARGIN_MS: i64 = 60_000;
/// For every leader to hear of the new term, and for the old primary's last intents to land.
const SETTLING: Duration = Duration::from_secs(2);
const SHARDS_AT_ONCE: usize = 16;

pub async fn mend(mirror: LeaderMirror, database: Arc<Database>, log_retention: Duration) {
    let mut done = BTreeSet::new();
    loop {
        tokio::time::sleep(INTERVAL).await;
        let placement = Arc::clone(&mirror.source().placement());
        for other in placement.databases.iter().filter(|other| !Arc::ptr_eq(other, &database)) {
            let term = other.knowledge.lock().newest_term();
            let age = Duration::from_micros(database.clock.unix_us().saturating_sub(term.number));
            let job = (placement.name(other).to_owned(), term);
            let is_due = term.forked_ms > 0 && age < log_retention && !done.contains(&job);
            if !is_due || database.check_primary().is_err() {
                continue;
            }
            tokio::time::sleep(SETTLING).await;
            let since_ms = term.forked_ms.saturating_sub(MARGIN_MS);
            let shards = stream::iter(placement.shards_of(&database));
            let jobs = shards.map(|shard| mend_shard(&mirror, shard, other, since_ms));
            match jobs.buffer_unordered(SHARDS_AT_ONCE).try_collect().await {
                Ok(()) => {
                    tracing::info!("mended the pairs with {}", placement.title(other));
                    done.insert(job);
                }
                Err(error) => tracing::debug!("cannot mend pairs yet: {error}"),
            }
        }
    }
}

async fn mend_shard(
    mirror: &LeaderMirror,
    shard: Shard,
    other: &Arc<Database>,
    since_ms: i64,
) -> Result<()> {
    let placement = Arc::clone(&mirror.source().placement());
    let (database, catalog) = (placement.of(shard), &placement.catalog);
    // Later changes, those of this job included, were made with both databases as they are now.
    let (mut after, end) = (Mark { shard, position: Position(0) }, mirror.mark(shard).position);
    while after.position < end {
        let changes = database.run(database.store.logged_since(after, since_ms)).await?;
        after.position = changes.last().map_or(end, |(position, _)| *position);
        let keys = changes.iter().filter_map(|(_, change)| match change {
            Change::Assoc(change) if placement.holds(other, catalog.shard(change.key.id2)) => {
                Some(change.key)
            }
            _ => None,
        });
        let mut writes = Vec::new();
        for AssocKey { list, id2 } in keys.collect::<BTreeSet<_>>() {
            let atype = catalog.schema.assoc_type(list.atype)?;
            if atype.inverse.is_some() {
                let (id1, atype, id2) = (Some(list.id1.0), atype.name.clone(), Some(id2.0));
                let pair = v1::AssocDeleteRequest { id1, atype, id2, ..Default::default() };
                let call = Some(v1::operation::Call::AssocDelete(pair));
                let operation = v1::Operation { call, ..Default::default() };
                writes.push(super::start(mirror, operation, Intention::Mend, Deadline::NONE)?);
            }
        }
        futures_util::future::try_join_all(writes).await?;
    }
    Ok(())
}
