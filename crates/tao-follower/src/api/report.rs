//! What a follower reports about itself: routes for clients, and statistics for `StatsService`.

use std::sync::Arc;
use std::sync::atomic::Ordering;

use tao_coherence::cache_stats;
use tao_model::{Catalog, Result, Shard};
use tao_proto::v1::routing_service_server::RoutingService;
use tao_proto::{Encoded, v1};
use tao_server::{Membership, Reporter};
use tokio::time::Instant;
use tonic::Request;

use super::call::{Unary, respond};
use crate::parts::{Parts, WhenReady};
use crate::tier::map::Pool;
use crate::tier::peer::Peer;
use crate::tier::state::Tier;

pub struct Reports(pub WhenReady);

#[tonic::async_trait]
impl RoutingService for Reports {
    async fn get_routes(&self, _: Request<v1::GetRoutesRequest>) -> Unary {
        respond(self.0.get().map(|it| Encoded::of(&routes(&it.cache.catalog(), &it.tier))))
    }
}

fn routes(catalog: &Catalog, tier: &Tier) -> v1::GetRoutesResponse {
    let maps = tier.maps();
    let map = maps.for_applications();
    let addresses = |pool: &Pool| pool.0.iter().map(|server| server.address.to_string()).collect();
    let inverses = catalog.schema.assoc_types().iter().filter_map(|atype| {
        Some((atype.name.clone(), catalog.schema.inverse_of(atype)?.name.clone()))
    });
    v1::GetRoutesResponse {
        cluster_id: catalog.cluster.to_string(),
        shard_count: catalog.sharding.count() as u64,
        layout_version: map.layout.version,
        tier: map.tier.clone(),
        followers: addresses(&map.followers),
        backup: addresses(&map.backup),
        gutter: addresses(&map.gutter),
        hot_shards: tier.hot.lock().shards(Instant::now()).map(|shard| shard.0.into()).collect(),
        inverses: inverses.collect(),
        feature_level: catalog.level.0,
    }
}

impl Reporter for Reports {
    fn stats(&self) -> Result<v1::GetStatsResponse> {
        let Parts { cache, tier, freshness, subscriber, reader, .. } = self.0.get()?;
        let map = &tier.maps().current;
        let peer = |peer: &Arc<Peer>| {
            let (up, shards) = (peer.calls.is_up(), &peer.state.streamed_shards);
            let streamed_shards = if up { shards.load(Ordering::Relaxed) } else { 0 };
            v1::PeerStats { address: peer.address.to_string(), up, streamed_shards }
        };
        let shards = cache.catalog().sharding.shards();
        let served: Vec<_> = shards.filter(|it| tier.served.state(*it).is_admitted()).collect();
        let is_clone = |it: &&Shard| tier.served.state(**it).is_assigned() && !map.owns(**it);
        let owned = served.iter().filter(|shard| map.owns(**shard));
        let lag = owned.map(|shard| freshness.staleness(*shard)).max().unwrap_or_default();
        let follower = v1::FollowerStats {
            stream_lag_ms: lag.min(cache.uptime()).as_millis() as u64,
            leaders: map.leaders.peers().map(peer).collect(),
            followers: map.neighbours().map(peer).collect(),
            served_shards: served.len() as u32,
            cloned_shards: served.iter().filter(is_clone).count() as u32,
            streamed_changes: subscriber.streamed_changes.load(Ordering::Relaxed),
            forwarded_reads: reader.forwarded_reads.load(Ordering::Relaxed),
        };
        let layout_version = map.layout.version;
        Ok(v1::GetStatsResponse { follower: Some(follower), layout_version, ..cache_stats(cache) })
    }

    fn cluster(&self) -> Result<(Arc<Catalog>, &Membership)> {
        self.0.get().map(|parts| (Arc::clone(&parts.cache.catalog()), &parts.tier.membership))
    }
}
