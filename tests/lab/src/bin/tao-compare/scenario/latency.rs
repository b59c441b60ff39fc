//! The 99th percentile of hits on a fixed schedule, at half of the rate that saturates Valkey.

use anyhow::ensure;
use tao_bench::{Connection, Done, Op, Pace, drive};

use super::ROOMY;
use crate::lab::Lab;
use crate::measure::{PIPELINED, cost_us, first_ten, medians, uniform};
use crate::report::Report;
use crate::report::Target::AtMost;

/// One read in this many misses: 4%.
const MISS_EVERY: u64 = 25;

pub async fn run(lab: &Lab, report: &mut Report) -> anyhow::Result<()> {
    let dataset = lab.lists_of_ten();
    let (range, warm_nodes) = (first_ten(dataset), dataset.nodes / 2);
    drop(lab.leader("lists", &[dataset], ROOMY).await?);
    let mut valkey = lab.valkey().await?;
    valkey.load(dataset, dataset.writes()).await?;

    let hits = uniform(warm_nodes).map(&range);
    // From its CPU time, so that a slow client cannot make the peak look lower than it is.
    let peak = 1e6
        / cost_us(
            &[valkey.resp.process.pid()],
            &mut valkey,
            hits.clone(),
            PIPELINED.lasting(lab.round()),
        )
        .await?;
    let pace = PIPELINED.at(peak / 2.0).lasting(lab.round());
    // Each list of the other half is read once, so each such read is a real miss and a real fill.
    let mixed = (0..(dataset.nodes - warm_nodes) * MISS_EVERY)
        .zip(hits.clone())
        .map(|(n, hit)| if n % MISS_EVERY == 0 { range(warm_nodes + n / MISS_EVERY) } else { hit });

    let round = async || {
        // Before the leader starts, since its polling of MySQL would share Valkey's core.
        let theirs = p99_us(&mut valkey, hits.clone(), pace, |_| true).await?;
        let leader = lab.leader("lists", &[], ROOMY).await?;
        lab.follower(&leader, ROOMY).await?.run((0..dataset.nodes).map(&range)).await?;
        let follower = lab.follower(&leader, ROOMY).await?;
        follower.run((0..warm_nodes).map(&range)).await?;
        let mut tao = follower.tao.pipeline().await?;
        let ours = p99_us(&mut tao, hits.clone(), pace, |_| true).await?;
        let missing = p99_us(&mut tao, mixed.clone(), pace, |done| done.tag % MISS_EVERY != 0);
        let (with_misses, hit_rate) = follower.tao.with_hit_rate(missing).await?;
        ensure!((hit_rate - 0.96).abs() < 0.001, "the hit rate was {hit_rate}");
        Ok([theirs, ours, with_misses])
    };
    let [valkey, tao, with_misses] = medians(round).await?;
    let figures =
        |us: f64| format!("tao {us:.0} µs, Valkey {valkey:.0} µs, at {:.0} k a second", peak / 2e3);
    report.add("p99 of hits, against Valkey's", &figures(tao), tao / valkey, "x", AtMost(1.0));
    report.add(
        "The same while 4% of tao's reads miss",
        &figures(with_misses),
        with_misses / valkey,
        "x",
        AtMost(2.0),
    );
    Ok(())
}

async fn p99_us(
    connection: &mut impl Connection,
    ops: impl Iterator<Item = Op>,
    pace: Pace,
    is_hit: impl FnMut(&Done) -> bool,
) -> anyhow::Result<f64> {
    Ok(drive(connection, ops, pace, is_hit).await?.flawless()?.latency(0.99).as_secs_f64() * 1e6)
}
