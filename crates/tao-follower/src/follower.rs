//! Wires a follower's parts together.

use std::sync::{Arc, OnceLock};
use std::time::Duration;

use tao_link::Deadline;
use tao_model::{Address, Error, Reason, Result, limits};
use tao_node::warm::WarmSettings;
use tao_node::{Listeners, Membership, Readiness, Stop, inspection_service, stats_service};
use tao_proto::PEER_MESSAGE_BYTES;
use tao_proto::peer::follower_service_server::FollowerServiceServer;
use tao_proto::v1::export_service_server::{self, ExportServiceServer};
use tao_proto::v1::operation::Call;
use tao_proto::v1::outcome::Reply;
use tao_proto::v1::query_service_server::{self, QueryServiceServer};
use tao_proto::v1::routing_service_server::{self, RoutingServiceServer};
use tao_proto::v1::schema_service_server::{self, SchemaServiceServer};
use tao_proto::v1::tao_service_server::{self, TaoServiceServer};
use tao_proto::v1::watch_service_server::{self, WatchServiceServer};
use tokio::task::JoinSet;
use tonic::codec::CompressionEncoding::Gzip;
use tonic::service::Routes;

use crate::export::Exports;
use crate::graph::Graph;
use crate::join::first_contact;
use crate::query::Queries;
use crate::report::Routing;
use crate::schema::Schemas;
use crate::service::Service;
use crate::tier::{Neighbours, Steward};
use crate::watch::Watches;

const PUBLIC_SERVICES: [&str; 6] = [
    tao_service_server::SERVICE_NAME,
    export_service_server::SERVICE_NAME,
    query_service_server::SERVICE_NAME,
    routing_service_server::SERVICE_NAME,
    schema_service_server::SERVICE_NAME,
    watch_service_server::SERVICE_NAME,
];

pub struct FollowerOptions {
    /// Any of them will do to learn of the cluster. If that has a file, its leaders take over.
    pub leaders: Vec<Address>,
    pub memory_bytes: usize,
    pub membership: Membership,
    pub warm: WarmSettings,
}

pub struct Follower {
    /// Set once the follower is ready, with the tasks of its steward and its warmer.
    graph: OnceLock<(Arc<Graph>, [JoinSet<()>; 2])>,
    /// The same graph, but set as soon as it is warm.
    warm_graph: OnceLock<Arc<Graph>>,
    readiness: Readiness,
    pub(crate) stop: Stop,
}

impl Follower {
    /// It refuses calls until it has joined.
    pub async fn new() -> Arc<Self> {
        let readiness = Readiness::new(&PUBLIC_SERVICES).await;
        let (graph, warm_graph, stop) = Default::default();
        Arc::new(Self { graph, warm_graph, readiness, stop })
    }

    /// Waits for a leader, which need not be up yet, and then follows until it is dropped.
    pub async fn join(&self, options: FollowerOptions) -> anyhow::Result<()> {
        tokio::select! { joined = self.get_ready(options) => joined, _ = self.stop.requested() => Ok(()) }
    }

    /// Ends its streams, and saves its cache. [`Self::serve`] returns once the last call is answered.
    pub async fn stop(&self) {
        self.stop.request();
        if let Ok(graph) = self.graph() {
            graph.warmer.save().await;
        }
    }

    async fn get_ready(&self, options: FollowerOptions) -> anyhow::Result<()> {
        let FollowerOptions { leaders, memory_bytes, membership, warm } = options;
        anyhow::ensure!(!leaders.is_empty(), "--leader is empty; give it at least one HOST:PORT");
        let (catalog, starts) = first_contact(&leaders, &membership).await?;
        let graph = Arc::new(Graph::new(catalog, &starts, memory_bytes, membership, warm));
        let mut steward = JoinSet::new();
        steward.spawn(Steward::new(&graph, leaders).run());
        let map = || Arc::clone(&graph.maps().current);
        let linked = || async {
            while !map().is_ready() {
                tokio::time::sleep(Duration::from_millis(5)).await;
            }
        };
        linked().await;
        let owned =
            graph.mirror.catalog().sharding.shards().filter(|shard| map().owns(*shard)).collect();
        let warmer =
            graph.warmer.start(owned, map().lenders(graph.membership.address.as_ref())).await;
        linked().await;
        graph.arrive(|| _ = self.warm_graph.set(Arc::clone(&graph))).await;
        self.graph.get_or_init(|| (graph, [steward, warmer]));
        self.readiness.set(true).await;
        tracing::info!("ready to serve");
        Ok(())
    }

    /// Makes a write as if an application had called.
    pub async fn write(&self, call: Call, deadline: Deadline) -> Reply {
        match self.graph() {
            Ok(graph) => graph.write(call, deadline).await,
            Err(error) => Reply::Error(error.into()),
        }
    }

    pub async fn serve(self: Arc<Self>, listeners: Listeners) -> anyhow::Result<()> {
        let (readiness, stop) = (self.readiness.clone(), self.stop.clone());
        listeners.serve(self.routes(), readiness, &stop).await
    }

    pub fn routes(self: Arc<Self>) -> Routes {
        let (inspected, serving) = (Arc::clone(&self), Arc::clone(&self));
        let inspection = inspection_service(
            move || Ok(Arc::clone(&inspected.graph()?.mirror)),
            move |shard| {
                serving.graph().is_ok_and(|graph| graph.serving.state(shard).is_admitted())
            },
            self.stop.clone(),
        );
        let service = TaoServiceServer::new(Service::new(Arc::clone(&self)))
            .max_decoding_message_size(limits::REQUEST_BYTES)
            .accept_compressed(Gzip);
        let neighbours = FollowerServiceServer::new(Neighbours(Arc::clone(&self)))
            .max_decoding_message_size(PEER_MESSAGE_BYTES);
        Routes::new(service)
            .add_service(neighbours)
            .add_service(inspection)
            .add_service(
                QueryServiceServer::new(Queries(Arc::clone(&self))).accept_compressed(Gzip),
            )
            .add_service(
                SchemaServiceServer::new(Schemas(Arc::clone(&self))).accept_compressed(Gzip),
            )
            .add_service(
                ExportServiceServer::new(Exports::new(Arc::clone(&self))).accept_compressed(Gzip),
            )
            .add_service(
                WatchServiceServer::new(Watches::new(Arc::clone(&self))).accept_compressed(Gzip),
            )
            .add_service(
                RoutingServiceServer::new(Routing(Arc::clone(&self))).accept_compressed(Gzip),
            )
            .add_service(stats_service(self))
    }

    pub(crate) fn graph(&self) -> Result<&Arc<Graph>> {
        self.graph.get().map(|(graph, _)| graph).ok_or_else(unready)
    }

    pub(crate) fn graph_for_neighbours(&self) -> Result<&Arc<Graph>> {
        self.warm_graph.get().ok_or_else(unready)
    }
}

fn unready() -> Error {
    Reason::Unreachable.because("this follower has not reached its leader yet; retry")
}
