//! The round trips between a leader and MySQL for operations that are sent one at a time.

use anyhow::Context;
use tao_bench::{Done, Op, Pace, Tao, Types, drive};
use xtask::RoundTrips;

use super::ROOMY;
use super::writes::new_edges;
use crate::lab::Lab;
use crate::measure::first_ten;
use crate::report::Report;
use crate::report::Target::AtMost;

pub async fn run(lab: &Lab, report: &mut Report) -> anyhow::Result<()> {
    let (dataset, count) = (lab.lists_of_ten(), lab.size(1000));
    drop(lab.leader("lists", &[dataset], ROOMY).await?);
    let (account, server) = lab.mysql_url.rsplit_once('@').context("the URL has no account")?;
    let relay = RoundTrips::relay_to(server.parse()?)?;
    let leader = lab.leader_at(&format!("{account}@{}/lists", relay.address), ROOMY, &[]).await?;
    let follower = lab.follower(&leader, ROOMY).await?;
    let types = Types { atype: "bench_pair".into(), ..Types::default() };
    let paired = Tao { types, has_request_ids: true, ..follower.tao.clone() };

    let misses: Vec<Op> = (0..count).map(first_ten(dataset)).collect();
    let writes = new_edges(dataset, |random| random % dataset.nodes).take(count as usize).collect();
    for (name, tao, ops, target) in [
        ("a miss", &follower.tao, misses, 1.0),
        ("a write with an inverse and a request id", &paired, writes, 4.0),
    ] {
        let (mut pipeline, mut last, mut trips) =
            (tao.pipeline().await?, relay.count(), Vec::new());
        let note = |_: &Done| {
            let before = std::mem::replace(&mut last, relay.count());
            trips.push(last - before);
            false
        };
        drive(&mut pipeline, ops.into_iter(), Pace::flat_out(1, 1), note).await?.flawless()?;
        // The leader's polls add to a few of the operations, so the median counts.
        trips.sort_unstable();
        let mean = trips.iter().sum::<u64>() as f64 / count as f64;
        let (figures, each) = (
            format!("{mean:.2} on average with the leader's polls"),
            trips[trips.len() / 2] as f64,
        );
        report.add(&format!("Round trips to MySQL for {name}"), &figures, each, "", AtMost(target));
    }
    Ok(())
}
