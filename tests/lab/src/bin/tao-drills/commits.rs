//! Kills or freezes a leader in the middle of transfers between two databases, and times how long
//! the commits that it leaves behind keep their locks.

use std::collections::BTreeSet;
use std::time::Duration;

use anyhow::ensure;
use futures_util::{StreamExt, TryStreamExt, stream};
use tao_client::{Commit, NewAssoc, Patch};
use tao_lab::signal;
use tao_lab::workshop::database_url;
use tao_model::Attempt;
use tao_store::{GraphStore, SqlStore};
use tokio::time::{Instant, sleep};

use crate::cluster::{Cluster, USERS, database_of};
use crate::load::{any_user, ensure_none_failed, offer, percentile_ms};

const ROUNDS: usize = 4;
const SECONDS: u64 = 7;
const TRANSFERS_PER_SECOND: u64 = 1000;

pub async fn run(cluster: &mut Cluster, blow: &str) -> anyhow::Result<String> {
    let open = |server| {
        database_url(server).parse().map(|url| SqlStore::lazy(&url)).map_err(anyhow::Error::msg)
    };
    let stores = cluster.direct().into_iter().map(open).collect::<Result<Vec<_>, _>>()?;
    let (mut left_behind, mut longest, mut slowest_ms) = (0, Duration::ZERO, 0.0_f64);
    for _ in 0..ROUNDS {
        let client = cluster.client().await?.timeout(Duration::from_secs(30));
        let transfer = async |number: u64| {
            let user_in = |database| {
                std::iter::repeat_with(any_user)
                    .find(|id| database_of(*id) == database)
                    .unwrap_or(0)
            };
            let (from, to) = (user_in(number as usize % 2), user_in(1 - number as usize % 2));
            let pay = |id, coins| Patch::new().increment("coins", coins).of(id);
            client.commit(Commit::new().write(pay(from, -1)).write(pay(to, 1))).await.map(drop)
        };
        let other = async |number| {
            client.assoc_add(NewAssoc::new(any_user(), "viewed", number)).await.map(drop)
        };
        let strike = async {
            sleep(Duration::from_secs(1)).await;
            signal(cluster.leaders[0].pid(), blow)?;
            let (struck, open) = (Instant::now(), unfinished(&stores).await?);
            while !unfinished(&stores).await?.is_disjoint(&open) {
                ensure!(struck.elapsed() < Duration::from_secs(30), "a commit is never finished");
                sleep(Duration::from_millis(50)).await;
            }
            Ok((open.len(), struck.elapsed()))
        };
        let (transfers, others, struck) = tokio::join!(
            offer(TRANSFERS_PER_SECOND, SECONDS, transfer),
            offer(100, SECONDS, other),
            strike
        );
        ensure_none_failed(transfers.iter().chain(&others))?;
        let (open, time) = struck?;
        (left_behind, longest, slowest_ms) =
            (left_behind + open, longest.max(time), slowest_ms.max(percentile_ms(&others, 99)));
        cluster.restart().await?;
    }
    let client = cluster.client().await?;
    let users: Vec<_> = stream::iter(0..USERS)
        .map(|id| client.obj_get(id))
        .buffer_unordered(500)
        .try_collect()
        .await?;
    let sum: i64 =
        users.iter().flatten().filter_map(|user| user.fields.get("coins")?.as_int()).sum();
    ensure!(sum == 0, "the transfers have made {sum} coins");
    Ok(format!(
        "In {ROUNDS} rounds, all {left_behind} open commits were finished or undone within {:.1} s. No call failed, \
         and no coin was lost. The p99 of other writes was at most {slowest_ms:.0} ms",
        longest.as_secs_f64()
    ))
}

/// The attempts that still have a part to apply or undo. Such a part keeps its lock row.
async fn unfinished(stores: &[SqlStore]) -> anyhow::Result<BTreeSet<Attempt>> {
    let mut attempts = BTreeSet::new();
    for store in stores {
        let found = store.unfinished().await?;
        attempts.extend(found.locks.iter().map(|(_, locks)| locks.owner.attempt));
    }
    Ok(attempts)
}
