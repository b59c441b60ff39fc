//! Reports the jobs that are not finished, as the databases' primaries have them.

use std::collections::BTreeMap;
use std::sync::Arc;

use futures_util::future::try_join_all;
use tao_model::{
    Assoc, Catalog, Error, Id, JobKind, ListKey, Progress, Query, Result, Shard, TimeSpan, Window,
};
use tao_proto::peer::{self, relay, reply};
use tao_proto::{shard_within, v1};
use tao_rpc::Deadline;

use super::worker::entries;
use crate::topology::database::no_primary;
use crate::topology::databases::{Databases, Primary};

const MAX_LISTED: usize = 100;
const BACKFILL: &str = "backfill";

/// The lists of jobs on some shards of one database, with their lengths.
pub async fn job_lists(databases: &Databases, shards: &[Shard]) -> Result<BTreeMap<ListKey, u64>> {
    let (catalog, database) = (
        Arc::clone(&databases.placement().catalog),
        databases.of(*shards.first().ok_or_else(no_primary)?),
    );
    let ids: Vec<_> =
        shards.iter().map(|shard| JobKind::list_id(*shard, catalog.sharding)).collect();
    let mut lists = database.run(database.store.lists_of(&catalog, &ids)).await?;
    lists.retain(|list, _| JobKind::of(list.atype).is_some());
    Ok(lists)
}

pub async fn answer(
    databases: Arc<Databases>,
    request: v1::ListJobsRequest,
) -> Result<reply::Kind> {
    // A replica, or this leader, may not have the newest schema yet, and would overlook its backfill.
    let database = Arc::clone(databases.placement().catalog_database());
    if let Primary::Remote(remote) = databases.primary_of(&database, Shard(0))? {
        return remote.relay(relay::Kind::ListJobs(request), Vec::new(), Deadline::NONE).await;
    }
    let known = Arc::clone(&databases.placement().catalog);
    let newer = database.run(database.store.catalog(Some(known.version))).await?;
    let catalog = newer.as_ref().unwrap_or(&known);
    let schema = &catalog.schema;
    let backfill = Some(schema.backfill()).filter(|it| !it.types.is_empty());
    let mut listing = gather(&databases, Some(request), backfill.map_or(0, |it| it.round)).await?;
    if let Some((job, backfill)) = listing.jobs.first_mut().zip(backfill) {
        job.subject =
            Vec::from_iter(backfill.types.iter().map(|it| schema.section_of(*it).1)).join(", ");
    }
    listing.schema_version = catalog.schema_version();
    Ok(reply::Kind::Jobs(listing))
}

pub async fn is_backfilled(databases: &Databases, round: u64) -> Result<bool> {
    let listing = gather(databases, None, round).await?;
    Ok(listing.jobs.first().is_some_and(|job| job.done == databases.sharding().count() as u64))
}

/// Without a request, no purge is listed. A round of 0 leaves the backfill out.
async fn gather(
    databases: &Databases,
    request: Option<v1::ListJobsRequest>,
    backfill_round: u64,
) -> Result<v1::ListJobsResponse> {
    let placement = Arc::clone(&databases.placement());
    let shares =
        placement.databases.iter().map(|it| placement.shards_of(it)).filter(|it| !it.is_empty());
    let ask = |shards: Vec<Shard>| async move {
        let call = peer::JobsOf {
            shards: shards.iter().map(|it| it.0.into()).collect(),
            request,
            backfill_round,
        };
        let Primary::Remote(remote) = databases.primary_of_shard(shards[0])? else {
            return of_shards(databases, call).await;
        };
        let reply = remote.relay(relay::Kind::JobsOf(call), Vec::new(), Deadline::NONE).await?;
        if let reply::Kind::Jobs(jobs) = reply { Ok(jobs) } else { Err(Error::wrong_reply()) }
    };
    let mut all = v1::ListJobsResponse::default();
    for part in try_join_all(shares.map(ask)).await? {
        all.purges += part.purges;
        for job in part.jobs {
            let Some(sum) = all.jobs.first_mut().filter(|_| job.kind == BACKFILL) else {
                all.jobs.push(job);
                continue;
            };
            (sum.rows, sum.done, sum.total) =
                (sum.rows + job.rows, sum.done + job.done, sum.total + job.total);
            sum.problems.extend(job.problems.into_iter().take(MAX_LISTED - sum.problems.len()));
        }
    }
    Ok(all)
}

/// The jobs on some shards of one database, whose primary must be here. The backfill comes first.
pub async fn of_shards(databases: &Databases, call: peer::JobsOf) -> Result<v1::ListJobsResponse> {
    let catalog = Arc::clone(&databases.placement().catalog);
    let shards: Vec<_> =
        call.shards.iter().map(|it| shard_within(*it, catalog.sharding)).collect::<Result<_>>()?;
    let (lists, database) = (job_lists(databases, &shards).await?, databases.of(shards[0]));
    database.check_primary()?;
    let of_kind =
        |kind| lists.iter().filter(move |(list, _)| JobKind::of(list.atype) == Some(kind));
    let read = async |queries: Vec<Query>| -> Result<Vec<Assoc>> {
        let readings =
            try_join_all(queries.iter().map(|query| database.readers.read(query, Deadline::NONE)))
                .await?;
        readings
            .into_iter()
            .map(|it| entries(it.answer))
            .collect::<Result<Vec<_>>>()
            .map(|pages| pages.concat())
    };

    let purges = of_kind(JobKind::Purge).map(|(_, count)| count).sum();
    let mut listing = v1::ListJobsResponse { purges, ..Default::default() };
    if call.backfill_round > 0 {
        let rows = of_kind(JobKind::Backfill).map(|(list, _)| Query::any_time(*list, &[list.id1]));
        listing.jobs.push(backfill(
            &read(rows.collect()).await?,
            call.backfill_round,
            shards.len(),
        )?);
    }
    if let Some(request) = call.request {
        let query = |(&list, _)| match request.purge_id {
            None => Some(Query::Range { list, window: Window::oldest(MAX_LISTED as u32) }),
            Some(id) => (JobKind::Purge.row(Id(id), catalog.sharding).list == list)
                .then(|| Query::assocs(list, [id], TimeSpan::ALL)),
        };
        let mut rows =
            read(of_kind(JobKind::Purge).filter_map(query).take(MAX_LISTED).collect()).await?;
        rows.truncate(MAX_LISTED);
        let ids: Vec<_> = rows.iter().map(|row| row.id2).collect();
        let left = database.run(database.store.lists_of(&catalog, &ids)).await?;
        listing.jobs.extend(
            rows.iter().map(|row| purge(&catalog, row, &left)).collect::<Result<Vec<_>>>()?,
        );
    }
    Ok(listing)
}

fn backfill(rows: &[Assoc], round: u64, shards: usize) -> Result<v1::Job> {
    let mut job = v1::Job { kind: BACKFILL.into(), total: shards as u64, ..Default::default() };
    for row in rows {
        let progress = Progress::decode(&row.fields)?;
        if progress.round == round {
            job.rows += progress.rows;
            job.done += u64::from(row.time == i64::MAX);
            job.problems.extend(
                Some(progress.problem)
                    .filter(|it| !it.is_empty() && job.problems.len() < MAX_LISTED),
            );
        }
    }
    Ok(job)
}

fn purge(catalog: &Catalog, row: &Assoc, lists: &BTreeMap<ListKey, u64>) -> Result<v1::Job> {
    let Progress { rows, problem, .. } = Progress::decode(&row.fields)?;
    let own = lists
        .iter()
        .filter(|(list, _)| list.id1 == row.id2 && catalog.schema.is_declared(list.atype));
    let total = rows + own.map(|(_, count)| count).sum::<u64>();
    let problems = Vec::from_iter(Some(problem).filter(|it| !it.is_empty()));
    Ok(v1::Job {
        kind: "purge".into(),
        subject: row.id2.to_string(),
        rows,
        done: rows,
        total,
        problems,
    })
}
