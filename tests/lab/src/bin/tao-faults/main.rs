//! Checks the promises on real binaries and real MySQL, while they are killed, paused and cut off:
//! `cargo xtask faults`. The workload and the checker are those of the simulation.

mod cluster;
mod dba;
mod faults;
mod log;

use std::sync::Arc;
use std::time::{Duration, SystemTime};

use anyhow::{Context, bail, ensure};
use clap::Parser;
use tao_check::{App, Caller, Ledger, LifeCycle, Recorder, Workload, settle, verify};
use tao_lab::workshop::database_url;
use tao_model::Shard;
use tao_rpc::Network;
use tao_store::{SqlStore, Store};
use tokio::time::{Instant, timeout};

use crate::cluster::Cluster;

const PAUSE: Duration = Duration::from_millis(30);
const SETTLING: Duration = Duration::from_secs(45);
const HEALING: Duration = Duration::from_secs(90);
/// For starting, for the last faults to heal, and for settling.
const OVERTIME: Duration = Duration::from_mins(3);
/// All share one clock, but the heartbeat has only milliseconds.
const SKEW: Duration = Duration::from_millis(2);
/// Three in each database.
const SHARDS: [Shard; 6] = [Shard(1), Shard(2), Shard(3), Shard(601), Shard(602), Shard(603)];
const MIN_ANSWERED_PERCENT: usize = 30;

#[derive(Parser)]
struct Settings {
    #[arg(long)]
    runs: u32,
    #[arg(long)]
    seconds: u32,
}

#[tokio::main(flavor = "current_thread")]
async fn main() -> anyhow::Result<()> {
    let Settings { runs, seconds } = Settings::parse();
    let duration = Duration::from_secs(seconds.into());
    for number in 1..=runs {
        let logs = tempfile::Builder::new().prefix("tao-faults-").tempdir()?;
        let result = timeout(duration + OVERTIME, run(duration, logs.path())).await;
        match result.context("it did not end in time").flatten() {
            Ok(summary) => println!("run {number} passed: {summary}"),
            Err(error) => {
                bail!("run {number} failed; its logs are in {}\n{error:#}", logs.keep().display())
            }
        }
    }
    Ok(())
}

async fn run(duration: Duration, logs: &std::path::Path) -> anyhow::Result<String> {
    let cluster = Cluster::start(logs).await?;
    let primaries = || Vec::from_iter(cluster.primaries().iter().map(|it| it.address.get()));
    let home = || {
        let url = database_url(primaries()[0]).parse().map_err(anyhow::Error::msg)?;
        anyhow::Ok(Arc::new(SqlStore::lazy(&url)) as Arc<dyn Store>)
    };
    let catalog = home()?.catalog(None).await?.context("there is no catalog")?;
    let callers = Caller::for_every_tier(&catalog, |_| Network::default()).await?;
    let (started, recorder) = (SystemTime::now(), Recorder::new(Instant::now(), SKEW));
    recorder.excuse_unserved(&catalog);
    let app = App::start(&catalog, &SHARDS, &recorder, &callers).await?;
    let life_cycle = LifeCycle::start(&catalog, &SHARDS, &callers).await?;
    let workload = Workload::new(&catalog, &SHARDS, &recorder, &callers);
    let faults = async {
        let ended = timeout(duration + HEALING, faults::run(&cluster, &recorder, duration)).await;
        ended.context("the faults did not heal in time")?
    };
    let load = async {
        let jobs = life_cycle.run(duration, PAUSE * 4, true);
        Ok(tokio::join!(workload.run(duration, PAUSE), app.run(duration, PAUSE * 2), jobs))
    };
    // The load must end with a failed fault, or it would retry its change of schema for ever.
    let (faults, _) = tokio::try_join!(faults, load).inspect_err(|_| {
        _ = std::fs::write(logs.join("history"), recorder.finish().to_string());
    })?;
    let settled = settle(&workload, &home()?, &Network::default(), SETTLING).await;
    let (history, records) = (recorder.finish(), log::records(&primaries(), started).await?);
    let ledger = Ledger::new(catalog.clone(), records, &[]);
    std::fs::write(logs.join("history"), history.to_string())?;
    if let Err(violation) = verify(&history, &ledger).and(settled) {
        bail!(violation.account(&history, &ledger));
    }
    app.check(&home()?, &Network::default(), false, SETTLING).await?;
    life_cycle.check(&home()?, &Network::default(), false, SETTLING).await?;
    cluster.check_logs()?;
    let (applied, made) = app.tally();
    ensure!(applied > 0, "none of the application's {made} writes was applied");
    let (calls, answered) = (history.calls.len(), history.answered());
    ensure!(
        100 * answered >= MIN_ANSWERED_PERCENT * calls,
        "only {answered} of {calls} calls were answered"
    );
    Ok(format!(
        "{faults}; {answered} of {calls} calls were answered; {applied} of the application's {made} writes applied"
    ))
}
