//! How a follower that a new file adds takes over its shards. Its tier keeps the old map meanwhile.
//!
//! It serves its neighbours' pings and word of writes first, then their reads, and applications
//! last. Catching up between the first two closes this race:
//!
//! 1. The newcomer has copied an entry from the old owner.
//! 2. A member that has not reached the newcomer yet acknowledges a write to that entry.
//! 3. The tier switches before the leader's stream has brought the write, and a read misses it.

use std::sync::atomic::Ordering::SeqCst;
use std::time::Duration;

use futures_util::future::join_all;
use tao_link::Deadline;
use tokio::time::{Instant, sleep};

use super::map::Map;
use crate::graph::Graph;

/// Longer than a sound tier takes to switch, but a stuck member must not keep us out.
const SWITCH_WAIT: Duration = Duration::from_secs(5);

impl Graph {
    /// Returns once the tier goes by our file. `open` lets the neighbours in.
    pub async fn arrive(&self, open: impl FnOnce()) {
        let is_ahead = self.maps().current.is_ahead_of_tier();
        self.is_arriving.store(is_ahead, SeqCst);
        open();
        if !is_ahead {
            return;
        }
        tracing::info!("taking over shards from the tier");
        let patience = self.membership.patience(1);
        self.wait_for(patience, |map| map.is_reached_by_tier() || !map.is_ahead_of_tier()).await;
        self.catch_up_owned(Deadline::after(patience)).await;
        self.is_arriving.store(false, SeqCst);
        self.wait_for(SWITCH_WAIT, |map| !map.is_ahead_of_tier()).await;
    }

    /// A shard that fails to is left to its first read.
    async fn catch_up_owned(&self, deadline: Deadline) {
        let shards = self.mirror.catalog().sharding.shards();
        let owned = shards.filter(|shard| self.maps().current.owns(*shard));
        join_all(owned.map(async |shard| {
            if deadline.bound(self.mirror.catch_up(shard)).await.is_err() {
                self.serving.expel(shard);
            }
        }))
        .await;
    }

    async fn wait_for(&self, limit: Duration, is_true: impl Fn(&Map) -> bool) {
        let started = Instant::now();
        while !is_true(&self.maps().current) && started.elapsed() < limit {
            sleep(Duration::from_millis(5)).await;
        }
    }
}
