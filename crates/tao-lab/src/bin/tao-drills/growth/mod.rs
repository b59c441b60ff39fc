//! A cluster gains a follower, restarts and gains a database, all under the `tao` workload.

mod site;
mod traffic;

use std::cell::RefCell;
use std::time::Duration;

use anyhow::ensure;
use futures_util::{StreamExt, TryStreamExt, stream};
use tao_bench::{Dataset, Mix, Op, Pace, Shape, Tao, Types, Workload, drive};
use tao_client::{Client, NewAssoc};
use tao_lab::workshop::{channel, db_flag, stats};
use tokio::time::{Instant, sleep};

use self::site::Site;
use self::traffic::Traffic;

const EDGES: usize = 1_000_000;
const WARM_UP: Duration = Duration::from_mins(1);
const WINDOW: Duration = Duration::from_secs(3);
/// Writes a second, spread evenly over the shards, by which their pauses are timed.
const PROBES: u64 = 250;

#[derive(Clone, Copy)]
struct Figures {
    hit_percent: f64,
    fills_per_second: f64,
}

pub async fn run() -> anyhow::Result<()> {
    let (mut site, dataset) = (Site::start().await?, dataset());
    let loader =
        Tao { channel: channel(&site.followers[0])?, types: Types::default(), options: None };
    loader.load(dataset, || {}).await?;
    eprintln!("loaded {} objects and their edges", dataset.nodes);
    let reads = Workload::new(Mix::TaoReads, dataset.nodes, 2)?;
    drive(&mut loader.pipeline().await?, reads, Pace::flat_out(64, 1024).lasting(WARM_UP), |_| {
        false
    })
    .await?;
    let client = Client::connect([site.followers[0].address.to_string()]).await?;
    let traffic = Traffic::new(&client, dataset)?;
    let events = async {
        sleep(WINDOW).await;
        println!("| Two followers become three | {} |", grow(&mut site, &traffic).await?);
        println!("| Rolling restart of every server | {} |", roll(&mut site, &traffic).await?);
        println!("| One database becomes two | {} |", split(&mut site, &traffic, &client).await?);
        anyhow::Ok(())
    };
    tokio::select! {
        ended = events => ended?,
        failed = traffic.run() => return failed,
    }
    let audit = site.workshop.tao(&["audit", "--all", &db_flag(site.databases[0].address)]).await?;
    println!("| `tao audit --all` afterwards | {} |", audit.lines().last().unwrap_or_default());
    Ok(())
}

/// The least of some sizes that has enough edges.
fn dataset() -> Dataset {
    let edges = |dataset: &Dataset| dataset.writes().filter(|op| matches!(op, Op::Add(_))).count();
    let mut dataset = Dataset { shape: Shape::Tao, nodes: 1000 };
    while edges(&dataset) < EDGES {
        dataset.nodes += dataset.nodes / 20;
    }
    dataset
}

async fn measure(site: &Site) -> anyhow::Result<Figures> {
    let totals = async || {
        let arenas: Vec<_> =
            stats(&site.followers).await?.into_iter().flat_map(|it| it.arenas).collect();
        let fills =
            stats(&site.leaders).await?.into_iter().flat_map(|it| it.databases).map(|it| it.fills);
        anyhow::Ok([
            arenas.iter().map(|it| it.hits).sum::<u64>(),
            arenas.iter().map(|it| it.misses).sum(),
            fills.sum(),
        ])
    };
    let (before, started) = (totals().await?, Instant::now());
    sleep(WINDOW).await;
    let after = totals().await?;
    let [hits, misses, fills] = [0, 1, 2].map(|index| (after[index] - before[index]) as f64);
    Ok(Figures {
        hit_percent: 100.0 * hits / (hits + misses),
        fills_per_second: fills / started.elapsed().as_secs_f64(),
    })
}

async fn grow(site: &mut Site, traffic: &Traffic<'_>) -> anyhow::Result<String> {
    let (before, calls) = (measure(site).await?, traffic.calls());
    site.add_follower().await?;
    let after = measure(site).await?;
    Ok(format!(
        "None of {} calls failed. Hit rate {:.1}% before, and {:.1}% once the new one was ready",
        traffic.calls() - calls,
        before.hit_percent,
        after.hit_percent
    ))
}

async fn roll(site: &mut Site, traffic: &Traffic<'_>) -> anyhow::Result<String> {
    let (mut before, calls) = (measure(site).await?, traffic.calls());
    let (mut loss, mut load, mut longest) = (f64::MIN, 0.0_f64, Duration::ZERO);
    let (first, servers) = (before, site.leaders.len() + site.followers.len());
    for index in 0..servers {
        let started = Instant::now();
        site.restart(index).await?;
        longest = longest.max(started.elapsed());
        let after = measure(site).await?;
        loss = loss.max(before.hit_percent - after.hit_percent);
        load = load.max(after.fills_per_second / before.fills_per_second);
        before = measure(site).await?;
    }
    Ok(format!(
        "None of {} calls failed while {servers} servers restarted, each within {:.1} s. From {:.1}% hits and \
         {:.0} database reads a second at first, the worst restart lost {loss:.1} points and made {load:.2}x the reads",
        traffic.calls() - calls,
        longest.as_secs_f64(),
        first.hit_percent,
        first.fills_per_second
    ))
}

async fn split(site: &mut Site, traffic: &Traffic<'_>, client: &Client) -> anyhow::Result<String> {
    let (edges, calls, started) = (site.loaded_edges().await?, traffic.calls(), Instant::now());
    let (acknowledged, slowest) = (RefCell::new(Vec::new()), RefCell::new(Duration::ZERO));
    let probe = async |id1: u64| {
        let sent = Instant::now();
        client.assoc_add(NewAssoc::new(id1, "probe", id1 + 1)).await?;
        slowest.replace_with(|slowest| sent.elapsed().max(*slowest));
        acknowledged.borrow_mut().push(id1);
        Ok(())
    };
    // An odd step, so that the shards which move together are probed at even intervals.
    let report = tokio::select! {
        report = site.split() => report?,
        failed = traffic::for_ever(PROBES, |number| probe(number * 61)) => return failed.map(|()| String::new()),
    };
    let (seconds, acknowledged) = (started.elapsed().as_secs(), acknowledged.into_inner());
    let critical = client.critical().no_fill();
    let is_there = async |id1: &u64| {
        anyhow::Ok(!critical.assoc_get(id1 + 1, "probed_by", &[*id1], ..).await?.is_empty())
    };
    let found: Vec<_> =
        stream::iter(&acknowledged).map(is_there).buffered(100).try_collect().await?;
    ensure!(!found.contains(&false), "acknowledged writes are lost");
    let kept = site.loaded_edges().await?;
    ensure!(
        kept.iter().sum::<i64>() == edges.iter().sum::<i64>(),
        "the edges went from {edges:?} to {kept:?}"
    );
    Ok(format!(
        "{} edges became {} and {}, in {seconds} s. None of {} calls failed, and none of {} further writes was lost. \
         The slowest of those took {} ms. The command said: {}",
        edges[0],
        kept[0],
        kept[1],
        traffic.calls() - calls,
        acknowledged.len(),
        slowest.borrow().as_millis(),
        report.lines().last().unwrap_or_default()
    ))
}
