//! A server's [ports](port). On the main port, the [gateway](gateway) tells gRPC from
//! [Connect](connect), and every call passes the [guard](guard). An [HTTP](http) connection without
//! [activity](activity) is closed. A call's bytes are [metered](metered), and a stalled call may be
//! [evicted](eviction) to free them.

mod activity;
mod connect;
mod eviction;
mod framed;
mod gateway;
mod guard;
mod http;
mod metered;
mod port;
mod preface;
mod request_body;
mod send_timer;

use std::net::SocketAddr;
use std::sync::Arc;

use anyhow::{anyhow, ensure};
use futures_util::future::{BoxFuture, OptionFuture};
use tao_model::Cause;
use tao_proto::peer::leader_service_server;
use tao_proto::to_status;
use tokio::net::TcpListener;
use tonic::service::Routes;
use tonic_health::pb::health_server::{self, HealthServer};

pub use self::activity::Caller;
pub use self::eviction::OpenCalls;
use self::gateway::Gateway;
use self::guard::Guard;
pub use self::http::Answer;
use self::http::Http;
use self::metered::MAX_KEYLESS_BYTES;
use self::port::Port;
pub use self::port::{Connection, Io, Protocol};
pub use self::send_timer::SendTimer;
use crate::Readiness;
use crate::access::Access;
use crate::admin_port::Admin;
use tao_rpc::Stop;
use tao_rpc::budget::Budget;

const MAX_ADMIN_CONNECTIONS: u32 = 256;

/// Leaders are called from other regions, where a small window would slow a stream.
const LEADER_WINDOW_BYTES: usize = 1 << 20;
/// File descriptors for databases, peers and snapshots, on top of the callers' connections.
const SPARE_FILES: u64 = 4096;

/// A server's sockets. They are bound first of all, so that a taken port fails before anything else
/// has happened.
#[derive(Clone)]
pub struct Listeners {
    grpc: Arc<TcpListener>,
    address: SocketAddr,
    admin: Option<Arc<TcpListener>>,
    memcached: Option<Arc<TcpListener>>,
    memcached_protocol: Option<Arc<dyn Protocol>>,
    access: Access,
    /// Another server of this process, which has no admin port of its own.
    embedded_server: Option<Routes>,
}

impl Listeners {
    pub async fn bind(address: &str, admin: Option<&str>, access: &Access) -> anyhow::Result<Self> {
        // If the hard limit is lower, connections beyond it wait to be accepted.
        _ = rlimit::increase_nofile_limit(u64::from(access.max_connections) + SPARE_FILES);
        let grpc = bind("--listen", address, access).await?;
        let mut listeners = Self {
            address: grpc.local_addr()?,
            grpc,
            admin: None,
            memcached: None,
            memcached_protocol: None,
            access: access.clone(),
            embedded_server: None,
        };
        if let Some(admin) = admin {
            listeners.bind_admin(admin).await?;
        }
        Ok(listeners)
    }

    pub async fn bind_admin(&mut self, address: &str) -> anyhow::Result<()> {
        self.admin = Some(bind("--admin", address, &self.access).await?);
        Ok(())
    }

    /// The protocol has no keys, so a keys file does not let the port listen beyond loopback.
    pub async fn bind_memcached(&mut self, address: &str) -> anyhow::Result<()> {
        let Access { tls, is_insecure, max_connections, .. } = &self.access;
        let check_exposure = || {
            if !tls.as_ref().is_some_and(|tls| tls.is_mutual) {
                ensure!(
                    *is_insecure,
                    "--memcached {address} is not on loopback, and the protocol has no keys; give \
                     --tls-client-ca, or --insecure to let anyone in"
                );
                tracing::warn!("--memcached {address} takes no keys");
            }
            Ok(())
        };
        self.memcached = Some(listen("--memcached", address, check_exposure).await?);
        _ = rlimit::increase_nofile_limit(2 * u64::from(*max_connections) + SPARE_FILES);
        Ok(())
    }

    /// Sets what serves the memcached port, if there is one. `protocol` is given the call memory.
    pub fn speak_memcached(&mut self, protocol: impl FnOnce(Arc<Budget>) -> Arc<dyn Protocol>) {
        self.memcached_protocol = Some(protocol(Arc::clone(&self.access.calls.budget)));
    }

    /// Includes an embedded server's stats in this server's metrics.
    pub fn report_on(&mut self, embedded_server: Routes) {
        self.embedded_server = Some(embedded_server);
    }

    /// Where the server can be reached, for the line that it prints once it has started.
    pub fn announcement(&self) -> String {
        let admin = self.admin_url().map(|url| format!("admin port on {url}, "));
        let memcached = self.memcached.as_ref().and_then(|it| it.local_addr().ok());
        let memcached = memcached.map(|address| format!("memcached port on {address}, "));
        let others = String::from_iter(admin.into_iter().chain(memcached));
        format!("{others}listening on {}", self.address)
    }

    pub fn admin_url(&self) -> Option<String> {
        let scheme = if self.access.tls.is_some() { "https" } else { "http" };
        Some(format!("{scheme}://{}", self.admin.as_ref()?.local_addr().ok()?))
    }

    pub fn address(&self) -> SocketAddr {
        self.address
    }

    /// The flags that grpcurl needs to connect to this server.
    pub fn grpcurl_flags(&self) -> String {
        let transport = match &self.access.tls {
            None => "-plaintext",
            Some(tls) if tls.is_mutual => {
                r#"-cacert "$TAO_TLS_CA" -cert "$TAO_TLS_CERT" -key "$TAO_TLS_KEY""#
            }
            Some(_) => r#"-cacert "$TAO_TLS_CA""#,
        };
        let key = self.access.keys.as_ref().map(|_| r#" -H "authorization: Bearer $TAO_KEY""#);
        format!("{transport}{}", key.unwrap_or_default())
    }

    /// Reports "alive but not ready", and refuses every other call, until `start` ends.
    pub async fn unready_during<T>(
        &self,
        start: impl Future<Output = anyhow::Result<T>>,
    ) -> anyhow::Result<T> {
        let refuse = async || {
            let error =
                Cause::NotServing.because("this server is starting, or waits for its database");
            to_status(error).into_http::<axum::body::Body>()
        };
        let (routes, stop) = (Routes::from(axum::Router::new().fallback(refuse)), Stop::default());
        let readiness = Readiness::new(&[]).await;
        let started = tokio::select! {
            biased;
            started = start => started,
            Err(error) = self.clone().serve(routes, readiness, &stop) => Err(error),
        };
        // Close the connections opened meanwhile, or they would keep refusing calls.
        stop.request();
        started
    }

    /// Serves `routes` with health and reflection, until `stop` is requested and calls have
    /// drained.
    pub fn serve(
        self,
        routes: Routes,
        readiness: Readiness,
        stop: &Stop,
    ) -> BoxFuture<'_, anyhow::Result<()>> {
        // The box makes this crate compile the HTTP/2 server, instead of each binary that awaits it.
        Box::pin(self.serve_ports(routes, readiness, stop))
    }

    async fn serve_ports(
        self,
        routes: Routes,
        readiness: Readiness,
        stop: &Stop,
    ) -> anyhow::Result<()> {
        let Self { grpc, admin, memcached, memcached_protocol, access, embedded_server, .. } = self;
        let routes = with_standard_services(routes, &readiness)?.prepare();
        let is_leader = readiness.services().contains(&leader_service_server::SERVICE_NAME);
        let window = if is_leader { LEADER_WINDOW_BYTES } else { eviction::STREAM_WINDOW_BYTES };

        let port = |listener, protocol| Port {
            listener,
            tls: access.tls.as_ref().map(|tls| tls.grpc.clone()),
            max_connections: access.max_connections,
            idle_timeout: access.idle_timeout,
            protocol,
        };
        let guard = Guard::new(routes.clone(), &access, stop.clone());
        let gateway = Gateway { guard, access: access.clone() };
        let grpc = port(grpc, Http::new(gateway, access.idle_timeout, Some(window as u32)) as _);
        let memcached = memcached.zip(memcached_protocol).map(|(listener, it)| port(listener, it));
        let admin = admin.map(|listener| {
            let pages = Admin {
                routes,
                embedded_server,
                readiness: readiness.clone(),
                access: access.clone(),
            }
            .pages();
            Port {
                tls: access.tls.as_ref().map(|tls| tls.admin.clone()),
                max_connections: MAX_ADMIN_CONNECTIONS,
                ..port(listener, Http::new(pages, access.idle_timeout, None))
            }
        });
        let drained = async {
            let turn_unready = async {
                stop.requested().await;
                readiness.set(false).await
            };
            let memcached = OptionFuture::from(memcached.map(|port| port.serve(stop.clone())));
            tokio::join!(grpc.serve(stop.clone()), memcached, turn_unready);
        };
        // The admin port stays open during the drain, to report "alive but not ready".
        let admin_stop = StopOnDrop(Stop::default());
        let admin = async {
            match admin {
                Some(admin) => admin.serve(admin_stop.0.clone()).await,
                None => std::future::pending().await,
            }
        };
        tokio::select! { () = drained => {} () = admin => {} () = access.calls.evict_for_ever() => {} }
        Ok(())
    }
}

/// Stops a port's connections on drop. They run in their own tasks, and would outlive the port.
struct StopOnDrop(Stop);

impl Drop for StopOnDrop {
    fn drop(&mut self) {
        self.0.request();
    }
}

fn with_standard_services(routes: Routes, readiness: &Readiness) -> anyhow::Result<Routes> {
    let reflection = || {
        let builder = tonic_reflection::server::Builder::configure();
        readiness
            .services()
            .iter()
            .fold(builder, |builder, name| builder.with_service_name(*name))
            .register_encoded_file_descriptor_set(tao_proto::DESCRIPTORS)
            .register_encoded_file_descriptor_set(tonic_health::pb::FILE_DESCRIPTOR_SET)
            // So that a client without the .proto files can show an error's details.
            .register_encoded_file_descriptor_set(tonic_types::pb::FILE_DESCRIPTOR_SET)
            .with_service_name(tao_proto::v1::stats_service_server::SERVICE_NAME)
            .with_service_name(health_server::SERVICE_NAME)
    };
    Ok(routes
        .add_service(
            HealthServer::new(readiness.health()).max_decoding_message_size(MAX_KEYLESS_BYTES),
        )
        .add_service(reflection().build_v1()?)
        .add_service(reflection().build_v1alpha()?))
}

async fn bind(flag: &str, address: &str, access: &Access) -> anyhow::Result<Arc<TcpListener>> {
    let check_exposure = || {
        ensure!(
            access.keys.is_some() || access.is_insecure,
            "{flag} {address} is not on loopback; give --keys-file, or --insecure to let anyone in"
        );
        match (&access.keys, &access.tls) {
            (None, _) => tracing::warn!("{flag} {address} takes no keys"),
            (_, None) => {
                tracing::warn!("{flag} {address} has no TLS, so its keys can be overheard")
            }
            _ => {}
        }
        Ok(())
    };
    listen(flag, address, check_exposure).await
}

/// `check_exposure` is called first if the address is not on loopback.
async fn listen(
    flag: &str,
    address: &str,
    check_exposure: impl FnOnce() -> anyhow::Result<()>,
) -> anyhow::Result<Arc<TcpListener>> {
    let cannot =
        |error| anyhow!("cannot listen on {address}: {error}; give {flag} a free HOST:PORT");
    let candidates: Vec<_> = tokio::net::lookup_host(address).await.map_err(cannot)?.collect();
    if candidates.iter().any(|candidate| !candidate.ip().to_canonical().is_loopback()) {
        check_exposure()?;
    }
    TcpListener::bind(candidates.as_slice()).await.map(Arc::new).map_err(cannot)
}
