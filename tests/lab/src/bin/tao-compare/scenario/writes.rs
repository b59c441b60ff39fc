//! The CPU time of all servers for a durable edge, with 256 in flight, until its log is trimmed.

use std::time::Duration;

use tao_bench::{Connection, Dataset, Edge, Op, Pace, Tao, drive};
use tao_lab::cpu_time;
use tao_model::scramble;
use tao_store::{GraphStore, SqlStore, TRIM_SHARDS};

use super::ROOMY;
use crate::lab::Lab;
use crate::measure::medians;
use crate::report::Report;
use crate::report::Target::AtLeast;

/// InnoDB purges deleted rows in the background, which is part of their cost.
const PURGE_TIME: Duration = Duration::from_secs(1);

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
    let mut with_ids = Tao { has_request_ids: true, ..follower.tao.clone() }.pipeline().await?;
    let store =
        SqlStore::lazy(&format!("{}/writes", lab.mysql_url).parse().map_err(anyhow::Error::msg)?);
    // The better of the two counts for MySQL.
    let (mut few, mut many) =
        (lab.plain_mysql("plain_few", 32).await?, lab.plain_mysql("plain_many", 256).await?);
    (few.is_logged, many.is_logged) = (true, true);

    let mut ops = new_edges(dataset, |random| random % dataset.nodes);
    let (mysql, all) =
        ([lab.mysql_pid], [lab.mysql_pid, leader.process.pid(), follower.process.pid()]);
    let round = async || {
        let costs = [
            cost(lab, &all, &mut tao, &mut ops, async |_| trim(&store).await).await?,
            cost(lab, &all, &mut with_ids, &mut ops, async |_| trim(&store).await).await?,
            cost(lab, &mysql, &mut few, &mut ops, async |it| it.trim_log().await).await?,
            cost(lab, &mysql, &mut many, &mut ops, async |it| it.trim_log().await).await?,
        ];
        Ok(std::array::from_fn(|figure| costs[figure / 2][figure % 2]))
    };
    let [tao, tao_rate, with_ids, ids_rate, few, few_rate, many, many_rate] =
        medians(round).await?;
    let (peer, peer_rate) = (few.min(many), few_rate.max(many_rate));
    let figures = format!(
        "tao {tao:.0} µs ({tao_rate:.0} a second), MySQL {peer:.0} µs ({peer_rate:.0} a second)"
    );
    report.add(
        "Edges written for the CPU of all servers, against a transaction each",
        &figures,
        peer / tao,
        "x",
        AtLeast(2.5),
    );
    let figures =
        format!("tao {with_ids:.0} µs ({ids_rate:.0} a second), which is {:.2}x", peer / with_ids);
    report.note("The same with request ids", &figures);
    Ok(())
}

/// Trims the whole log and all receipts, as a leader would once they are old enough.
async fn trim(store: &SqlStore) -> anyhow::Result<()> {
    for shards in store.shards_to_trim(i64::MAX, i64::MAX).await?.chunks(TRIM_SHARDS) {
        let mut shards = shards.to_vec();
        while !shards.is_empty() {
            shards = store.trim(&shards, i64::MAX, i64::MAX).await?;
        }
    }
    Ok(())
}

/// Microseconds for a write and its trimming, and writes a second before the trimming.
async fn cost<C: Connection>(
    lab: &Lab,
    pids: &[u32],
    connection: &mut C,
    ops: impl Iterator<Item = Op>,
    trim: impl AsyncFnOnce(&mut C) -> anyhow::Result<()>,
) -> anyhow::Result<[f64; 2]> {
    let (before, pace) = (cpu_time(pids)?, Pace::flat_out(1, 256).lasting(lab.round()));
    let run = drive(connection, ops, pace, |_| false).await?.flawless()?;
    // This process trims in place of the leader, so its time counts.
    let own = [std::process::id()];
    let own_before = cpu_time(&own)?;
    trim(connection).await?;
    tokio::time::sleep(PURGE_TIME / lab.shrink).await;
    let spent = cpu_time(pids)? - before + (cpu_time(&own)? - own_before);
    Ok([spent.as_secs_f64() * 1e6 / run.answered as f64, run.ops_per_second()])
}
