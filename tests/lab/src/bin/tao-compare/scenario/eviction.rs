//! Caches that are too small for their data: the memory that they take, and what a scan does.

use std::time::Duration;

use tao_bench::{Connection, Mix, Op, Pace, Workload, drive};

use super::ROOMY;
use crate::lab::{Lab, client};
use crate::report::Report;
use crate::report::Target::AtMost;

const MIB: f64 = 1_048_576.0;
const MEMORY_MIB: f64 = 64.0;

/// Floods both servers with each kind of item in turn, so that memory also moves between arenas.
pub async fn resident(lab: &Lab, report: &mut Report) -> anyhow::Result<()> {
    let (graph, memory) = (lab.tao_graph(), format!("{MEMORY_MIB}MiB"));
    let leader = lab.leader("graph", &[graph], &memory).await?;
    let follower = lab.follower(&leader, &memory).await?;
    let large = (0..lab.size(200)).map(|n| graph.spare_id(n << 32));

    follower.run(graph.scan().chain(graph.scan())).await?;
    follower.run((0..lab.size(3_000_000)).map(|node| Op::Count { id1: graph.id(node) })).await?;
    let add = large.clone().map(|id| Op::ObjAdd { id, payload_bytes: 1_000_000 });
    drive(&mut follower.tao.pipeline().await?, add, Pace::flat_out(4, 64), |_| false)
        .await?
        .flawless()?;
    // This client asks for 100 GB and reads none of it, while the others go on.
    let mut deaf = client(&follower.process)?.pipeline().await?;
    let gets: Vec<_> = large.clone().map(|id| Op::ObjGet { id }).cycle().take(1000).collect();
    (0..100).try_for_each(|message| deaf.send(message * 1000, &gets))?;
    follower.run(gets.into_iter().chain(graph.scan())).await?;
    tokio::time::sleep(Duration::from_secs(1)).await;

    for (name, node) in [("follower", &follower), ("leader", &leader)] {
        let (peak, bound) = (node.process.peak_resident_bytes()? / MIB, 1.15 * MEMORY_MIB + 64.0);
        let figures = format!(
            "`--memory {memory}`, {:.0} MiB cached at the end",
            node.tao.stats().await?.bytes as f64 / MIB
        );
        report.add(
            &format!("Peak resident memory of a {name}"),
            &figures,
            peak,
            " MiB",
            AtMost(bound),
        );
    }
    Ok(())
}

pub async fn scan_resistance(lab: &Lab, report: &mut Report) -> anyhow::Result<()> {
    let graph = lab.tao_graph();
    let leader = lab.leader("graph", &[graph], ROOMY).await?;
    let whole = lab.follower(&leader, ROOMY).await?;
    whole.run(graph.scan()).await?;
    let memory_bytes = whole.tao.stats().await?.bytes / 10;
    let follower = lab.follower(&leader, &format!("{memory_bytes}B")).await?;

    let mut workload = Workload::new(Mix::TaoReads, graph.nodes, 1)?;
    let mut hit_rate = async |reads: u64| {
        let ops = workload.by_ref().take(lab.size(reads) as usize);
        follower.tao.with_hit_rate(follower.run(ops)).await.map(|((), rate)| rate * 100.0)
    };
    hit_rate(2_000_000).await?;
    // Few reads, so that the cache has no time to recover while it is measured.
    let before = hit_rate(30_000).await?;
    follower.run(graph.scan()).await?;
    let after = hit_rate(30_000).await?;
    let figures = format!("{before:.1}% before, {after:.1}% after");
    report.add(
        "Hit rate lost to a scan of 10x the cache",
        &figures,
        before - after,
        " points",
        AtMost(2.0),
    );
    Ok(())
}
