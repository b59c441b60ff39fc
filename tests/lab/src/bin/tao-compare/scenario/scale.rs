//! What more data does to the cost of an operation, in CPU time of follower, leader and MySQL.

use tao_bench::{Dataset, Op, Pace, Shape, Tao};
use tao_model::scramble;
use tao_proto::v1::ReadOptions;

use super::ROOMY;
use super::writes::new_edges;
use crate::lab::{Lab, Node};
use crate::measure::{PIPELINED, cost_us, first_ten, medians, uniform};
use crate::report::Report;
use crate::report::Target::AtMost;

#[derive(Clone, Copy)]
enum Operation {
    Head,
    Count,
    RangeHit,
    GetHit,
    Add,
}

/// In this order, so that the caches are cold for the two reads from the database.
const OPERATIONS: [(&str, Operation); 5] = [
    ("first 10, from MySQL", Operation::Head),
    ("count, from MySQL", Operation::Count),
    ("range hit", Operation::RangeHit),
    ("`AssocGet` hit", Operation::GetHit),
    ("add", Operation::Add),
];

pub async fn run(lab: &Lab, report: &mut Report) -> anyhow::Result<()> {
    let large = lab.lists_of_ten();
    let small = Dataset { nodes: large.nodes / 10, ..large };
    compare(lab, report, "10x the data", [("scale_small", small), ("scale_large", large)]).await?;
    let [short, long] = [10, lab.size(1_000_000) as u32]
        .map(|len| Dataset { shape: Shape::Lists { len }, nodes: 1 });
    compare(
        lab,
        report,
        "A list of 1,000,000, against one of 10",
        [("scale_short", short), ("scale_long", long)],
    )
    .await
}

async fn compare(
    lab: &Lab,
    report: &mut Report,
    title: &str,
    cases: [(&str, Dataset); 2],
) -> anyhow::Result<()> {
    let mut clusters = Vec::new();
    for (database, dataset) in cases {
        let leader = lab.leader(database, &[dataset], ROOMY).await?;
        clusters.push((lab.follower(&leader, ROOMY).await?, leader, dataset));
    }
    for (name, operation) in OPERATIONS {
        let cost = async |case: usize| operation.cost_us(lab, &clusters[case]).await;
        let [less, more] = medians(async || Ok([cost(0).await?, cost(1).await?])).await?;
        let figures = format!("{more:.2} µs against {less:.2} µs");
        report.add(&format!("{title}: {name}"), &figures, more / less, "x", AtMost(1.5));
    }
    Ok(())
}

impl Operation {
    async fn cost_us(self, lab: &Lab, cluster: &(Node, Node, Dataset)) -> anyhow::Result<f64> {
        let &(ref follower, ref leader, dataset) = cluster;
        let is_hit = matches!(self, Self::RangeHit | Self::GetHit);
        // At most 10,000 different edges, spread over the whole of each list.
        let get = move |n: u64| {
            let node = n % dataset.nodes;
            let edge = dataset.edge(node, scramble(n) % dataset.degree(node));
            Op::Get { id1: edge.id1, id2: edge.id2 }
        };
        let nodes = uniform(dataset.nodes);
        let ops: Box<dyn Iterator<Item = Op>> = match self {
            Self::Head => Box::new(nodes.map(first_ten(dataset))),
            Self::Count => Box::new(nodes.map(move |node| Op::Count { id1: dataset.id(node) })),
            Self::RangeHit => {
                follower.run((0..dataset.nodes).map(first_ten(dataset))).await?;
                Box::new(nodes.map(first_ten(dataset)))
            }
            Self::GetHit => {
                follower.run((0..10_000).map(get)).await?;
                Box::new(uniform(10_000).map(get))
            }
            Self::Add => Box::new(new_edges(dataset, move |random| random % dataset.nodes)),
        };
        let options = (!is_hit).then(|| ReadOptions { no_fill: true, ..Default::default() });
        let pipeline = &mut Tao { options, ..follower.tao.clone() }.pipeline().await?;
        let pids = [follower.process.pid(), leader.process.pid(), lab.mysql_pid];
        let (pids, pace) =
            if is_hit { (&pids[..1], PIPELINED) } else { (&pids[..], Pace::flat_out(1, 1)) };
        cost_us(pids, pipeline, ops, pace.lasting(lab.round() / 2)).await
    }
}
