//! The server CPU that a hit costs.

use anyhow::ensure;
use tao_bench::{Dataset, Mix, Op, Pace, Shape, Workload};

use super::ROOMY;
use crate::cores::start_server;
use crate::lab::{Lab, client};
use crate::measure::{PIPELINED, answers, cost_us, first_ten, medians, uniform};
use crate::report::Report;
use crate::report::Target::{AtLeast, AtMost};
use crate::unary::Unary;

/// MySQL's protocol has no pipelining, so it gets concurrent connections instead.
const MYSQL_CONNECTIONS: usize = 16;

pub async fn ranges(lab: &Lab, report: &mut Report) -> anyhow::Result<()> {
    let dataset = lab.lists_of_ten();
    let ops = uniform(dataset.nodes).map(first_ten(dataset));
    let [tao, valkey, mysql] = compare(lab, "lists", dataset, ops).await?;
    let figures = format!("tao {tao:.2} µs, Valkey {valkey:.2} µs, MySQL {mysql:.0} µs");
    report.add(
        "Pipelined 10-edge range, against Valkey",
        &figures,
        valkey / tao,
        "x",
        AtLeast(4.0),
    );
    Ok(())
}

pub async fn mix(lab: &Lab, report: &mut Report, shape: Shape) -> anyhow::Result<()> {
    let dataset = Dataset { shape, ..lab.tao_graph() };
    let (database, edges) =
        if shape == Shape::Tao { ("graph", "with") } else { ("bare", "without") };
    let ops = Workload::new(Mix::TaoReads, dataset.nodes, 1)?;
    let [tao, valkey, mysql] = compare(lab, database, dataset, ops).await?;
    for (peer, us, target) in [("Valkey", valkey, 2.0), ("MySQL", mysql, 50.0)] {
        let name = format!("Pipelined `tao` read mix {edges} edge fields, against {peer}");
        report.add(
            &name,
            &format!("tao {tao:.2} µs, {peer} {us:.2} µs"),
            us / tao,
            "x",
            AtLeast(target),
        );
    }
    Ok(())
}

/// Checks that all three give the same answers, and returns what an operation costs each.
async fn compare(
    lab: &Lab,
    database: &str,
    dataset: Dataset,
    mut ops: impl Iterator<Item = Op>,
) -> anyhow::Result<[f64; 3]> {
    let leader = lab.leader(database, &[dataset], ROOMY).await?;
    let follower = lab.follower(&leader, ROOMY).await?;
    follower.run(dataset.scan()).await?;
    let (mut tao, mut valkey) = (follower.tao.pipeline().await?, lab.valkey().await?);
    let mut mysql = lab.plain_mysql("plain", MYSQL_CONNECTIONS).await?;
    valkey.load(dataset, dataset.writes()).await?;
    mysql.load(dataset).await?;

    let sample: Vec<_> = ops.by_ref().take(lab.size(50_000) as usize).collect();
    let ours = answers(&mut tao, &sample, PIPELINED).await?;
    for (peer, theirs) in [
        ("Valkey", answers(&mut valkey, &sample, PIPELINED).await?),
        ("MySQL", answers(&mut mysql, &sample, PIPELINED).await?),
    ] {
        let differing = (0..sample.len())
            .find(|index| ours[*index] != theirs[*index])
            .map(|index| sample[index]);
        ensure!(differing.is_none(), "tao and {peer} disagree on {differing:?}");
    }

    // The operations are drawn beforehand, so that the load generator keeps the servers busy.
    let drawn: Vec<_> = ops.take(lab.size(1_000_000) as usize).collect();
    let (mut ops, pace) = (drawn.iter().copied().cycle(), PIPELINED.lasting(lab.round()));
    let (tao_pids, valkey_pids) =
        ([follower.process.pid(), leader.process.pid()], [valkey.resp.process.pid()]);
    let round = async || {
        Ok([
            cost_us(&tao_pids, &mut tao, &mut ops, pace).await?,
            cost_us(&valkey_pids, &mut valkey, &mut ops, pace).await?,
            cost_us(&[lab.mysql_pid], &mut mysql, &mut ops, pace).await?,
        ])
    };
    let (costs, hit_rate) = follower.tao.with_hit_rate(medians(round)).await?;
    ensure!(hit_rate > 0.9999, "these were meant to be hits, but only {hit_rate} were");
    Ok(costs)
}

pub async fn unary(lab: &Lab, report: &mut Report) -> anyhow::Result<()> {
    let dataset = lab.lists_of_ten();
    let leader = lab.leader("lists", &[dataset], ROOMY).await?;
    let follower = lab.follower(&leader, ROOMY).await?;
    follower.run((0..dataset.nodes).map(first_ten(dataset))).await?;
    let server =
        start_server(std::env::current_exe()?, |address| vec![format!("--listen={address}")])
            .await?;
    let mut empty = Unary::new(client(&server)?, true);
    let mut tao = Unary::new(follower.tao.clone(), false);

    let (mut ops, pace) = (
        uniform(dataset.nodes).map(first_ten(dataset)),
        Pace::flat_out(1, 64).lasting(lab.round()),
    );
    let round = async || {
        Ok([
            cost_us(&[follower.process.pid()], &mut tao, &mut ops, pace).await?,
            cost_us(&[server.pid()], &mut empty, &mut ops, pace).await?,
        ])
    };
    let [tao, empty] = medians(round).await?;
    let figures = format!("tao {tao:.2} µs, empty handler {empty:.2} µs");
    report.add(
        "Unary 10-edge range, cost against an empty tonic handler",
        &figures,
        tao / empty,
        "x",
        AtMost(1.15),
    );
    Ok(())
}
