//! Replaces each server of an earlier release by this build's, one at a time and under load.

use std::cell::Cell;
use std::path::Path;
use std::time::Duration;

use anyhow::ensure;
use futures_util::future::try_join;
use futures_util::{StreamExt, TryStreamExt, stream};
use tao_client::{Client, NewAssoc, Patch};
use tokio::time::{sleep, timeout};

use crate::cluster::{Cluster, USERS};
use crate::load::{self, any_user};

const RATE: u64 = 1000;
/// The load goes on in rounds of this length, until a whole round has followed the upgrade.
const ROUND_SECONDS: u64 = 5;
const UPGRADE_TIMEOUT: Duration = Duration::from_mins(5);
const BETWEEN_SERVERS: Duration = Duration::from_secs(3);
const WRITE_EVERY: u64 = 10;
/// The ids of liked things, which are no users.
const FIRST_POST: u64 = 1 << 32;

pub async fn run(release: &Path) -> anyhow::Result<()> {
    for (order, servers) in [("leaders", [0, 1, 2, 3, 4, 5]), ("followers", [2, 3, 4, 5, 0, 1])] {
        let mut cluster = Cluster::create_with(release).await?;
        let (client, is_finalized) = (cluster.warm_client().await?, Cell::new(false));
        let calls = async {
            let (mut samples, mut is_last) = (Vec::new(), false);
            while !is_last {
                is_last = is_finalized.get();
                let first = samples.len() as u64;
                let numbered = async |number| call(&client, first + number).await;
                samples.extend(load::offer(RATE, ROUND_SECONDS, numbered).await);
            }
            anyhow::Ok(samples)
        };
        let roll = async {
            for server in servers {
                sleep(BETWEEN_SERVERS).await;
                ensure!(
                    cluster.finalize().await.is_err(),
                    "it was finalized with an old server running"
                );
                cluster.upgrade(server).await?;
            }
            // The release's own command, as an operator's scripts would still run it.
            cluster.audit().await?;
            cluster.finalize().await?;
            is_finalized.set(true);
            Ok(())
        };
        let (samples, ()) = timeout(UPGRADE_TIMEOUT, try_join(calls, roll)).await??;
        load::ensure_none_failed(&samples)?;
        let likes = count_likes(&client).await?;
        let expected = samples.len() as u64 / WRITE_EVERY;
        ensure!(likes == expected, "{expected} likes were written, but {likes} are counted");
        client.obj_increment(any_user(), "views", 1).await?;
        println!(
            "| A rolling upgrade, {order} first | None of {} calls failed; p99 {:.0} ms |",
            samples.len(),
            load::percentile_ms(&samples, 99)
        );
    }
    Ok(())
}

async fn call(client: &Client, number: u64) -> Result<(), tao_client::Error> {
    let (user, post) = (any_user(), FIRST_POST + number);
    match number % WRITE_EVERY {
        0 => {
            let session = client.session();
            session.assoc_add(NewAssoc::new(user, "likes", post)).await?;
            session.assoc_count(post, "liked_by").await.map(drop)
        }
        1 => client.obj_update(user, Patch::new().set("bio", number.to_string())).await.map(drop),
        _ => load::read(client, number, user).await,
    }
}

async fn count_likes(client: &Client) -> anyhow::Result<u64> {
    let counts = stream::iter(0..USERS).map(|user| client.assoc_count(user, "likes"));
    Ok(counts.buffer_unordered(500).try_collect::<Vec<_>>().await?.into_iter().sum())
}
