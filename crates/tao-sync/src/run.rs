//! The commands that move the sync from one phase to the next.

use std::time::Duration;

use anyhow::{Context, anyhow, ensure};
use futures_util::TryStreamExt;
use tao_client::Types;
use tokio::time::{Instant, sleep};

use crate::checkpoint::{Checkpoint, Phase, now_ms};
use crate::failure::{self, RESYNC};
use crate::gtid::GtidSet;
use crate::job::Job;
use crate::writer::{HEARTBEAT, Writer};
use crate::{copy, follow};

const CUT_OVER: &str = "the graph has been cut over, so the source follows it; see `tao sync back`";

#[derive(Clone, Copy, PartialEq)]
pub enum Start {
    Resume,
    /// With a new copy.
    Resync,
    /// With a new copy, even after the cut-over. What only the graph has is lost.
    UndoCutOver,
}

/// Copies the source unless that is done, and follows its log until the cut-over.
pub async fn run(job: &Job, mut start: Start) -> anyhow::Result<()> {
    check(job, start).await?;
    let work = async |writer: &mut Writer<'_>| {
        if start == Start::Resync {
            writer.interrupt().await?;
        }
        let is_over = |it: &Checkpoint| it.phase == Phase::CutOver && start != Start::UndoCutOver;
        let stored = writer.wait_for_turn(|it| start == Start::Resync || is_over(it)).await?;
        if is_over(&stored) {
            tracing::info!("the graph has been cut over, so the sync ends");
            return Ok(());
        }
        let phase = if start == Start::Resume { stored.phase } else { Phase::Copying };
        writer
            .take(Checkpoint {
                phase,
                synced_to_ms: if stored.version == 0 { now_ms() } else { stored.synced_to_ms },
                ..stored
            })
            .await?;
        start = Start::Resume;
        if phase == Phase::Copying {
            copy_and_catch_up(writer).await?;
        }
        tracing::info!("following the log");
        follow::run(writer, None).await.map_err(|error| {
            if failure::is_temporary(&error) { error } else { anyhow!("{error:#}; then {RESYNC}") }
        })
    };
    Writer::new(job).persist(work).await
}

/// Takes the checkpoint from a sync that is running, copies what differs, and gives the checkpoint back.
pub async fn repair(job: &Job) -> anyhow::Result<()> {
    check(job, Start::Resync).await?;
    let work = async |writer: &mut Writer<'_>| {
        writer.interrupt().await?;
        let stored = job.checkpoint().await?;
        ensure!(stored.phase != Phase::CutOver, CUT_OVER);
        writer.take(Checkpoint { phase: Phase::Copying, ..stored }).await?;
        copy_and_catch_up(writer).await
    };
    Writer::new(job).persist(work).await
}

/// Waits until the graph has all of the source's writes, and then ends the sync.
pub async fn cut_over(job: &Job, timeout: Duration) -> anyhow::Result<()> {
    let (started, wanted) = (Instant::now(), job.source().await?.executed().await?);
    let work = async |writer: &mut Writer<'_>| {
        ensure!(
            started.elapsed() < timeout,
            "the sync is still busy; stop the writes to the source"
        );
        let stored = wait_for(job, &wanted, timeout.saturating_sub(started.elapsed())).await?;
        if stored.phase != Phase::CutOver {
            let watch = job.client.checkpoint().await?;
            writer.take(Checkpoint { phase: Phase::CutOver, watch, ..stored }).await?;
        }
        Ok(())
    };
    Writer::new(job).persist(work).await
}

/// Returns the checkpoint once the graph has these transactions, or has been cut over.
pub async fn wait_for(
    job: &Job,
    wanted: &GtidSet,
    timeout: Duration,
) -> anyhow::Result<Checkpoint> {
    let has_them = |it: &Checkpoint| {
        Ok(it.phase == Phase::CutOver
            || (it.phase == Phase::Following && it.executed.parse::<GtidSet>()?.covers(wanted)))
    };
    wait_until(job, timeout, has_them).await
}

/// Waits until `tao sync back` has written every change that the graph has now.
pub async fn wait_for_back(job: &Job, timeout: Duration) -> anyhow::Result<()> {
    let latest = job.client.checkpoint().await?;
    let waited = wait_until(job, timeout, |it| Ok(it.covers(&latest))).await;
    waited.map(drop).context("compared without waiting for `tao sync back`")
}

async fn wait_until(
    job: &Job,
    timeout: Duration,
    has_caught_up: impl Fn(&Checkpoint) -> anyhow::Result<bool>,
) -> anyhow::Result<Checkpoint> {
    let started = Instant::now();
    loop {
        let stored = job.checkpoint().await?;
        if has_caught_up(&stored)? {
            return Ok(stored);
        }
        ensure!(stored.problem.is_empty(), "the sync has stopped: {}", stored.problem);
        ensure!(started.elapsed() < timeout, "the sync has not caught up; see `tao sync status`");
        sleep(HEARTBEAT / 10).await;
    }
}

async fn copy_and_catch_up(writer: &mut Writer<'_>) -> anyhow::Result<()> {
    let possible = copy::run(writer).await?;
    follow::run(writer, Some(&possible)).await?;
    writer.save(Checkpoint { phase: Phase::Following, ..writer.checkpoint.clone() }).await
}

/// Finds mistakes in the set-up before anything is written. A copy deletes what the source lacks, so
/// the types must be empty or known to be the sync's.
async fn check(job: &Job, start: Start) -> anyhow::Result<()> {
    let (mut source, stored, schema) =
        (job.source().await?, job.checkpoint().await?, job.schema().await?);
    ensure!(stored.phase != Phase::CutOver || start == Start::UndoCutOver, CUT_OVER);
    source.check_settings().await?;
    for table in &job.mapping(&mut source).await?.tables {
        let (atypes, otype) = (
            Vec::from_iter(table.links.iter().map(|it| &it.atype)),
            (!table.is_join()).then_some(&table.type_name),
        );
        let is_synced = atypes
            .iter()
            .all(|it| schema.assoc_type_named("atype", it).is_ok_and(|it| it.is_synced))
            && otype.is_none_or(|it| schema.object_type_named(it).is_ok_and(|it| it.is_synced));
        ensure!(
            is_synced,
            "table {}: each of its types needs `synced = true` in the schema",
            table.name
        );
        if stored.version == 0
            && start == Start::Resume
            && job
                .client
                .export(Types::all().objects(otype).assocs(atypes))
                .await?
                .try_next()
                .await?
                .is_some()
        {
            ensure!(
                job.checkpoint().await?.version != 0,
                "table {}: its types have data already; to replace that with the source's, {RESYNC}",
                table.name
            );
        }
    }
    Ok(())
}
