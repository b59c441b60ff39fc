//! The second MySQL server hangs, comes back, and then dies.

use std::time::Duration;

use anyhow::ensure;
use tao_client::NewAssoc;

use crate::cluster::{Cluster, database_of};
use crate::load::{
    RATE, Sample, any_user, during, ensure_none_failed, failed, offer, percentile_ms, read,
};

/// Each signal comes this long after the last.
const PHASE_SECONDS: u64 = 5;

#[derive(Clone, Copy, PartialEq)]
enum Kind {
    Hit,
    Miss,
    Write,
}

/// The database that a call needs, and what it does there.
fn plan(number: u64) -> (usize, Kind) {
    let kind = match number / 2 % 20 {
        0 => Kind::Write,
        10 => Kind::Miss,
        _ => Kind::Hit,
    };
    (number as usize % 2, kind)
}

pub async fn run(cluster: &Cluster) -> anyhow::Result<String> {
    let client = cluster.warm_client().await?;
    let call = async |number: u64| {
        let (database, kind) = plan(number);
        let id_by = |draw: fn() -> u64| {
            std::iter::repeat_with(draw).find(|id| database_of(*id) == database).unwrap_or_default()
        };
        match kind {
            Kind::Hit => read(&client, number / 2, id_by(any_user)).await,
            Kind::Miss => client.obj_get(id_by(rand::random)).await.map(drop),
            Kind::Write => {
                let like = NewAssoc::new(id_by(any_user), "likes", id_by(rand::random));
                client.assoc_add(like).await.map(drop)
            }
        }
    };
    let strike = async {
        for signal in ["STOP", "CONT", "KILL"] {
            tokio::time::sleep(Duration::from_secs(PHASE_SECONDS)).await;
            tao_lab::signal(cluster.databases[1].pid(), signal)?;
        }
        anyhow::Ok(())
    };
    let (samples, struck) = tokio::join!(offer(RATE, 4 * PHASE_SECONDS, call), strike);
    struck?;

    let needs_it = |sample: &&Sample| matches!(plan(sample.number), (1, Kind::Miss | Kind::Write));
    ensure_none_failed(samples.iter().filter(|sample| !needs_it(sample)))?;
    let phases = [0, 1, 2, 3]
        .map(|n| during(&samples, (n * PHASE_SECONDS) as f64..((n + 1) * PHASE_SECONDS) as f64));
    let [before, hung, _, dead] =
        phases.map(|phase| percentile_ms(phase.iter().filter(|s| plan(s.number).0 == 0), 99));
    let back_at = (2 * PHASE_SECONDS) as f64;
    // The last calls of that phase run into the kill.
    let back = failed(during(&samples, back_at..back_at + PHASE_SECONDS as f64 - 0.5));
    let recovery = back.last().map_or(0.0, |sample| sample.due - back_at);
    ensure!(recovery < 4.0, "the database was not taken back");
    let refused = failed(phases[1].iter().chain(phases[3]));
    Ok(format!(
        "No call to the other's shards failed; their p99 was {before:.0} ms before, {hung:.0} ms \
         during the hang and {dead:.0} ms after the kill. No read of its cached items failed. Its \
         misses and writes failed in a median of {:.0} ms and at most {:.0} ms, and worked again \
         {recovery:.1} s after it came back",
        percentile_ms(refused.iter().copied(), 50),
        percentile_ms(refused.iter().copied(), 100),
    ))
}
