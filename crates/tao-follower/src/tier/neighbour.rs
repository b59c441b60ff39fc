//! Keeps a stream open to another follower: a member of this tier, of its backup or of its gutter.
//! The pings on that stream carry the grants for hot shards.

use std::convert::Infallible;
use std::sync::Arc;
use std::sync::atomic::Ordering::SeqCst;

use tao_model::{Catalog, Event, Result, Sharding};
use tao_proto::{peer, shard_within};
use tokio::time::Instant;

use super::hot::CLONE_GRANT;
use super::peer::Peer;
use super::state::Tier;

pub async fn stay_connected(tier: Arc<Tier>, catalog: Arc<Catalog>, neighbour: Arc<Peer>) {
    neighbour
        .calls
        .stay_connected(&neighbour.address, || session(&tier, &catalog, &neighbour))
        .await;
}

async fn session(tier: &Tier, catalog: &Catalog, neighbour: &Peer) -> Result<Infallible> {
    let timeout = tier.membership.peer_timeout;
    let open = neighbour.open_exchange(&tier.membership.network, catalog.cluster);
    let replies = neighbour.calls.unless_silent(timeout, open).await?;
    let on_pong =
        |pong: &_, asked_at| renew_grants(tier, catalog.sharding, neighbour, pong, asked_at);
    neighbour.run_exchange(replies, || timeout, || next_ping(tier, neighbour), on_pong).await
}

fn next_ping(tier: &Tier, neighbour: &Peer) -> peer::Ping {
    let reads = std::mem::take(&mut *neighbour.state.unreported_reads.lock()).into_iter();
    let reads = reads.map(|(shard, reads)| peer::ShardReads { shard: shard.0.into(), reads });
    let joining = tier.membership.address.as_ref().filter(|_| tier.is_joining.load(SeqCst));
    peer::Ping {
        reads: reads.collect(),
        arriving: joining.map(ToString::to_string).unwrap_or_default(),
    }
}

/// A grant runs from when the ping was sent, so it always ends here before it ends at the owner.
fn renew_grants(
    tier: &Tier,
    sharding: Sharding,
    owner: &Peer,
    pong: &peer::Pong,
    asked_at: Instant,
) -> Result<()> {
    let mut grants = owner.state.grants.lock();
    for &shard in &pong.hot_shards {
        let shard = shard_within(shard, sharding)?;
        match grants.insert(shard, asked_at + CLONE_GRANT) {
            None => {
                tracing::debug!(name: Event::HotShardCloned.into_str(), "cloning a hot shard of {}: {}", owner.address, shard.0)
            }
            // The clone may have missed write notices while its grant had lapsed.
            Some(until) if until < Instant::now() => tier.served.mark_stale(shard),
            Some(_) => {}
        }
    }
    Ok(())
}
