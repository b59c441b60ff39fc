//! Wires a follower's parts together.

use std::sync::{Arc, OnceLock};

use tao_model::{Reason, Result, limits};
use tao_node::{Listeners, Readiness, stats_service};
use tao_proto::v1::operation::Call;
use tao_proto::v1::outcome::Reply;
use tao_proto::v1::tao_service_server::{self, TaoServiceServer};
use tonic::service::Routes;
use tonic::transport::Endpoint;

use crate::graph::Graph;
use crate::link;
use crate::service::Service;

pub struct Follower {
    pub(crate) leader: Endpoint,
    pub(crate) memory_bytes: usize,
    /// Set once the leader has told us what the cluster looks like.
    pub(crate) graph: OnceLock<Arc<Graph>>,
    pub(crate) readiness: Readiness,
}

impl Follower {
    /// Starts following a leader, which need not be up yet, until the runtime ends.
    pub async fn start(leader: Endpoint, memory_bytes: usize) -> Arc<Self> {
        let readiness = Readiness::new(tao_service_server::SERVICE_NAME).await;
        let follower = Arc::new(Self { leader, memory_bytes, graph: OnceLock::new(), readiness });
        tokio::spawn(link::follow(Arc::clone(&follower)));
        follower
    }

    /// Waits until the follower has joined its leader for the first time.
    pub async fn ready(&self) {
        self.readiness.wait().await;
    }

    /// Makes a write as if an application had called.
    pub async fn write(&self, call: Call) -> Reply {
        match self.graph() {
            Ok(graph) => graph.write(call).await,
            Err(error) => Reply::Error(error.into()),
        }
    }

    pub async fn serve(self: Arc<Self>, listeners: Listeners) -> anyhow::Result<()> {
        let readiness = self.readiness.clone();
        let service = TaoServiceServer::new(Service::new(Arc::clone(&self)))
            .max_decoding_message_size(limits::REQUEST_BYTES);
        let stats = stats_service(move || Ok(Arc::clone(&self.graph()?.mirror)));
        listeners.serve(Routes::new(service).add_service(stats), readiness).await
    }

    pub(crate) fn graph(&self) -> Result<&Arc<Graph>> {
        self.graph.get().ok_or_else(|| {
            Reason::Unreachable.because("this follower has not reached its leader yet; retry")
        })
    }
}
