//! What a commit costs beside its writes alone, and how fast one field takes increments.

use std::cell::Cell;

use anyhow::ensure;
use futures_util::future::try_join_all;
use tao_client::{AnyWrite, Client, Commit, NewAssoc, NewObject};
use tao_lab::cpu_time;
use tokio::time::Instant;

use super::ROOMY;
use crate::lab::Lab;
use crate::measure::medians;
use crate::report::Report;
use crate::report::Target::{AtLeast, AtMost};

const CALLERS: u64 = 256;
/// The writes of [`post`].
const WRITES: u64 = 4;

/// A new object, a pair and two other associations, on shards at random.
fn post() -> [AnyWrite; WRITES as usize] {
    let [post, author, tag] = rand::random();
    [
        NewObject::new("bench_node").id(post).set("text", "The ice has gone.").into(),
        NewAssoc::new(author, "bench_pair", post).into(),
        NewAssoc::new(post, "bench_link", tag).into(),
        NewAssoc::new(author, "bench_other", tag).into(),
    ]
}

pub async fn run(lab: &Lab, report: &mut Report) -> anyhow::Result<()> {
    let leader = lab.leader("commits", &[], ROOMY).await?;
    let follower = lab.follower(&leader, ROOMY).await?;
    let client = Client::connect([follower.process.address.to_string()]).await?;
    let pids = [lab.mysql_pid, leader.process.pid(), follower.process.pid()];
    for (client, name) in [(client.clone(), "with"), (client.without_request_ids(), "without")] {
        let alone = async |_| try_join_all(post().map(|write| client.write(write))).await.map(drop);
        let together = async |_| {
            client.commit(post().into_iter().fold(Commit::new(), Commit::write)).await.map(drop)
        };
        let round = async || {
            Ok([
                repeat(lab, &pids, CALLERS / WRITES, together).await?.0,
                repeat(lab, &pids, CALLERS / WRITES, alone).await?.0,
            ])
        };
        let [together, alone] = medians(round).await?;
        let name = format!(
            "CPU of all servers for a commit of 4 writes, against the writes alone, {name} request ids"
        );
        report.add(
            &name,
            &format!("{together:.0} µs against {alone:.0} µs"),
            together / alone,
            "x",
            AtMost(1.0),
        );
    }

    try_join_all((0..=CALLERS).map(|id| client.obj_add(NewObject::new("bench_node").id(id))))
        .await?;
    let acknowledged = Cell::new(0);
    let shared = async |_| {
        client.obj_increment(CALLERS, "views", 1).await.map(|_| acknowledged.update(|sum| sum + 1))
    };
    let own = async |caller| client.obj_increment(caller, "views", 1).await.map(drop);
    let round = async || {
        Ok([
            repeat(lab, &pids, CALLERS, shared).await?.1,
            repeat(lab, &pids, CALLERS, own).await?.1,
        ])
    };
    let [shared, own] = medians(round).await?;
    let views = client.obj_increment(CALLERS, "views", 0).await?;
    ensure!(views == acknowledged.get(), "{} increments add up to {views}", acknowledged.get());
    let figures = format!("{shared:.0} a second against {own:.0}");
    report.add(
        "256 callers increment one field, against a field each",
        &figures,
        shared / own,
        "x",
        AtLeast(0.8),
    );
    Ok(())
}

/// Each caller repeats a call for one round. Returns microseconds of CPU for a call, and calls a second.
async fn repeat(
    lab: &Lab,
    pids: &[u32],
    callers: u64,
    call: impl AsyncFn(u64) -> tao_client::Result<()>,
) -> anyhow::Result<(f64, f64)> {
    let (before, started, calls) = (cpu_time(pids)?, Instant::now(), Cell::new(0.0));
    let caller = async |number| {
        while started.elapsed() < lab.round() {
            call(number).await?;
            calls.update(|calls| calls + 1.0);
        }
        anyhow::Ok(())
    };
    try_join_all((0..callers).map(caller)).await?;
    Ok((
        (cpu_time(pids)? - before).as_secs_f64() * 1e6 / calls.get(),
        calls.get() / started.elapsed().as_secs_f64(),
    ))
}
