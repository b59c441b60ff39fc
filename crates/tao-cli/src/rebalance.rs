//! `tao cluster rebalance`: prints the plan, and takes each batch through its steps.

use std::time::Duration;

use anyhow::Context;
use indicatif::HumanCount;
use tao_admin::{Move, Rebalance};
use tao_leader::Clock;
use tao_model::Layout;
use tao_model::layout::shard_list;
use tao_server::process::uninterrupted;
use tao_store::{DatabaseUrl, SqlStore, StoreError};

use crate::output;

const ATTEMPTS: u32 = 4;
/// Gives leaders time to connect to a new database, and a failed database time to come back.
const PAUSE: Duration = Duration::from_secs(1);

pub async fn run(url: &DatabaseUrl, wanted: Layout, dry_run: bool) -> anyhow::Result<String> {
    let catalog = SqlStore::lazy(url);
    let describe = |Move { from, to, shards }: &Move| {
        let [from, to] = [from, to].map(|index| &wanted.databases[*index].name);
        format!("shards {} from {from} to {to}", shard_list(shards))
    };
    let plan_of = |moves: &[Move]| match moves {
        [] => "no shard has to move".to_owned(),
        _ => moves
            .iter()
            .map(|it| format!("plan: move {}", describe(it)))
            .collect::<Vec<_>>()
            .join("\n"),
    };
    if dry_run {
        return Ok(plan_of(&Rebalance::preview(&catalog, &wanted).await?) + "\n");
    }
    let rebalance = Rebalance::open(&catalog, wanted.clone()).await?;
    let mut moves = uninterrupted(rebalance.recover(Clock::default().unix_us())).await?;
    // Ignore a write error: a closed stdout must not stop the rebalance halfway.
    _ = output::lines([plan_of(&moves)]);
    let total: usize = moves.iter().map(|it| it.shards.len()).sum();
    let (mut failures, mut longest) = (0, Duration::ZERO);
    if total > 0 {
        tokio::time::sleep(PAUSE).await;
    }
    while let Some(step) = moves.first().and_then(|first| first.batches().next()) {
        let moved = async {
            let batch = rebalance.copy(&step, Clock::default().unix_ms()).await?;
            Ok::<_, StoreError>((batch.rows, uninterrupted(rebalance.switch(batch)).await?))
        };
        match moved.await {
            Ok((rows, locked)) => {
                moves[0].shards.drain(..step.shards.len());
                moves.retain(|it| !it.shards.is_empty());
                let done = total.saturating_sub(moves.iter().map(|it| it.shards.len()).sum());
                (failures, longest) = (0, longest.max(locked));
                let (step, rows, ms) = (describe(&step), HumanCount(rows), locked.as_millis());
                output::remark(format!(
                    "[{done}/{total}] moved {step}: {rows} rows, locked for {ms} ms"
                ));
            }
            Err(error) => {
                failures += 1;
                // Recover at once, since neither database may be serving the shards.
                let recovered = uninterrupted(rebalance.recover(Clock::default().unix_us())).await;
                let stopped = || {
                    format!(
                        "stopped at {}; run this again, as they may be unavailable until then",
                        describe(&step)
                    )
                };
                moves = recovered.with_context(stopped)?;
                anyhow::ensure!(
                    failures < ATTEMPTS,
                    "cannot move {}: {}; run this again",
                    describe(&step),
                    error.cause()
                );
                output::remark(format!("trying {} again: {}", describe(&step), error.cause()));
                tokio::time::sleep(PAUSE).await;
            }
        }
    }
    let version = rebalance.finish().await?.layout.version;
    output::remark("deleting the rows that were left behind");
    rebalance
        .clean_up()
        .await
        .context("the shards have moved, but their old rows remain; run this again")?;
    Ok(format!(
        "moved {total} shards; the longest lock took {} ms, and the file is version {version}\n",
        longest.as_millis()
    ))
}
