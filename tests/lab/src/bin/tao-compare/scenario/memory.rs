//! Resident bytes for each cached thing: the growth of the process while it takes in the last nine
//! tenths of a dataset. The first tenth pays for buffers, which are no part of an item's cost.

use std::ops::Range;
use std::time::Duration;

use anyhow::ensure;
use tao_bench::{Dataset, Op, Shape};
use tao_lab::Process;

use crate::lab::{Lab, Node};
use crate::report::Report;
use crate::report::Target::AtMost;

/// The default, so that tables have the sizes that users' have.
const MEMORY: &str = "256MiB";

pub async fn run(lab: &Lab, report: &mut Report) -> anyhow::Result<()> {
    let (tens, thousands) =
        (lab.lists_of_ten(), Dataset { shape: Shape::Lists { len: 1000 }, nodes: lab.size(1000) });
    let leader = lab.leader("lists", &[tens, thousands], "16MiB").await?;

    // An empty list is a count of zero, in the same slot as any other count.
    let count = |node| Op::Count { id1: tens.id(node) };
    let (resident, counted) = tao_bytes(lab, &leader, lab.size(3_000_000), count).await?;
    let figures = format!("{counted:.1} B by the cache's own count");
    report.add("Memory for a count or an empty list", &figures, resident, " B", AtMost(16.0));

    for (bytes, nodes) in [(100, 300_000), (673, 150_000)] {
        let dataset = Dataset { shape: Shape::Objects { bytes }, nodes: lab.size(nodes) };
        let leader = lab.leader("objects", &[dataset], "16MiB").await?;
        let object = |node| Op::ObjGet { id: dataset.id(node) };
        let (tao, counted) = tao_bytes(lab, &leader, dataset.nodes, object).await?;
        let valkey = valkey_bytes(lab, dataset).await?;
        let figures =
            format!("tao {tao:.0} B ({counted:.0} B by its own count), Valkey {valkey:.0} B");
        let name = format!("Memory for an object of {bytes} B, against Valkey");
        report.add(&name, &figures, tao / valkey, "x", AtMost(1.0));
        report.add("The same, against the cache's own count", "", tao / counted, "x", AtMost(1.15));
    }

    for dataset in [thousands, tens] {
        let len = dataset.degree(0) as f64;
        let whole = |node| Op::Range { id1: dataset.id(node), limit: 1000 };
        let (resident, counted) = tao_bytes(lab, &leader, dataset.nodes, whole).await?;
        let (tao, valkey) = (resident / len, valkey_bytes(lab, dataset).await? / len);
        let figures = format!(
            "tao {tao:.1} B ({:.1} B by its own count), Valkey {valkey:.1} B",
            counted / len
        );
        if dataset.shape == tens.shape {
            report.add(
                "Memory for an edge in lists of 10, against Valkey",
                &figures,
                tao / valkey,
                "x",
                AtMost(1.0),
            );
        } else {
            report.add("Memory for an edge in lists of 1,000", &figures, tao, " B", AtMost(18.0));
        }
    }
    Ok(())
}

fn parts(nodes: u64) -> [Range<u64>; 2] {
    [0..nodes / 10, nodes / 10..nodes]
}

/// Gives the allocator time to return what was freed.
async fn settled_bytes(process: &Process) -> anyhow::Result<f64> {
    tokio::time::sleep(Duration::from_secs(2)).await;
    process.resident_bytes()
}

/// For one node: resident bytes, and bytes as the cache counts them.
async fn tao_bytes(
    lab: &Lab,
    leader: &Node,
    nodes: u64,
    read: impl Fn(u64) -> Op,
) -> anyhow::Result<(f64, f64)> {
    let follower = lab.follower(leader, MEMORY).await?;
    let mut sizes = Vec::new();
    for part in parts(nodes) {
        follower.run(part.map(&read)).await?;
        sizes.push((settled_bytes(&follower.process).await?, follower.tao.stats().await?));
    }
    let (first, last) = (&sizes[0], &sizes[1]);
    ensure!(last.1.items == nodes, "{} of {nodes} items were cached", last.1.items);
    Ok(((last.0 - first.0) / (nodes - first.1.items) as f64, last.1.bytes as f64 / nodes as f64))
}

async fn valkey_bytes(lab: &Lab, dataset: Dataset) -> anyhow::Result<f64> {
    let (mut valkey, mut sizes) = (lab.valkey().await?, Vec::new());
    for part in parts(dataset.nodes) {
        valkey.load(dataset, part.flat_map(|node| dataset.writes_of(node))).await?;
        sizes.push(settled_bytes(&valkey.resp.process).await?);
    }
    Ok((sizes[1] - sizes[0]) / (dataset.nodes - dataset.nodes / 10) as f64)
}
