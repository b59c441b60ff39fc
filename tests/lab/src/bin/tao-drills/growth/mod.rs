//! A cluster gains a follower, restarts and gains a database, all under the `tao` workload.

mod site;
mod split;
mod traffic;

use std::time::Duration;

use anyhow::ensure;
use tao_bench::{Dataset, Mix, Op, Pace, Shape, Tao, Types, Workload, drive};
use tao_client::Client;
use tao_lab::workshop::{channel, db_flag, stats};
use tokio::time::{Instant, sleep};

use self::site::Site;
use self::traffic::Traffic;

const EDGES: usize = 1_000_000;
const WARM_UP: Duration = Duration::from_mins(1);
/// Long enough for chance to move a hit rate by well under the two points that are allowed.
const WINDOW: Duration = Duration::from_secs(10);

#[derive(Clone, Copy)]
struct Figures {
    hit_percent: f64,
    fills_per_second: f64,
}

pub async fn run() -> anyhow::Result<()> {
    let (mut site, dataset) = (Site::start().await?, dataset());
    let loader = Tao {
        channel: channel(&site.followers[0])?,
        types: Types::default(),
        options: None,
        has_request_ids: false,
    };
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
        let halved = split::run(&mut site, &traffic, &client, 512, 40).await?;
        println!("| One database becomes two | {halved} |");
        let returned = split::run(&mut site, &traffic, &client, 640, 240).await?;
        println!("| 128 shards move back, under 240 further writes a second | {returned} |");
        anyhow::Ok(())
    };
    tokio::select! {
        ended = events => ended?,
        never = traffic.run() => never,
    }
    let audit = site.workshop.tao(&["audit", "--all", &db_flag(site.databases[0].address)]).await?;
    println!("| `tao audit --all` afterwards | {} |", audit.lines().last().unwrap_or_default());
    ensure!(traffic.tally().failed == 0, "calls have failed");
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
    let (before, calls) = (measure(site).await?, traffic.tally());
    site.add_follower().await?;
    let after = measure(site).await?;
    Ok(format!(
        "{}. Hit rate {:.1}% before, and {:.1}% once the new one was ready",
        traffic.tally().since(calls),
        before.hit_percent,
        after.hit_percent
    ))
}

async fn roll(site: &mut Site, traffic: &Traffic<'_>) -> anyhow::Result<String> {
    let (mut before, calls) = (measure(site).await?, traffic.tally());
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
        "{} while {servers} servers restarted, each within {:.1} s. From {:.1}% hits and \
         {:.0} database reads a second at first, the worst restart lost {loss:.1} points and made {load:.2}x the reads",
        traffic.tally().since(calls),
        longest.as_secs_f64(),
        first.hit_percent,
        first.fills_per_second
    ))
}
