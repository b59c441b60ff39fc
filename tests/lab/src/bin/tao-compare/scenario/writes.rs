//! Durable edge writes a second, with 256 in flight.

use tao_bench::{Connection, Dataset, Edge, Op, Pace, drive};
use tao_model::scramble;

use super::ROOMY;
use crate::chart::Panel;
use crate::lab::Lab;
use crate::measure::medians;
use crate::report::Report;
use crate::report::Target::AtLeast;

/// New edges, each on a list that `node_of` chooses from a random number.
pub fn new_edges(dataset: Dataset, node_of: impl Fn(u64) -> u64) -> impl Iterator<Item = Op> {
    // Starting from the clock, so that no two calls add the same edges.
    let first = std::time::UNIX_EPOCH.elapsed().unwrap_or_default().as_micros() as u64;
    (first..).map(move |n| {
        let (id1, id2) = (dataset.id(node_of(scramble(!n))), dataset.spare_id(scramble(n)));
        Op::Add(Edge { id1, id2, time: n.cast_signed(), payload_bytes: 0 })
    })
}

pub async fn run(lab: &Lab, report: &mut Report) -> anyhow::Result<()> {
    let dataset = lab.lists_of_ten();
    let leader = lab.leader("writes", &[], ROOMY).await?;
    let follower = lab.follower(&leader, ROOMY).await?;
    let mut tao = follower.tao.pipeline().await?;
    // The better of the two counts for MySQL.
    let (mut few, mut many) =
        (lab.plain_mysql("plain_few", 32).await?, lab.plain_mysql("plain_many", 256).await?);

    let (mut ops, pace) = (
        new_edges(dataset, |random| random % dataset.nodes),
        Pace::flat_out(1, 256).lasting(lab.round()),
    );
    let round = async || {
        Ok([
            rate(&mut tao, &mut ops, pace).await?,
            rate(&mut few, &mut ops, pace).await?,
            rate(&mut many, &mut ops, pace).await?,
        ])
    };
    let [tao, few, many] = medians(round).await?;
    let figures =
        format!("tao {tao:.0} a second; MySQL {few:.0} on 32 connections, {many:.0} on 256");
    report.add(
        "Durable writes, against a transaction each",
        &figures,
        tao / few.max(many),
        "x",
        AtLeast(3.0),
    );
    let bars = vec![("tao on MySQL", tao), ("MySQL", few.max(many))];
    report.panels.push(Panel { title: "Durable edge writes a second, 256 in flight", bars });
    Ok(())
}

async fn rate(
    connection: &mut impl Connection,
    ops: impl Iterator<Item = Op>,
    pace: Pace,
) -> anyhow::Result<f64> {
    Ok(drive(connection, ops, pace, |_| false).await?.flawless()?.ops_per_second())
}
