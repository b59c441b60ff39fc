//! How a follower takes over its shards when a new cluster file adds it to a tier. Until it is
//! ready, the tier keeps using the old map.
//!
//! The new follower first accepts its neighbours' pings and write notices, then their reads, and
//! finally applications' calls. It catches up with the databases between the first two stages,
//! which closes this race:
//!
//! 1. The new follower has copied an entry from the old owner.
//! 2. A member that has not connected to the new follower yet acknowledges a write to that entry.
//! 3. The tier switches maps before the leader streams the write, so a read returns the old entry.

use std::sync::atomic::Ordering::SeqCst;
use std::time::Duration;

use futures_util::future::join_all;
use tao_coherence::ReadThrough;
use tao_model::Event;
use tao_rpc::Deadline;
use tokio::time::{Instant, sleep};

use super::map::Map;
use super::state::Tier;

/// How long to wait for the tier to switch maps, so that a stuck member cannot block a join.
const SWITCH_WAIT: Duration = Duration::from_secs(5);

/// Waits for the tier to use this follower's cluster file. `open` starts accepting neighbours.
pub async fn run(tier: &Tier, cache: &ReadThrough, open: impl FnOnce()) {
    let is_ahead = tier.maps().current.is_ahead_of_tier();
    tier.is_joining.store(is_ahead, SeqCst);
    open();
    if !is_ahead {
        return;
    }
    tracing::info!(name: Event::FollowerJoinedTier.into_str(), "taking over shards from the tier");
    let timeout = tier.membership.silence_timeout(1);
    wait_for(tier, timeout, |map| map.is_reached_by_tier() || !map.is_ahead_of_tier()).await;
    catch_up_owned(tier, cache, Deadline::after(timeout)).await;
    tier.is_joining.store(false, SeqCst);
    wait_for(tier, SWITCH_WAIT, |map| !map.is_ahead_of_tier()).await;
}

/// A shard that fails to catch up now is caught up by its first read.
async fn catch_up_owned(tier: &Tier, cache: &ReadThrough, deadline: Deadline) {
    let owned = cache.catalog().sharding.shards().filter(|shard| tier.maps().current.owns(*shard));
    join_all(owned.map(async |shard| {
        if deadline.bound(cache.catch_up(shard)).await.is_err() {
            tier.served.mark_stale(shard);
        }
    }))
    .await;
}

async fn wait_for(tier: &Tier, limit: Duration, is_true: impl Fn(&Map) -> bool) {
    let started = Instant::now();
    while !is_true(&tier.maps().current) && started.elapsed() < limit {
        sleep(Duration::from_millis(5)).await;
    }
}
