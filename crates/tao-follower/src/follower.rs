//! Starts a follower, and wires its parts to its services.

use std::sync::{Arc, OnceLock};
use std::time::Duration;

use tao_coherence::{WarmSettings, inspection_service};
use tao_model::{Address, limits};
use tao_proto::PEER_MESSAGE_BYTES;
use tao_proto::peer::follower_service_server::FollowerServiceServer;
use tao_proto::v1::export_service_server::{self, ExportServiceServer};
use tao_proto::v1::job_service_server::{self, JobServiceServer};
use tao_proto::v1::operation::Call;
use tao_proto::v1::outcome::Reply;
use tao_proto::v1::query_service_server::{self, QueryServiceServer};
use tao_proto::v1::routing_service_server::{self, RoutingServiceServer};
use tao_proto::v1::schema_service_server::{self, SchemaServiceServer};
use tao_proto::v1::tao_service_server::{self, TaoServiceServer};
use tao_proto::v1::watch_service_server::{self, WatchServiceServer};
use tao_rpc::{Deadline, Stop};
use tao_server::{Listeners, Membership, Readiness, stats_service};
use tokio::task::JoinSet;
use tonic::codec::CompressionEncoding::Gzip;
use tonic::service::Routes;

use crate::api::export::Exports;
use crate::api::jobs::Jobs;
use crate::api::neighbours::Neighbours;
use crate::api::report::Reports;
use crate::api::schema::Schemas;
use crate::api::service::Service;
use crate::memcached::Memcached;
use crate::parts::{Parts, WhenReady};
use crate::query::Queries;
use crate::tier::topology_manager::TopologyManager;
use crate::tier::{discovery, join};
use crate::watch::Watches;

const PUBLIC_SERVICES: [&str; 7] = [
    job_service_server::SERVICE_NAME,
    tao_service_server::SERVICE_NAME,
    export_service_server::SERVICE_NAME,
    query_service_server::SERVICE_NAME,
    routing_service_server::SERVICE_NAME,
    schema_service_server::SERVICE_NAME,
    watch_service_server::SERVICE_NAME,
];

pub struct FollowerOptions {
    /// The leaders to ask for the catalog. If the cluster has a cluster file, the follower then
    /// uses the leaders that the file names.
    pub leaders: Vec<Address>,
    pub memory_bytes: usize,
    pub membership: Membership,
    pub warm: WarmSettings,
}

pub struct Follower {
    /// Set once the cache is warm. From then on, calls from other followers are served.
    for_neighbours: WhenReady,
    /// Set once the follower has also joined its tier.
    for_applications: WhenReady,
    tasks: OnceLock<[JoinSet<()>; 2]>,
    readiness: Readiness,
    stop: Stop,
}

impl Follower {
    /// The follower refuses calls until [`Self::join`] has returned.
    pub async fn new() -> Arc<Self> {
        let readiness = Readiness::new(&PUBLIC_SERVICES).await;
        let (for_neighbours, for_applications, tasks, stop) = Default::default();
        Arc::new(Self { for_neighbours, for_applications, tasks, readiness, stop })
    }

    /// Waits for a leader, which need not be up yet, and makes the follower ready. Its background
    /// work then runs until the follower is dropped.
    pub async fn join(&self, options: FollowerOptions) -> anyhow::Result<()> {
        tokio::select! { joined = self.get_ready(options) => joined, _ = self.stop.requested() => Ok(()) }
    }

    /// Ends all streams and saves the cache. [`Self::serve`] returns after the last reply.
    pub async fn stop(&self) {
        self.stop.request();
        if let Ok(parts) = self.for_applications.get() {
            parts.warmer.save().await;
        }
    }

    async fn get_ready(&self, options: FollowerOptions) -> anyhow::Result<()> {
        let FollowerOptions { leaders: seeds, memory_bytes, membership, warm } = options;
        anyhow::ensure!(!seeds.is_empty(), "--leader is empty; give it at least one HOST:PORT");
        let (catalog, starts) = discovery::find_cluster(&seeds, &membership).await?;
        let parts = Arc::new(Parts::new(catalog, &starts, memory_bytes, membership, warm));
        let Parts { cache, tier, leaders, subscriber, warmer, .. } = &*parts;
        let mut managing = JoinSet::new();
        managing.spawn(TopologyManager::new(cache, tier, leaders, subscriber, warmer, seeds).run());
        let map = || Arc::clone(&tier.maps().current);
        let connected = || async {
            while !map().is_ready() {
                tokio::time::sleep(Duration::from_millis(5)).await;
            }
        };
        connected().await;
        let owned = cache.catalog().sharding.shards().filter(|shard| map().owns(*shard)).collect();
        let warming =
            warmer.start(owned, map().warm_sources(tier.membership.address.as_ref())).await;
        connected().await;
        join::run(tier, cache, || self.for_neighbours.set(&parts)).await;
        self.tasks.get_or_init(|| [managing, warming]);
        self.for_applications.set(&parts);
        self.readiness.set(true).await;
        tracing::info!("ready to serve");
        Ok(())
    }

    /// Makes a write as if an application had called.
    pub async fn write(&self, call: Call, deadline: Deadline) -> Reply {
        match self.for_applications.get() {
            Ok(parts) => parts.writer.write(call, deadline).await,
            Err(error) => Reply::Error(error.into()),
        }
    }

    pub async fn serve(self: Arc<Self>, mut listeners: Listeners) -> anyhow::Result<()> {
        listeners.speak_memcached(|budget| Memcached::new(self.for_applications.clone(), budget));
        listeners.serve(self.routes(), self.readiness.clone(), &self.stop).await
    }

    pub fn routes(&self) -> Routes {
        let (parts, stop) = (|| self.for_applications.clone(), || self.stop.clone());
        let (inspected, serving) = (parts(), parts());
        let inspection = inspection_service(
            move || Ok(Arc::clone(&inspected.get()?.cache)),
            move |shard| serving.get().is_ok_and(|it| it.tier.served.state(shard).is_admitted()),
            stop(),
        );
        let service = TaoServiceServer::new(Service::new(parts(), stop()))
            .max_decoding_message_size(limits::REQUEST_BYTES);
        let neighbours = Neighbours { parts: self.for_neighbours.clone(), stop: stop() };
        let neighbours =
            FollowerServiceServer::new(neighbours).max_decoding_message_size(PEER_MESSAGE_BYTES);
        Routes::new(service.accept_compressed(Gzip))
            .add_service(QueryServiceServer::new(Queries(parts())).accept_compressed(Gzip))
            .add_service(SchemaServiceServer::new(Schemas(parts())).accept_compressed(Gzip))
            .add_service(
                ExportServiceServer::new(Exports::new(parts(), stop())).accept_compressed(Gzip),
            )
            .add_service(
                WatchServiceServer::new(Watches::new(parts(), stop())).accept_compressed(Gzip),
            )
            .add_service(RoutingServiceServer::new(Reports(parts())).accept_compressed(Gzip))
            .add_service(stats_service(Arc::new(Reports(parts()))))
            .add_service(JobServiceServer::new(Jobs(parts())).accept_compressed(Gzip))
            .add_service(neighbours)
            .add_service(inspection)
    }
}
