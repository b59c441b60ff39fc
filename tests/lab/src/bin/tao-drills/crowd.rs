//! Many readers want one thing: a key that nobody has cached, or an object that is always in demand.

use std::time::Duration;

use anyhow::ensure;
use futures_util::future::try_join_all;
use tao_client::NewAssoc;
use tao_lab::workshop::{channel, stats};
use tao_proto::v1::tao_service_client::TaoServiceClient;
use tao_proto::v1::{AssocRangeRequest, GetStatsResponse};

use crate::cluster::{Cluster, USERS};
use crate::load::{RATE, any_user, ensure_none_failed, offer, read};

const KEYS: u64 = 20;
const READERS: usize = 1000;

pub async fn stampede(cluster: &Cluster) -> anyhow::Result<String> {
    let client = cluster.warm_client().await?;
    let keys = (0..KEYS).map(|key| USERS + key * 997);
    let views =
        keys.clone().flat_map(|key| (0..10).map(move |id2| NewAssoc::new(key, "viewed", id2)));
    try_join_all(views.map(|view| client.assoc_add(view))).await?;
    let channels = cluster.followers[..3].iter().map(channel).collect::<Result<Vec<_>, _>>()?;

    let before = cluster.fills().await?;
    let crowds = async {
        for key in keys {
            let request =
                AssocRangeRequest { id1: Some(key), atype: "viewed".into(), ..Default::default() };
            let ask = async |reader: usize| {
                TaoServiceClient::new(channels[reader % 3].clone())
                    .assoc_range(request.clone())
                    .await
            };
            let pages = try_join_all((0..READERS).map(ask)).await?;
            ensure!(pages.iter().all(|page| page.get_ref().assocs.len() == 10), "a wrong answer");
        }
        Ok(())
    };
    let hits = offer(RATE, 2, async |number| read(&client, number, any_user()).await);
    let (samples, crowds) = tokio::join!(hits, crowds);
    crowds.and(ensure_none_failed(&samples))?;
    let fills = cluster.fills().await? - before;
    ensure!(fills == KEYS, "{KEYS} keys caused {fills} fills");
    Ok(format!("{fills} fills from the database for {KEYS} such keys"))
}

pub async fn hot_object(cluster: &Cluster) -> anyhow::Result<String> {
    let client = cluster.warm_client().await?;
    let call = async |number: u64| {
        client.obj_get(if number.is_multiple_of(2) { 7 } else { any_user() }).await.map(drop)
    };
    let loads =
        async || anyhow::Ok(stats(&cluster.followers[..3]).await?.iter().map(load).collect());
    let watch = async {
        let mut peaks = Vec::new();
        let mut before: Vec<u64> = loads().await?;
        for _ in 0..14 {
            tokio::time::sleep(Duration::from_millis(500)).await;
            let after = loads().await?;
            let served: Vec<_> = after.iter().zip(&before).map(|(a, b)| (a - b) as f64).collect();
            peaks.push(
                served.iter().copied().fold(0.0, f64::max) * 3.0 / served.iter().sum::<f64>(),
            );
            before = after;
        }
        anyhow::Ok(peaks)
    };
    let (samples, peaks) = tokio::join!(offer(10 * RATE, 8, call), watch);
    let peaks = ensure_none_failed(&samples).and(peaks)?;
    let uneven = peaks.iter().rposition(|peak| *peak > 1.5).map_or(0, |last| last + 1);
    ensure!(uneven < peaks.len(), "the object was never cloned: {peaks:?}");
    Ok(format!(
        "The busiest follower has {:.2}x the mean load at first. It is under 1.5x after {:.1} s, and \
         ends at {:.2}x",
        peaks[0],
        uneven as f64 / 2.0,
        peaks[peaks.len() - 1],
    ))
}

/// The reads that a follower has answered or passed on.
fn load(stats: &GetStatsResponse) -> u64 {
    let forwarded = stats.follower.as_ref().map_or(0, |follower| follower.forwarded_reads);
    forwarded + stats.arenas.iter().map(|arena| arena.hits + arena.misses).sum::<u64>()
}
