//! Applies the log from the checkpoint on. Transactions that arrive during a commit share the next one.

use std::time::Duration;

use anyhow::{bail, ensure};
use futures_util::FutureExt;
use tokio::time::{Instant, timeout};

use crate::batch::Batch;
use crate::cascade::Applier;
use crate::checkpoint::now_ms;
use crate::failure::Again;
use crate::gtid::GtidSet;
use crate::log::{Entry, Log};
use crate::mapping::Mapping;
use crate::source::Source;
use crate::writer::{HEARTBEAT, Writer};

/// A log that stays silent for this long, while the source has more, is opened again. Finding the
/// position in a large log file takes a while.
const LOG_TIMEOUT: Duration = Duration::from_secs(60);

/// With `until`, it returns once the graph has those transactions, which a snapshot may have had.
pub async fn run(writer: &mut Writer<'_>, until: Option<&GtidSet>) -> anyhow::Result<()> {
    let (job, executed) = (writer.job, writer.checkpoint.executed.parse::<GtidSet>()?);
    let mut source = job.source().await?;
    let mapping = unchanged_mapping(writer, &mut source).await?;
    ensure!(
        source.executed().await?.covers(&executed),
        "the source lacks transactions that the graph has, so it is another server or was restored"
    );
    let (mut log, synced_to_ms) =
        (Log::open(job.source().await?, &executed).await?, writer.checkpoint.synced_to_ms);
    let mut applier = Applier {
        writer,
        mapping,
        batch: Batch::default(),
        executed,
        synced_to_ms,
        open: None,
        may_be_ahead: until.is_some(),
    };
    let (mut committed_ms, mut heard_at) = (0, Instant::now());
    while until.is_none_or(|until| !applier.executed.covers(until)) {
        let entry = match log.next(&applier.mapping).now_or_never() {
            Some(entry) => entry,
            None if applier.batch.has_ended() => {
                applier.flush().await?;
                continue;
            }
            None => match timeout(HEARTBEAT, log.next(&applier.mapping)).await {
                Ok(entry) => entry,
                Err(_) => {
                    let (asked_ms, is_caught_up) =
                        (now_ms(), applier.executed.covers(&source.executed().await?));
                    if is_caught_up {
                        (applier.synced_to_ms, heard_at) = (asked_ms, Instant::now());
                    }
                    ensure!(heard_at.elapsed() < LOG_TIMEOUT, Again("the log is silent"));
                    applier.flush().await?;
                    // A GTID that was taken at the moment of the snapshot may never have been used.
                    if is_caught_up && until.is_some() {
                        break;
                    }
                    continue;
                }
            },
        };
        heard_at = Instant::now();
        match entry {
            Ok(Entry::Begin { gtid, committed_ms: at }) => {
                (applier.open, committed_ms) = (Some((gtid, 0)), at)
            }
            Ok(Entry::Row(change)) => {
                let is_applied = applier
                    .open
                    .as_ref()
                    .zip(applier.writer.checkpoint.partial.as_ref())
                    .is_some_and(|((gtid, seen), (partial, rows))| {
                        seen < rows && gtid.to_string() == *partial
                    });
                if !is_applied {
                    applier.apply(change, &mut Vec::new()).await?;
                }
                applier.open.iter_mut().for_each(|(_, seen)| *seen += 1);
            }
            Ok(Entry::Altered) => {
                applier.flush().await?;
                applier.mapping = unchanged_mapping(applier.writer, &mut source).await?;
            }
            Ok(Entry::End) => {
                applier.open.take().iter().for_each(|(gtid, _)| applier.executed.insert(gtid));
                applier.synced_to_ms = applier.synced_to_ms.max(committed_ms);
                applier.batch.end_transaction();
            }
            Err(error) => return applier.flush().await.and(Err(error)),
        }
        if applier.writer.is_due() {
            applier.flush().await?;
        }
    }
    applier.flush().await
}

/// The log does not say what its columns are, so they must still be as they were at the last copy.
async fn unchanged_mapping(writer: &Writer<'_>, source: &mut Source) -> anyhow::Result<Mapping> {
    let mapping = writer.job.mapping(source).await?;
    if let Some(table) = mapping.changed_since(&writer.checkpoint.tables) {
        bail!(
            "table {table}: its columns, its foreign keys or its part of the sync's file have \
             changed since it was copied"
        );
    }
    Ok(mapping)
}
