//! One run: start a cluster, load it while faults come and go, let it settle, and check it all.

use std::hash::{DefaultHasher, Hash, Hasher};
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use anyhow::{Context, bail, ensure};
use futures_util::future::OptionFuture;
use tao_check::{App, Caller, History, Ledger, LifeCycle, Recorder, Workload, settle, verify};
use tao_model::FeatureLevel;
use tokio::time::{sleep, timeout};

use crate::cluster::Cluster;
use crate::faults::{Faults, Kind, draw_kinds};
use crate::plan::{MAX_QUERIES_PER_LEADER, Plan};

const FAULTS: Duration = Duration::from_secs(4);
const LOAD: Duration = Duration::from_secs(6);
const PAUSE: Duration = Duration::from_millis(25);
/// Covers the largest skew, after which the repair job takes an intent for stalled.
const SETTLING: Duration = Duration::from_secs(20);
const LONGEST_RUN: Duration = Duration::from_mins(2);

pub struct Summary {
    pub calls: usize,
    pub answered: usize,
    /// Of every call with its outcome and its times.
    pub fingerprint: u64,
}

pub async fn run(is_verbose: bool) -> anyhow::Result<Summary> {
    let (plan, kinds) = (Plan::draw(), draw_kinds());
    if is_verbose {
        eprintln!("{plan:?}\n{kinds:?}");
    }
    let started = timeout(LONGEST_RUN, Cluster::start(plan.clone())).await;
    let cluster = started.context("the cluster does not start")??;
    let catalog = cluster.catalog.borrow().clone();
    // For every server to meet every other.
    sleep(Duration::from_secs(1)).await;
    let network = |tier: &str| cluster.net.process(&format!("{tier}-app")).network();
    let callers = Caller::for_every_tier(&catalog, network).await?;
    let recorder = Recorder::new(cluster.fleet.chronicle.started, plan.skew);
    recorder.excuse_unserved(&catalog);
    let app = match plan.level >= FeatureLevel::COMMITS {
        true => Some(App::start(&catalog, &plan.shards, &recorder, &callers).await?),
        false => None,
    };
    let life_cycle = match plan.level >= FeatureLevel::JOBS && rand::random_bool(0.5) {
        true => Some(LifeCycle::start(&catalog, &plan.shards, &callers).await?),
        false => None,
    };
    let workload = Workload::new(&catalog, &plan.shards, &recorder, &callers);
    let faults = Faults {
        cluster: &cluster,
        recorder: &recorder,
        workload: &workload,
        is_operator_busy: false.into(),
    };
    let commits = OptionFuture::from(app.as_ref().map(|app| app.run(LOAD, PAUSE * 2)));
    // A forced promotion could take the new schema back.
    let adds_inverse = !kinds.contains(&Kind::ForcePromotion);
    let jobs =
        OptionFuture::from(life_cycle.as_ref().map(|it| it.run(LOAD, PAUSE * 3, adds_inverse)));
    let both = async {
        tokio::join!(faults.run(&kinds, FAULTS), workload.run(LOAD, PAUSE), commits, jobs).0
    };
    let Ok(healed) = timeout(LONGEST_RUN, both).await else {
        bail!(
            "a server or a call is stuck, after this:\n{}",
            History { calls: Vec::new(), ..recorder.finish() }
        );
    };
    healed?;
    let settled = settle(&workload, &cluster.home()?, &cluster.network(), SETTLING).await;
    let (history, chronicle) = (recorder.finish(), &cluster.fleet.chronicle);
    let records = chronicle.records.lock().clone();
    let ledger = Ledger::new(catalog.clone(), records, &chronicle.forks.lock());
    if is_verbose {
        eprintln!("{history}");
    }
    if let Err(violation) = verify(&history, &ledger).and(settled) {
        bail!(violation.account(&history, &ledger));
    }
    let has_lost_writes = !chronicle.forks.lock().is_empty();
    if let Some(life_cycle) = &life_cycle {
        life_cycle.check(&cluster.home()?, &cluster.network(), has_lost_writes, SETTLING).await?;
    }
    if let Some(app) = &app {
        app.check(&cluster.home()?, &cluster.network(), has_lost_writes, SETTLING).await?;
    }
    check_bounds(&cluster, &plan).await?;
    let (applied, made) = app.as_ref().map_or((0, 0), App::tally);
    let mut hasher = DefaultHasher::new();
    (history.to_string(), applied).hash(&mut hasher);
    Ok(Summary {
        calls: history.calls.len() + made,
        answered: history.answered() + applied,
        fingerprint: hasher.finish(),
    })
}

/// P8, as far as a light load can show it.
async fn check_bounds(cluster: &Cluster, first: &Plan) -> anyhow::Result<()> {
    for host in cluster.running() {
        let stats = cluster.stats(&host).await?;
        let bytes: u64 = stats.arenas.iter().map(|arena| arena.bytes).sum();
        ensure!(bytes <= stats.memory_bytes, "P8 is broken: {host} holds {bytes} bytes");
    }
    let [east, west] = first.sites.each_ref().map(|site| site.leaders.len());
    let (peak, cap) = (
        cluster.fleet.peak_load.load(Relaxed),
        MAX_QUERIES_PER_LEADER * (east + west) / east.min(west),
    );
    // Other leaders mean other caps, and work that is under way still counts against the old one.
    let has_changed = cluster.plan.borrow().sites.iter().any(|site| site.has_changed_leaders);
    ensure!(
        peak <= cap || has_changed,
        "P8 is broken: a leader had {peak} queries under way, and not {cap}"
    );
    Ok(())
}
