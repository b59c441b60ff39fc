//! Listeners, the services that every server offers, and connections to other servers.

use std::net::SocketAddr;
use std::time::Duration;

use anyhow::{Context, anyhow};
use tokio::net::TcpListener;
use tonic::service::Routes;
use tonic::transport::server::TcpIncoming;
use tonic::transport::{Endpoint, Server};
use tonic_health::ServingStatus;
use tonic_health::server::{HealthReporter, HealthService};

use crate::{Stop, admin};

const KEEP_ALIVE: Duration = Duration::from_secs(30);
const MAX_STREAMS_PER_CONNECTION: u32 = 1024;
const STREAM_WINDOW_BYTES: u32 = 1 << 20;
/// Well above a stream's window, so that a few stalled streams leave room for the others.
const CONNECTION_WINDOW_BYTES: u32 = 16 << 20;

/// A server's sockets. They are bound first of all, so that a taken port fails before anything else
/// has happened.
pub struct Listeners {
    grpc: TcpListener,
    address: SocketAddr,
    admin: Option<TcpListener>,
}

/// Whether a server can answer, as told by gRPC health and by `/readyz`.
#[derive(Clone)]
pub struct Readiness {
    reporter: HealthReporter,
    service: &'static str,
    is_ready: tokio::sync::watch::Sender<bool>,
}

impl Readiness {
    /// Not ready yet. `service` is the full name of the server's main service.
    pub async fn new(service: &'static str) -> Self {
        let readiness =
            Self { reporter: HealthReporter::new(), service, is_ready: Default::default() };
        readiness.set(false).await;
        readiness
    }

    pub async fn set(&self, is_ready: bool) {
        let status = if is_ready { ServingStatus::Serving } else { ServingStatus::NotServing };
        for service in ["", self.service] {
            self.reporter.set_service_status(service, status).await;
        }
        self.is_ready.send_replace(is_ready);
    }

    pub fn is_ready(&self) -> bool {
        *self.is_ready.borrow()
    }
}

impl Listeners {
    pub async fn bind(address: &str, admin: Option<&str>) -> anyhow::Result<Self> {
        let grpc = bind("--listen", address).await?;
        let mut listeners = Self { address: grpc.local_addr()?, grpc, admin: None };
        if let Some(admin) = admin {
            listeners.bind_admin(admin).await?;
        }
        Ok(listeners)
    }

    pub async fn bind_admin(&mut self, address: &str) -> anyhow::Result<()> {
        self.admin = Some(bind("--admin", address).await?);
        Ok(())
    }

    /// Where the server can be reached, for the line that it prints once it has started.
    pub fn announcement(&self) -> String {
        let admin = self.admin.as_ref().and_then(|admin| admin.local_addr().ok());
        let admin = admin.map(|admin| format!("admin port on http://{admin}, "));
        format!("{}listening on {}", admin.unwrap_or_default(), self.address)
    }

    pub fn address(&self) -> SocketAddr {
        self.address
    }

    /// Serves `routes` with health and reflection, until the stop has drained it. Reflection lists
    /// `services` beside those that every server has.
    pub async fn serve(
        self,
        routes: Routes,
        services: &[&str],
        readiness: Readiness,
        stop: &Stop,
    ) -> anyhow::Result<()> {
        let reflection = || {
            let builder = tonic_reflection::server::Builder::configure();
            services
                .iter()
                .fold(builder, |builder, name| builder.with_service_name(*name))
                .register_encoded_file_descriptor_set(tao_proto::DESCRIPTORS)
                .register_encoded_file_descriptor_set(tonic_health::pb::FILE_DESCRIPTOR_SET)
                .with_service_name(tao_proto::v1::stats_service_server::SERVICE_NAME)
                .with_service_name(tonic_health::pb::health_server::SERVICE_NAME)
        };
        let health = HealthService::from_health_reporter(readiness.reporter.clone());
        let routes = routes
            .add_service(tonic_health::pb::health_server::HealthServer::new(health))
            .add_service(reflection().build_v1()?)
            .add_service(reflection().build_v1alpha()?);
        let (incoming, draining) =
            (TcpIncoming::from(self.grpc).with_nodelay(Some(true)), readiness.clone());
        let stopped = async {
            stop.requested().await;
            draining.set(false).await;
        };
        let grpc = grpc_server().add_routes(routes).serve_with_incoming_shutdown(incoming, stopped);
        let admin = async {
            match self.admin {
                Some(listener) => admin::serve(listener, readiness).await,
                None => std::future::pending().await,
            }
        };
        tokio::select! {
            result = grpc => result.context("the gRPC listener failed"),
            result = admin => result.context("the admin listener failed"),
        }
    }
}

pub fn grpc_server() -> Server {
    Server::builder()
        .max_concurrent_streams(MAX_STREAMS_PER_CONNECTION)
        .initial_stream_window_size(STREAM_WINDOW_BYTES)
        .initial_connection_window_size(CONNECTION_WINDOW_BYTES)
        .http2_keepalive_interval(Some(KEEP_ALIVE))
}

async fn bind(flag: &str, address: &str) -> anyhow::Result<TcpListener> {
    let bound = TcpListener::bind(address).await;
    bound.map_err(|error| {
        anyhow!("cannot listen on {address}: {error}; give {flag} a free HOST:PORT")
    })
}

/// How to reach the server that a flag names.
pub fn channel_to(flag: &str, address: &str) -> anyhow::Result<Endpoint> {
    let address = address.parse().map_err(|problem| anyhow!("{flag} {problem}"))?;
    Ok(tao_link::endpoint(&address)?)
}
