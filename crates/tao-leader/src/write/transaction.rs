//! Commits one group of writes, and finds out what happened when the database does not say.

use std::collections::BTreeSet;
use std::time::Duration;

use tao_model::{Catalog, Event, Mark, Shard};
use tao_store::{Effects, Store, StoreError, Transaction};

use super::plan::{self, Plan, Planner};
use super::task::Task;
use crate::topology::database::Database;
use crate::topology::limiter::Permit;

const ATTEMPTS: u32 = 3;
const BACKOFF: Duration = Duration::from_millis(20);

/// Returns the plan that was committed. After [`StoreError::Unavailable`], it may have been too.
/// `shards` has the highest position that was seen on each of the writes' shards, in order, and how
/// long to wait for their locks.
pub async fn commit(
    permit: &Permit<'_>,
    database: &Database,
    catalog: &Catalog,
    shards: (&[Mark], Duration),
    tasks: &[&Task],
) -> Result<Plan, StoreError> {
    let (store, mut attempt) = (&*database.store, 1);
    loop {
        let error = match permit.run(prepare(database, catalog, shards, tasks)).await {
            Ok((transaction, plan)) => match permit.run(transaction.commit()).await {
                Ok(()) => return Ok(plan),
                Err(_) if was_committed(permit, store, &plan.effects).await? => return Ok(plan),
                Err(error) => error,
            },
            Err(error) => error,
        };
        if attempt == ATTEMPTS || error.is_about_content() || matches!(error, StoreError::Locked(_))
        {
            return Err(error);
        }
        tokio::time::sleep(BACKOFF.mul_f32(attempt as f32 * rand::random::<f32>())).await;
        attempt += 1;
    }
}

async fn prepare(
    Database { store, clock, .. }: &Database,
    catalog: &Catalog,
    (seen, wait): (&[Mark], Duration),
    tasks: &[&Task],
) -> Result<(Box<dyn Transaction>, Plan), StoreError> {
    let shards: BTreeSet<Shard> = seen.iter().map(|mark| mark.shard).collect();
    let mut transaction = store.try_begin(&shards, wait).await?;
    // Writing now would reuse positions. The tailer will notice too, and start a new epoch.
    if transaction.marks().iter().zip(seen).any(|(found, seen)| found.position < seen.position) {
        return Err(StoreError::Unavailable("it has gone back in time".into()));
    }
    let rows = transaction.load(catalog, &plan::needs(catalog, tasks)).await?;
    let planner = Planner::new(catalog, transaction.marks(), rows, clock.unix_ms(), rand::random());
    let plan = planner.plan(tasks);
    transaction.apply(catalog, &plan.effects).await?;
    Ok((transaction, plan))
}

/// Taking a shard's lock waits until the doubtful transaction has ended one way or the other; the
/// log then tells which. One that logged nothing is harmless to run again.
async fn was_committed(
    permit: &Permit<'_>,
    store: &dyn Store,
    effects: &Effects,
) -> Result<bool, StoreError> {
    let Some(&(mark, _)) = effects.log.first() else { return Ok(false) };
    let look = async {
        let mut transaction = store.begin(&[mark.shard].into()).await?;
        Ok(transaction.commit_id_at(mark).await? == Some(effects.commit_id))
    };
    let found = permit.run(look).await.map_err(|error| {
        StoreError::Unavailable(format!("a commit's outcome is unknown: {}", error.cause()))
    })?;
    if found {
        tracing::debug!(name: Event::DoubtfulCommitSucceeded.into_str(), "a commit in doubt had gone through");
    } else {
        tracing::debug!(name: Event::DoubtfulCommitFailed.into_str(), "a commit in doubt had not gone through");
    }
    Ok(found)
}
