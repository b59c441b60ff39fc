//! Makes the graph equal to a snapshot of the source. It writes only what differs, so a copy that
//! was interrupted does not write its rows again.

use std::time::Duration;

use futures_util::future::try_join_all;
use tao_model::{Id, Sharding};
use tokio::time::Instant;

use crate::checkpoint::{Checkpoint, Phase, now_ms};
use crate::compare::Comparison;
use crate::gtid::GtidSet;
use crate::item::Item;
use crate::mapping::Mapping;
use crate::source::Source;
use crate::writer::{COMMIT_BYTES, COMMIT_ITEMS, Writer};

const PROGRESS_PAUSE: Duration = Duration::from_secs(5);

/// Returns the transactions that the snapshot may have had. The checkpoint has those that it surely had.
pub async fn run(writer: &mut Writer<'_>) -> anyhow::Result<GtidSet> {
    let (job, started_ms, mut shown_at) = (writer.job, now_ms(), Instant::now());
    let mut source = job.source().await?;
    let (executed, possible) = source.begin_snapshot().await?;
    let mapping = job.mapping(&mut source).await?;
    writer
        .save(Checkpoint {
            phase: Phase::Copying,
            rows: 0,
            partial: None,
            ..writer.checkpoint.clone()
        })
        .await?;
    for (table, of) in mapping.tables.iter().enumerate() {
        let (comparison, mut done) =
            (Comparison { client: &job.client, mapping: &mapping, table }, 0);
        let existing = comparison
            .graph(&mut source, async |items| write(writer, &mapping, items, 0).await)
            .await?;
        if existing > 0 && existing == count_items(writer, &mut source, &mapping, table).await? {
            tracing::info!("table {} is complete", of.name);
            continue;
        }
        let report = async |items, rows| {
            done += rows;
            if shown_at.elapsed() > PROGRESS_PAUSE {
                tracing::info!(
                    "table {} ({} of {}): {done} rows so far",
                    of.name,
                    table + 1,
                    mapping.tables.len()
                );
                shown_at = Instant::now();
            }
            write(writer, &mapping, items, rows).await
        };
        comparison.source(&mut source, existing == 0, report).await?;
        tracing::info!("table {} is copied, with {done} rows", of.name);
    }
    let (executed, tables) = (executed.to_string(), mapping.fingerprints());
    writer
        .save(Checkpoint {
            executed,
            tables,
            synced_to_ms: started_ms,
            ..writer.checkpoint.clone()
        })
        .await?;
    Ok(possible)
}

/// Counting a large table takes long enough for another process to take the checkpoint.
async fn count_items(
    writer: &mut Writer<'_>,
    source: &mut Source,
    mapping: &Mapping,
    table: usize,
) -> anyhow::Result<u64> {
    let mut count = std::pin::pin!(source.count_items(&mapping.tables[table]));
    loop {
        match tokio::time::timeout(crate::writer::HEARTBEAT, &mut count).await {
            Ok(count) => return count,
            Err(_) => writer.save(writer.checkpoint.clone()).await?,
        }
    }
}

/// Makes many commits at once, and then advances the checkpoint that all of them depend on.
async fn write(
    writer: &mut Writer<'_>,
    mapping: &Mapping,
    mut items: Vec<Item>,
    rows: u64,
) -> anyhow::Result<()> {
    // A commit is cheaper if its rows lie on few shards.
    items.sort_by_key(|item| Sharding::default().shard(Id(item.key.ids[0])));
    let (mut commits, mut rest) = (Vec::new(), &items[..]);
    while !rest.is_empty() {
        let len = tao_model::within_bytes(rest.iter().take(COMMIT_ITEMS), COMMIT_BYTES / 2, |it| {
            it.bytes()
        })
        .count();
        commits.extend(rest.split_off(..len));
    }
    try_join_all(commits.into_iter().map(|commit| writer.write(mapping, commit))).await?;
    writer.checkpoint.rows += rows;
    if writer.is_due() {
        writer.save(writer.checkpoint.clone()).await?;
    }
    Ok(())
}
