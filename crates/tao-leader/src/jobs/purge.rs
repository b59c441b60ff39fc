//! Deletes every list of an id, with the inverses, and purges the objects that the id owns.
//!
//! The last step requires the lists with a typed end to be empty, which closes this race:
//!
//! 1. An add finds both ends, and commits. Its inverse is on its way to this database.
//! 2. The object is deleted, and the purge finds no list.
//! 3. The inverse lands. But the add has held that list's lock until now, so the last step has waited
//!    for it, fails, and the purge goes on.

use std::sync::Arc;

use futures_util::future::join_all;
use tao_model::{
    Assoc, AssocKey, Catalog, Condition, Event, JobKind, ListKey, Mutation, Progress, Result,
    Window,
};

use super::worker::{Job, Step, TAKEOVER_MS, Worker};

const PURGES_AT_ONCE: u32 = 16;
/// After this long, the shard's other purges get their turn.
const TURN_MS: i64 = 1000;
const WAIT_MS: i64 = 200;
/// Each inverse locks its shard. With this many, under one write in a hundred meets a step.
const MAX_STEP_ROWS: u32 = 12;

/// Works on the purges in a list of jobs. Returns when to look at the list again.
pub async fn visit(worker: &Worker, list: ListKey) -> Result<Option<i64>> {
    let rows = worker.page(list, Window::oldest(PURGES_AT_ONCE)).await?;
    let jobs = rows.iter().map(|row| Job::new(AssocKey { list, id2: row.id2 }, Some(row)));
    let (mine, others): (Vec<_>, _) =
        jobs.collect::<Result<Vec<_>>>()?.into_iter().partition(|job| worker.is_my_turn(job));
    let has_stepped = !mine.is_empty();
    join_all(mine.into_iter().map(|job| take_turn(worker, job)))
        .await
        .into_iter()
        .collect::<Result<()>>()?;
    Ok(match has_stepped {
        true => Some(worker.now_ms() - TAKEOVER_MS),
        false if rows.is_empty() => None,
        false => Some(
            others
                .first()
                .map_or(0, |job| job.due_ms)
                .min(worker.now_ms() + TURN_MS)
                .max(worker.now_ms() + WAIT_MS),
        ),
    })
}

async fn take_turn(worker: &Worker, mut job: Job) -> Result<()> {
    let (id, catalog, end_ms) = (job.key.id2, worker.catalog(), worker.now_ms() + TURN_MS);
    let database = worker.databases.of(catalog.shard(id));
    let lists = database.run(database.store.lists_of(&catalog, &[id])).await?;
    let mut has_stepped = false;
    for list in lists.into_keys().filter(|list| catalog.schema.is_declared(list.atype)) {
        // Reading on from a cursor skips the deleted rows that the database has not cleared away yet.
        let mut after = None;
        loop {
            if !worker.is_my_turn(&job) || worker.now_ms() >= end_ms {
                return Ok(());
            }
            let entries = worker
                .page(list, Window { after, ..Window::first(job.step_rows.min(MAX_STEP_ROWS)) })
                .await?;
            let Some(last) = entries.last().map(Assoc::cursor) else { break };
            let step = deletion(&catalog, list, &entries, job.progress())?;
            if worker.commit(&mut job, step, &catalog).await? {
                after = Some(last);
            }
            has_stepped = true;
        }
    }
    if has_stepped {
        Ok(())
    } else if catalog.schema.is_filling_any_inverse() {
        // An inverse that is being filled may still bring this id new lists.
        worker.pause(&mut job, String::new(), &catalog).await
    } else {
        finish(worker, job, &catalog).await
    }
}

fn deletion(
    catalog: &Catalog,
    list: ListKey,
    entries: &[Assoc],
    progress: Progress,
) -> Result<Step> {
    let owns = catalog.schema.assoc_type(list.atype)?.owns;
    let evict = |&Assoc { id2, time, .. }: &Assoc| {
        let purge = (owns && id2 != list.id1).then(|| JobKind::Purge.row(id2, catalog.sharding));
        Mutation::EvictAssoc { key: AssocKey { list, id2 }, time, purge }
    };
    let progress = Some(Progress { rows: progress.rows + entries.len() as u64, ..progress });
    Ok(Step { mutations: entries.iter().map(evict).collect(), progress, ..Step::default() })
}

async fn finish(worker: &Worker, mut job: Job, catalog: &Arc<Catalog>) -> Result<()> {
    let typed = catalog.schema.declared_assoc_types().filter(|atype| atype.ends[0].is_some());
    let lists = typed.map(|atype| ListKey { id1: job.key.id2, atype: atype.number });
    let conditions = lists.map(|list| Condition::Count { list, min: 0, max: 0 }).collect();
    if worker.commit(&mut job, Step { conditions, ..Step::default() }, catalog).await? {
        tracing::debug!(name: Event::PurgeFinished.into_str(), "id {} is purged", job.key.id2);
    }
    Ok(())
}
