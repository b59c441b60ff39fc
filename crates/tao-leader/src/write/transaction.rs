//! Runs one group's transaction, and finds out whether it committed if the commit's reply is lost.

use std::collections::BTreeSet;
use std::time::Duration;

use tao_model::{Catalog, Event, Shard};
use tao_store::{Effects, Needs, Store, StoreError, Transaction};

use super::plan::{self, Plan};
use super::task::Task;
use crate::changelog::feed::Feed;
use crate::topology::database::Database;
use crate::topology::limiter::Permit;

const ATTEMPTS: u32 = 3;
/// A list's oldest entry changes between two beginnings only if another leader writes the list.
const MAX_WIDENINGS: usize = 3;
const BACKOFF: Duration = Duration::from_millis(20);

/// Returns the committed plan. After [`StoreError::Unavailable`], the outcome is unknown. `wait` is
/// how long to wait for the shards' locks.
pub async fn commit(
    permit: &Permit<'_>,
    database: &Database,
    catalog: &Catalog,
    (feed, wait): (&Feed, Duration),
    tasks: &[&Task],
) -> Result<Plan, StoreError> {
    let (store, mut attempt) = (&*database.store, 1);
    loop {
        let error = match permit.run(prepare(database, catalog, (feed, wait), tasks)).await {
            Ok((transaction, plan)) => match permit.run(transaction.commit()).await {
                Ok(()) => return Ok(plan),
                Err(_) if was_committed(permit, store, &plan.effects).await? => return Ok(plan),
                Err(error) => error,
            },
            Err(error) => error,
        };
        // The caller splits a group that meets a lock or a bad row, so that the other writes go on.
        let needs_split = error.is_about_content() || matches!(error, StoreError::Locked(_));
        if attempt == ATTEMPTS || !error.is_retryable() || needs_split {
            return Err(error);
        }
        tokio::time::sleep(BACKOFF.mul_f32(attempt as f32 * rand::random::<f32>())).await;
        attempt += 1;
    }
}

async fn prepare(
    Database { store, clock, .. }: &Database,
    catalog: &Catalog,
    (feed, wait): (&Feed, Duration),
    tasks: &[&Task],
) -> Result<(Box<dyn Transaction>, Plan), StoreError> {
    let begin = async |shards: &BTreeSet<Shard>, needs: &Needs| {
        let seen = feed.seen(shards.iter().copied());
        let (transaction, rows) = store.try_begin(catalog, (shards, wait), needs).await?;
        // Writing now would reuse positions. The tailer will notice too, and start a new epoch.
        if transaction.marks().iter().zip(seen).any(|(found, seen)| found.position < seen.position)
        {
            return Err(StoreError::Unavailable("it has gone back in time".into()));
        }
        Ok((transaction, rows))
    };
    let mut shards: BTreeSet<_> = tasks.iter().flat_map(|task| &task.shards).copied().collect();
    let mut needs = plan::needs(catalog, tasks);
    let (mut transaction, mut rows) = begin(&shards, &needs).await?;
    // Shards are locked in order, so one that an eviction needs cannot be added to this transaction.
    for _ in 0..MAX_WIDENINGS {
        let (mut wider_shards, mut wider_needs) =
            if rows.oldest.is_empty() { break } else { (shards.clone(), needs.clone()) };
        if !plan::widen(catalog, &rows, &mut wider_shards, &mut wider_needs) {
            break;
        }
        transaction.commit().await?;
        match begin(&wider_shards, &wider_needs).await {
            Ok(wider) => ((transaction, rows), shards, needs) = (wider, wider_shards, wider_needs),
            // The writes need not wait for an eviction, which their lists' timers can make later.
            Err(StoreError::Locked(_) | StoreError::Moving(_) | StoreError::TooLarge) => {
                (transaction, rows) = begin(&shards, &needs).await?;
                break;
            }
            Err(error) => return Err(error),
        }
    }
    let effects =
        Effects { commit_id: rand::random(), now_ms: clock.unix_ms(), ..Effects::default() };
    let plan = plan::plan(catalog, transaction.marks(), (&needs, rows), effects, tasks);
    transaction.apply(catalog, &plan.effects).await?;
    Ok((transaction, plan))
}

/// Locks a shard, which waits for the transaction in doubt to end, and then looks for its commit in
/// the log. A transaction that logged nothing counts as not committed, since it is safe to rerun.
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
