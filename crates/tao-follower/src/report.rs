//! What a follower tells of itself: its routes, and its figures.

use std::sync::Arc;
use std::sync::atomic::Ordering;

use tao_model::{Catalog, Result, Shard};
use tao_node::{Membership, Reporter};
use tao_proto::v1::routing_service_server::RoutingService;
use tao_proto::{Encoded, to_status, v1};
use tokio::time::Instant;
use tonic::{Request, Response, Status};

use crate::Follower;
use crate::graph::Graph;
use crate::link::Link;
use crate::tier::Pool;

pub struct Routing(pub Arc<Follower>);

#[tonic::async_trait]
impl RoutingService for Routing {
    async fn get_routes(
        &self,
        _: Request<v1::GetRoutesRequest>,
    ) -> Result<Response<Encoded>, Status> {
        Ok(Response::new(Encoded::of(&self.0.graph().map_err(to_status)?.routes())))
    }
}

impl Reporter for Follower {
    fn stats(&self) -> Result<v1::GetStatsResponse> {
        Ok(self.graph()?.stats())
    }

    fn place(&self) -> Result<(Arc<Catalog>, &Membership)> {
        self.graph().map(|graph| (Arc::clone(&graph.mirror.catalog()), &graph.membership))
    }
}

impl Graph {
    fn routes(&self) -> v1::GetRoutesResponse {
        let (catalog, maps) = (self.mirror.catalog(), self.maps());
        let map = maps.for_applications();
        let addresses =
            |pool: &Pool| pool.0.iter().map(|server| server.address.to_string()).collect();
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
            hot_shards: self
                .hot
                .lock()
                .shards(Instant::now())
                .map(|shard| shard.0.into())
                .collect(),
            inverses: inverses.collect(),
        }
    }

    fn stats(&self) -> v1::GetStatsResponse {
        let map = &self.maps().current;
        let peer = |link: &Arc<Link>| {
            let (up, shards) = (link.calls.is_up(), &link.state.streamed_shards);
            let streamed_shards = if up { shards.load(Ordering::Relaxed) } else { 0 };
            v1::PeerStats { address: link.address.to_string(), up, streamed_shards }
        };
        let shards = self.mirror.catalog().sharding.shards();
        let served: Vec<_> =
            shards.filter(|shard| self.serving.state(*shard).is_admitted()).collect();
        let is_clone =
            |shard: &&Shard| self.serving.state(**shard).is_assigned() && !map.owns(**shard);
        let staleness = |shard: &Shard| self.mirror.source().freshness.staleness(*shard);
        let lag = served
            .iter()
            .filter(|shard| map.owns(**shard))
            .map(staleness)
            .max()
            .unwrap_or_default();
        let follower = v1::FollowerStats {
            stream_lag_ms: lag.min(self.mirror.uptime()).as_millis() as u64,
            leaders: map.leaders.links().map(peer).collect(),
            followers: map.neighbours().map(peer).collect(),
            served_shards: served.len() as u32,
            cloned_shards: served.iter().filter(is_clone).count() as u32,
            streamed_changes: self.streamed_changes.load(Ordering::Relaxed),
            forwarded_reads: self.forwarded_reads.load(Ordering::Relaxed),
        };
        let layout_version = map.layout.version;
        v1::GetStatsResponse { follower: Some(follower), layout_version, ..self.mirror.stats() }
    }
}
