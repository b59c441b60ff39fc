//! P5 and P6: once faults have healed and writes have stopped, everything must agree.

use std::sync::Arc;
use std::time::Duration;

use anyhow::{anyhow, ensure};
use futures_util::future::{join_all, try_join_all};
use futures_util::{FutureExt, StreamExt, stream};
use tao_audit::{Audit, Primaries, Scope, Server};
use tao_link::Network;
use tao_model::{Item, Query};
use tao_store::Store;
use tokio::time::{Instant, sleep};

use crate::op::{Freshness, Op, Outcome, Read, Write};
use crate::workload::whole;
use crate::{Caller, Violation, Workload};

const PAUSE: Duration = Duration::from_millis(500);

/// Waits for that, and then reads every item once more, for the history.
pub async fn settle(
    workload: &Workload<'_>,
    home: &Arc<dyn Store>,
    network: &Network,
    patience: Duration,
) -> Result<(), Violation> {
    let started = Instant::now();
    let items: Vec<_> = workload.touched.borrow().iter().copied().collect();
    while let Err(error) = agrees(workload, &items, home, network).await {
        if started.elapsed() > patience {
            let message = format!("{patience:?} after the faults, {error:#}");
            return Err(Violation { promise: "P5", message, item: None, at: Duration::MAX });
        }
        sleep(PAUSE).await;
    }
    let last_reads = stream::iter(items.iter().zip(workload.callers.iter().cycle()));
    let read = |item| {
        Op::Read(Read { query: whole(item), freshness: Freshness::Critical, no_fill: false })
    };
    last_reads
        .for_each_concurrent(32, |(item, caller)| workload.call(caller, read(*item)).map(drop))
        .await;
    Ok(())
}

/// The audit goes first. It changes nothing, while a read that misses brings its shard up to date.
async fn agrees(
    workload: &Workload<'_>,
    items: &[Item],
    home: &Arc<dyn Store>,
    network: &Network,
) -> anyhow::Result<()> {
    let primaries = Primaries::find(Arc::clone(home)).await?;
    let catalog = &primaries.catalog;
    let connect =
        |address: &tao_model::Address| Server::connect(network, address.clone(), catalog.cluster);
    let servers = try_join_all(catalog.layout.servers().map(connect)).await?;
    let mut audit = Audit::new(&primaries, &servers, Duration::ZERO);
    audit.round(Scope::Items(items)).await?;
    let found = audit.report.lines(&catalog.schema);
    ensure!(found.is_empty(), "an audit finds this:\n{}", found[..found.len().min(10)].join("\n"));
    let lists = items
        .iter()
        .filter_map(|item| if let Item::List(list) = item { Some(*list) } else { None });
    let queries: Vec<_> = items.iter().copied().map(whole).chain(lists.map(Query::Count)).collect();
    let followers = workload
        .callers
        .iter()
        .filter_map(|it| if let Caller::Direct(it) = it { Some(it) } else { None });
    let followers: Vec<_> = followers.collect();
    for queries in queries.chunks(500) {
        let rows = primaries.read(queries).await?;
        let answers = join_all(followers.iter().map(|follower| follower.read_all(queries))).await;
        for (follower, outcomes) in followers.iter().zip(answers) {
            for ((query, row), outcome) in queries.iter().zip(&rows).zip(outcomes) {
                let row = Outcome::Saw(row.clone().map_err(|cause| anyhow!(cause))?.answer.into());
                ensure!(
                    outcome == row,
                    "{} shows {outcome} for {query:?}, and not {row}",
                    follower.follower
                );
            }
        }
    }
    // Ids that no read looks at, so that this changes nothing of the above.
    let writes = workload.callers.iter().map(async |caller| {
        let outcome = workload.call(caller, Op::Write(Write::Allocate)).await;
        ensure!(
            matches!(outcome, Outcome::Wrote { .. }),
            "a write at {:?} is {outcome}",
            caller.origin()
        );
        Ok(())
    });
    try_join_all(writes).await.map(drop)
}
