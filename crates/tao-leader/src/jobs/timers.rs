//! Deletes what has expired, and the entries beyond a cap that their write could not evict.
//!
//! A step writes the timer's row unchanged, which has the planner set it afresh.

use std::sync::Arc;

use futures_util::future::join_all;
use tao_model::{
    Answer, Assoc, AssocKey, Catalog, Error, Event, JobKind, ListKey, Mutation, Query, Reason,
    Result, TimeSpan, Window, Write,
};

use super::worker::{PROBLEM_PAUSE_MS, STEP_ROWS, TAKEOVER_MS, Worker, entries};

const TIMERS_AT_ONCE: u32 = 32;
/// A list that many entries leave each second needs large steps.
const LIST_STEP_ROWS: u32 = 4 * STEP_ROWS;

/// Fires the timers in a list of jobs that are due. Returns when to look at the list again.
pub async fn visit(worker: &Worker, list: ListKey) -> Result<Option<i64>> {
    // A timer that is refused stays at the front, so the visit reads on after it.
    let mut after = None;
    loop {
        let timers = worker.page(list, Window { after, ..Window::oldest(TIMERS_AT_ONCE) }).await?;
        let catalog = worker.catalog();
        let until_ms = worker.now_ms() - worker.delay_ms(catalog.shard(list.id1));
        let due = &timers[..timers.partition_point(|timer| timer.time <= until_ms)];
        if due.is_empty() {
            let retry_ms = after.map(|_| worker.now_ms() + PROBLEM_PAUSE_MS);
            return Ok(timers.first().map(|timer| timer.time).into_iter().chain(retry_ms).min());
        }
        let fired = join_all(
            due.iter().map(|timer| fire(worker, &catalog, AssocKey { list, id2: timer.id2 })),
        )
        .await;
        for (timer, error) in
            due.iter().zip(fired).filter_map(|(timer, it)| Some((timer, it.err()?)))
        {
            if error.reason.is_retryable() {
                return Err(error);
            }
            tracing::warn!("cannot delete what is due of id {}: {error}", timer.id2);
            after = Some(timer.cursor());
        }
        if after.is_none() {
            return Ok(Some(worker.now_ms() - TAKEOVER_MS));
        }
    }
}

async fn fire(worker: &Worker, catalog: &Arc<Catalog>, timer: AssocKey) -> Result<()> {
    let mut mutations = vec![Mutation::ReconcilePair { key: timer }];
    if let Some(JobKind::ListTimer(atype)) = JobKind::of(timer.list.atype) {
        let list = ListKey { id1: timer.id2, atype };
        let evict = |Assoc { id2, time, .. }| Mutation::EvictAssoc {
            key: AssocKey { list, id2 },
            time,
            purge: None,
        };
        mutations.extend(due_entries(worker, catalog, list).await?.into_iter().map(evict));
    } else {
        mutations.push(Mutation::ExpireObject {
            id: timer.id2,
            purge: JobKind::Purge.row(timer.id2, catalog.sharding),
        });
    }
    tracing::debug!(name: Event::TimerFired.into_str(), "the timer of {} is due", timer.id2);
    loop {
        let write = Write { mutations: mutations.clone(), ..Write::default() };
        match worker
            .timer_pacer
            .run(mutations.len(), worker.router.write_for_job(write, catalog))
            .await
        {
            Err(error) if error.reason == Reason::OverLimit && mutations.len() > 2 => {
                mutations.truncate(mutations.len() / 2 + 1)
            }
            result => return result,
        }
    }
}

/// Some of the list's oldest entries that have expired or are beyond its cap.
async fn due_entries(worker: &Worker, catalog: &Catalog, list: ListKey) -> Result<Vec<Assoc>> {
    let atype = catalog.schema.assoc_type(list.atype)?;
    let expired =
        atype.expires_after.map(|age| worker.now_ms().saturating_sub(age.as_millis() as i64));
    if let Some(keep) = atype.keep {
        // The count and the entries must come from one snapshot, or too many could be evicted.
        let queries =
            [Query::Count(list), Query::Range { list, window: Window::oldest(STEP_ROWS) }];
        let database = worker.databases.of(catalog.shard(list.id1));
        let mut answers = database
            .run(database.store.read(catalog, &queries))
            .await?
            .into_iter()
            .map(|it| it.answer);
        let (Some(Answer::Count(count)), Some(page)) = (answers.next(), answers.next()) else {
            return Err(Error::wrong_reply());
        };
        if count > keep {
            return Ok(entries(page)?.into_iter().take((count - keep) as usize).collect());
        }
    }
    let Some(high) = expired else { return Ok(Vec::new()) };
    worker
        .page(
            list,
            Window { span: TimeSpan::new(None, Some(high)), ..Window::oldest(LIST_STEP_ROWS) },
        )
        .await
}
