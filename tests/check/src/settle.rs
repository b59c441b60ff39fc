//! P5 and P6: once faults have healed and writes have stopped, everything must agree.

use std::sync::Arc;
use std::time::Duration;

use anyhow::{anyhow, ensure};
use futures_util::future::try_join_all;
use futures_util::{StreamExt, stream};
use tao_admin::audit::{Audit, Primaries, Scope, Server};
use tao_model::{Address, Item, Query};
use tao_rpc::Network;
use tao_store::Store;
use tokio::time::{Instant, sleep};

use crate::op::{Freshness, Op, Outcome, Read, Write};
use crate::workload::whole;
use crate::{Caller, Violation, Workload};

const PAUSE: Duration = Duration::from_millis(500);

/// Waits for that, and until every kind of call is answered again.
pub async fn settle(
    workload: &Workload<'_>,
    home: &Arc<dyn Store>,
    network: &Network,
    timeout: Duration,
) -> Result<(), Violation> {
    let started = Instant::now();
    let items: Vec<_> = workload.touched.borrow().iter().copied().collect();
    let is_settled = async || {
        let primaries = Primaries::find(Arc::clone(home)).await?;
        // The audit goes first. It changes nothing, while a miss brings its shard up to date.
        audit_is_clean(&primaries, &items, network).await?;
        followers_agree(&primaries, &items, workload.callers).await?;
        calls_are_answered(workload, &items).await
    };
    while let Err(error) = is_settled().await {
        if started.elapsed() > timeout {
            let message = format!("{timeout:?} after the faults, {error:#}");
            return Err(Violation { promise: "P5", message, item: None, at: Duration::MAX });
        }
        sleep(PAUSE).await;
    }
    Ok(())
}

pub(crate) async fn audit_is_clean(
    primaries: &Primaries,
    items: &[Item],
    network: &Network,
) -> anyhow::Result<()> {
    let catalog = &primaries.catalog;
    let connect = |address: &Address| Server::connect(network, address.clone(), catalog.cluster);
    let servers = try_join_all(catalog.layout.servers().map(connect)).await?;
    let mut audit = Audit::new(primaries, &servers, Duration::ZERO);
    audit.round(Scope::Items(items)).await?;
    let found = audit.report.lines(&catalog.schema);
    ensure!(found.is_empty(), "an audit has findings: {}", found[..found.len().min(10)].join("\n"));
    Ok(())
}

async fn followers_agree(
    primaries: &Primaries,
    items: &[Item],
    callers: &[Caller],
) -> anyhow::Result<()> {
    let count =
        |item: &Item| if let Item::List(list) = item { Some(Query::Count(*list)) } else { None };
    let queries: Vec<_> =
        items.iter().copied().map(whole).chain(items.iter().filter_map(count)).collect();
    for queries in queries.chunks(500) {
        let rows = primaries.read(queries).await?;
        for caller in callers {
            let Caller::Direct(direct) = caller else { continue };
            for ((query, row), outcome) in
                queries.iter().zip(&rows).zip(direct.read_all(queries).await)
            {
                let row = Outcome::Saw(row.clone().map_err(|cause| anyhow!(cause))?.answer.into());
                ensure!(
                    outcome == row,
                    "a follower differs: {} shows {outcome} for {query:?}, and not {row}",
                    direct.follower
                );
            }
        }
    }
    Ok(())
}

/// A critical read of every item, and from every caller a write to an id that nobody reads. They
/// go into the history, which so ends with the state of every register.
async fn calls_are_answered(workload: &Workload<'_>, items: &[Item]) -> anyhow::Result<()> {
    let read = |item: &Item| {
        Op::Read(Read { query: whole(*item), freshness: Freshness::Critical, no_fill: false })
    };
    let writes = workload.callers.iter().map(|_| Op::Write(Write::Allocate));
    let calls = writes.chain(items.iter().map(read)).zip(workload.callers.iter().cycle());
    let outcomes = stream::iter(calls).map(|(op, caller)| workload.call(caller, op)).buffered(32);
    let failure =
        outcomes.collect::<Vec<_>>().await.into_iter().find(|it| matches!(it, Outcome::Failed(_)));
    failure.map_or(Ok(()), |failure| Err(anyhow!("a call still fails: {failure}")))
}
