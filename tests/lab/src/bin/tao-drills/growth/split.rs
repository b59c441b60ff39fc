//! A rebalance, with further writes by which its pauses are timed and its losses found.

use std::cell::{Cell, RefCell};
use std::time::Duration;

use anyhow::{Context, ensure};
use futures_util::{StreamExt, TryStreamExt, stream};
use tao_client::{Client, NewAssoc};
use tao_lab::workshop::database_url;
use tao_model::{Shard, Sharding};
use tao_store::{CatalogStore, SqlStore};
use tokio::time::{Instant, sleep};

use super::site::Site;
use super::traffic::{Traffic, for_ever};

/// Of the further writes, this many a second go to a shard that is being moved.
const AIMED: u64 = 20;

/// Gives the second database the shards from `boundary` up, under `rate` further writes a second.
pub async fn run(
    site: &mut Site,
    traffic: &Traffic<'_>,
    client: &Client,
    boundary: u16,
    rate: u64,
) -> anyhow::Result<String> {
    let (edges, calls, started) = (site.loaded_edges().await?, traffic.tally(), Instant::now());
    let url = database_url(site.databases[0].address).parse().map_err(anyhow::Error::msg)?;
    let home = SqlStore::lazy(&url);
    let (moving, slowest) = (Cell::new(Shard(0)), Cell::new(Duration::ZERO));
    let acknowledged = RefCell::new(Vec::new());
    let probe = async |number: u64| {
        // An odd step reaches every shard, and the boundary keeps two runs apart.
        let id2 = (u64::from(boundary) << 32) + number * 61;
        let is_aimed = number.is_multiple_of(rate / AIMED);
        let aimed = Sharding::default().allocate(moving.get(), rand::random()).0;
        let (id1, sent) = (if is_aimed { aimed } else { id2 + 1 }, Instant::now());
        let added = client.assoc_add(NewAssoc::new(id1, "probe", id2)).await;
        slowest.update(|slowest| sent.elapsed().max(slowest));
        acknowledged.borrow_mut().extend(added.is_ok().then_some((id1, id2)));
        traffic.note(("probe", id1, id2), added.err());
    };
    let report = tokio::select! {
        report = site.split_at(boundary) => report?,
        failed = follow(&home, boundary, &moving) => return failed,
        never = for_ever(rate, probe) => never,
    };
    let (seconds, acknowledged) = (started.elapsed().as_secs(), acknowledged.into_inner());
    ensure!(are_there(client, &acknowledged).await?, "acknowledged writes are lost");
    let kept = site.loaded_edges().await?;
    ensure!(
        kept.iter().sum::<i64>() == edges.iter().sum::<i64>(),
        "the edges went from {edges:?} to {kept:?}"
    );
    Ok(format!(
        "The edges went from {edges:?} to {kept:?}, in {seconds} s. {}, and none of {} further writes was lost. \
         The slowest of those took {} ms. The command said: {}",
        traffic.tally().since(calls),
        acknowledged.len(),
        slowest.get().as_millis(),
        report.lines().last().unwrap_or_default()
    ))
}

/// Keeps `moving` at the lowest shard that has yet to move, since the command goes in that order.
async fn follow<T>(home: &SqlStore, boundary: u16, moving: &Cell<Shard>) -> anyhow::Result<T> {
    loop {
        let catalog = home.catalog(None).await?.context("the catalog has gone")?;
        let is_misplaced =
            |shard: &Shard| catalog.layout.database_of(*shard) != usize::from(shard.0 >= boundary);
        moving.update(|last| catalog.sharding.shards().find(is_misplaced).unwrap_or(last));
        sleep(Duration::from_millis(500)).await;
    }
}

async fn are_there(client: &Client, pairs: &[(u64, u64)]) -> anyhow::Result<bool> {
    let critical = client.critical().no_fill();
    let has_both_sides = async |&(id1, id2): &(u64, u64)| {
        let forth = critical.assoc_get(id1, "probe", &[id2], ..).await?;
        let back = critical.assoc_get(id2, "probed_by", &[id1], ..).await?;
        anyhow::Ok(forth.len() + back.len() == 2)
    };
    let found: Vec<_> = stream::iter(pairs).map(has_both_sides).buffered(100).try_collect().await?;
    Ok(!found.contains(&false))
}
