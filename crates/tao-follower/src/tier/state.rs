//! This follower's view of its tier, and the write notices that keep the tier's caches in step.

use std::sync::Arc;
use std::sync::atomic::AtomicBool;

use arc_swap::{ArcSwap, Guard};
use futures_util::future::try_join_all;
use parking_lot::Mutex;
use tao_model::{Cause, Error, Result, Shard, Sharding, Update};
use tao_proto::peer;
use tao_proto::peer::{call, reply};
use tao_rpc::Deadline;
use tao_server::Membership;

use super::hot::HotShards;
use super::map::{Destination, Maps};
use super::peer::Peer;
use super::serving::ServedShards;

pub struct Tier {
    pub membership: Membership,
    pub served: ServedShards,
    pub hot: Mutex<HotShards>,
    /// Set while this follower takes over shards that the tier still routes by an older layout.
    pub is_joining: AtomicBool,
    maps: ArcSwap<Maps>,
}

impl Tier {
    pub fn new(membership: Membership, sharding: Sharding) -> Self {
        let (hot, is_joining, maps) = Default::default();
        Self { membership, served: ServedShards::new(sharding), hot, is_joining, maps }
    }

    pub fn maps(&self) -> Guard<Arc<Maps>> {
        self.maps.load()
    }

    pub fn set_maps(&self, maps: Maps) {
        self.maps.store(Arc::new(maps));
    }

    /// Where a read of the shard is to be served.
    #[inline]
    pub fn destination(&self, shard: Shard) -> Destination {
        if self.served.state(shard).is_assigned() {
            return Destination::Here;
        }
        self.maps().current.destination(shard)
    }

    /// Sends a write's updates to every follower of the tier that serves one of its shards. Returns
    /// once each of them has applied the updates or is down.
    pub async fn announce_write(&self, updates: &[Update]) -> Result<()> {
        let maps = Arc::clone(&self.maps());
        let mut servers: Vec<Arc<Peer>> = Vec::new();
        for destination in
            maps.both().flat_map(|map| updates.iter().map(|u| map.destination(u.shard)))
        {
            if let Destination::Elsewhere(peer) = destination
                && !servers.iter().any(|known| Arc::ptr_eq(known, &peer))
            {
                servers.push(peer);
            }
        }
        // Only a shard's owner knows for certain whether the shard has clones.
        let has_clones = try_join_all(servers.iter().map(|peer| notify(peer, updates))).await?;
        if has_clones.contains(&true) || !self.cloned_among(updates).shards.is_empty() {
            let others = maps.current.followers.peers().filter(|peer| {
                peer.calls.is_up() && !servers.iter().any(|told| Arc::ptr_eq(told, peer))
            });
            try_join_all(others.map(|peer| notify(peer, updates))).await?;
        }
        Ok(())
    }

    /// The updates' shards that this follower owns and that may have clones.
    pub fn cloned_among(&self, updates: &[Update]) -> peer::HotShards {
        let hot = self.hot.lock();
        let cloned = updates.iter().filter(|update| hot.may_have_clones(update.shard));
        peer::HotShards { shards: cloned.map(|update| update.shard.0.into()).collect() }
    }
}

/// Returns true if the follower says that one of the shards has clones.
async fn notify(follower: &Peer, updates: &[Update]) -> Result<bool> {
    let sync = peer::Sync { updates: updates.iter().map(Into::into).collect() };
    match follower.call(call::Kind::Sync(sync), Deadline::NONE).await {
        Ok(reply::Kind::HotShards(cloned)) => Ok(!cloned.shards.is_empty()),
        Ok(_) => Err(Error::wrong_reply()),
        reply if follower.was_lost(&reply) => Ok(false),
        Err(error) => Err(Cause::PartlyApplied.because(format!(
            "the write is stored, but a follower has not heard; retry with the same request_id: {error}"
        ))),
    }
}
