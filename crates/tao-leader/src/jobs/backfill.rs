//! Brings one shard's rows in line with the schema, one type after another.
//!
//! The schema's barriers keep every later write in line, so one pass is enough. A shard's row stays
//! as a record until all shards are done, and the schema no longer asks for the backfill.

use std::collections::BTreeSet;

use tao_coherence::Fill;
use tao_model::schema::Type;
use tao_model::{
    Answer, Assoc, AssocKey, Catalog, Condition, JobKind, ListKey, Mutation, Object, Progress,
    Query, Reason, Result, Scan, Shard, Sweep, UniqueValue, Window,
};
use tao_rpc::Deadline;

use super::worker::{Job, Step, Worker};

const WAIT_MS: i64 = 200;

/// Runs the backfill in a list of jobs to its end. Returns when to look at the list again.
pub async fn visit(worker: &Worker, list: ListKey) -> Result<Option<i64>> {
    let row = worker.page(list, Window::first(1)).await?.pop();
    let mut job = Job::new(AssocKey { list, id2: list.id1 }, row.as_ref())?;
    loop {
        let catalog = worker.catalog();
        let (backfill, mut progress) = (catalog.schema.backfill(), job.progress());
        // This leader lacks the newest schema, whose arrival will bring it back here.
        if progress.round > backfill.round {
            return Ok(None);
        } else if backfill.types.is_empty() {
            if job.exists() {
                worker.commit(&mut job, Step::default(), &catalog).await?;
            }
            return Ok(None);
        } else if progress.round < backfill.round {
            progress = Progress { round: backfill.round, ..Progress::default() };
        } else if !worker.is_my_turn(&job) {
            return Ok((job.due_ms < i64::MAX).then(|| job.due_ms.max(worker.now_ms() + WAIT_MS)));
        }
        let started = Progress { problem: String::new(), ..progress };
        match plan_step(worker, &catalog, catalog.shard(list.id1), started.clone(), job.step_rows)
            .await
        {
            Err(error) if error.reason == Reason::ReplyTooLarge && job.step_rows > 1 => {
                job.step_rows /= 2
            }
            // A problem is recorded with the stored progress, which must be of this round by then.
            Ok(_) if job.step_rows == 1 && job.progress().round < backfill.round => {
                worker
                    .commit(&mut job, Step { progress: Some(started), ..Step::default() }, &catalog)
                    .await?;
            }
            step => _ = worker.commit(&mut job, step?, &catalog).await?,
        }
    }
}

async fn plan_step(
    worker: &Worker,
    catalog: &Catalog,
    shard: Shard,
    mut progress: Progress,
    limit: u32,
) -> Result<Step> {
    let (types, mut step) = (&catalog.schema.backfill().types, Step::default());
    if let Some(&of) = types.iter().nth(progress.types_done as usize) {
        let (database, scan) = (
            worker.databases.of(shard),
            Scan { shard, sweep: Sweep::of(of, progress.after), limit },
        );
        let page = database.run(database.store.scan(catalog, scan)).await?;
        if matches!(of, Type::Assoc(atype) if Some(atype) == catalog.schema.claim_type()) {
            release_stale_claims(worker, catalog, &page.assocs, &mut step).await?;
        } else {
            step.mutations = rewrite_objects(catalog, &page.objects)?;
            step.mutations.extend(rewrite_assocs(catalog, &page.assocs)?);
        }
        let last = page
            .objects
            .last()
            .map(|it| (it.id, it.id))
            .or(page.assocs.last().map(|(list, it)| (list.id1, it.id2)));
        progress.after = last.filter(|_| scan.after(&page).is_some());
        progress.rows += (page.objects.len() + page.assocs.len()) as u64;
        progress.types_done += u64::from(progress.after.is_none());
    }
    Ok(Step {
        is_last: progress.types_done as usize >= types.len(),
        progress: Some(progress),
        ..step
    })
}

fn rewrite_objects(catalog: &Catalog, objects: &[Object]) -> Result<Vec<Mutation>> {
    let mut mutations = Vec::new();
    for &Object { id, otype, ref fields, .. } in objects {
        let declared = catalog.schema.object_type(otype)?;
        let is_unclaimed = catalog.schema.unclaimed_fields(otype).next().is_some();
        if declared.is_dropped || is_unclaimed || declared.fields.rewrite(fields) != *fields {
            mutations.push(Mutation::RewriteObject { id });
        }
        if declared.expires_after.is_some() || declared.is_dropped {
            mutations.push(Mutation::ReconcilePair {
                key: JobKind::ObjectTimer.row(id, catalog.sharding),
            });
        }
    }
    Ok(mutations)
}

fn rewrite_assocs(catalog: &Catalog, assocs: &[(ListKey, Assoc)]) -> Result<Vec<Mutation>> {
    let (mut mutations, mut timers) = (Vec::new(), BTreeSet::new());
    for (list, Assoc { id2, fields, .. }) in assocs {
        let (key, atype) =
            (AssocKey { list: *list, id2: *id2 }, catalog.schema.assoc_type(list.atype)?);
        if atype.is_dropped {
            mutations.push(Mutation::DeleteAssoc { key });
        } else if catalog.schema.is_filling(list.atype) || atype.fields.rewrite(fields) != *fields {
            mutations.push(Mutation::ReconcilePair { key });
        }
        if atype.has_timers() || atype.is_dropped {
            timers.insert(JobKind::ListTimer(list.atype).row(list.id1, catalog.sharding));
        }
    }
    mutations.extend(timers.into_iter().map(|key| Mutation::ReconcilePair { key }));
    Ok(mutations)
}

/// Deletes the claims whose objects do not have their values in a unique field any more.
async fn release_stale_claims(
    worker: &Worker,
    catalog: &Catalog,
    claims: &[(ListKey, Assoc)],
    step: &mut Step,
) -> Result<()> {
    for &(list, Assoc { id2, time, .. }) in claims {
        let (key, id) = (AssocKey { list, id2 }, UniqueValue::holder(time));
        let query = Query::Object(id);
        let holder =
            worker
                .changelog
                .cache
                .read(&query, Fill::Nowhere, Deadline::NONE, |view, _| view.into_answer());
        let unchanged = match holder.await? {
            Answer::Object(Some(it))
                if catalog
                    .schema
                    .unique_values(it.otype, &it.fields)?
                    .iter()
                    .any(|it| it.claim == key) =>
            {
                continue;
            }
            Answer::Object(Some(it)) => Condition::Object { id, version: Some(it.version) },
            _ => Condition::NoObject { id },
        };
        step.conditions.push(unchanged);
        step.mutations.push(Mutation::EvictAssoc { key, time, purge: None });
    }
    Ok(())
}
