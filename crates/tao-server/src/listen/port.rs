//! Accepts connections up to a limit, and hands each to a protocol after the TLS handshake.

use std::collections::VecDeque;
use std::pin::pin;
use std::sync::{Arc, Weak};
use std::time::Duration;

use futures_util::FutureExt;
use futures_util::future::BoxFuture;
use socket2::{SockRef, TcpKeepalive};
use tao_rpc::Stop;
use tokio::io::{AsyncRead, AsyncWrite};
use tokio::net::{TcpListener, TcpStream};
use tokio::sync::Semaphore;
use tokio::time::{sleep, timeout};
use tokio_rustls::TlsAcceptor;

use super::Caller;
use crate::telemetry::metrics;

const HANDSHAKE_TIMEOUT: Duration = Duration::from_secs(10);
/// Only HTTP/2 has pings of its own, with which to notice that a caller's machine is gone.
const KEEP_ALIVE: TcpKeepalive = TcpKeepalive::new().with_time(Duration::from_mins(1));

pub trait Io: AsyncRead + AsyncWrite + Send + Unpin {}

impl<T: AsyncRead + AsyncWrite + Send + Unpin> Io for T {}

pub struct Connection {
    pub io: Box<dyn Io>,
    pub caller: Arc<Caller>,
    pub stop: Stop,
}

pub trait Protocol: Send + Sync {
    /// Must return once the caller is closed, and soon after the stop.
    fn serve(self: Arc<Self>, connection: Connection) -> BoxFuture<'static, ()>;
}

pub struct Port {
    pub listener: Arc<TcpListener>,
    pub tls: Option<TlsAcceptor>,
    pub max_connections: u32,
    pub idle_timeout: Duration,
    pub protocol: Arc<dyn Protocol>,
}

/// What each connection of a port needs.
struct ConnectionConfig {
    tls: Option<TlsAcceptor>,
    idle_timeout: Duration,
    protocol: Arc<dyn Protocol>,
    stop: Stop,
}

impl Port {
    /// Returns once the stop has been requested and the last connection has ended.
    pub async fn serve(self, stop: Stop) {
        let Self { listener, tls, max_connections, idle_timeout, protocol } = self;
        let (permits, mut stopped) =
            (Arc::new(Semaphore::new(max_connections as usize)), pin!(stop.requested()));
        let config = Arc::new(ConnectionConfig { tls, idle_timeout, protocol, stop });
        let mut unadmitted = Unadmitted::default();
        loop {
            let accepted = tokio::select! {
                accepted = listener.accept() => accepted,
                _ = &mut stopped => break,
            };
            let socket = match accepted {
                Ok((socket, _)) => socket,
                // Pause, since an error such as "too many open files" would recur at once.
                Err(error) => {
                    tracing::warn!("cannot accept a connection: {error}");
                    sleep(Duration::from_millis(100)).await;
                    continue;
                }
            };
            if permits.available_permits() == 0 {
                metrics::count_dropped("limit");
                if !unadmitted.close_oldest() {
                    continue;
                }
            }
            let Ok(permit) = Arc::clone(&permits).acquire_owned().await else { break };
            let (config, caller) = (Arc::clone(&config), unadmitted.add());
            tokio::spawn(config.run(socket, caller).map(|()| drop(permit)));
        }
        drop(listener);
        _ = permits.acquire_many(max_connections).await;
    }
}

/// The connections that may have had no call admitted yet, oldest first. At the connection limit
/// they are closed to make room, so that callers without a key cannot use up the limit.
#[derive(Default)]
struct Unadmitted(VecDeque<Weak<Caller>>);

impl Unadmitted {
    fn add(&mut self) -> Arc<Caller> {
        if self.0.len() == self.0.capacity() {
            self.0.retain(|caller| caller.upgrade().is_some_and(|caller| !caller.has_called()));
            self.0.reserve(self.0.len());
        }
        let caller = Arc::default();
        self.0.push_back(Arc::downgrade(&caller));
        caller
    }

    /// Closes the oldest connection that has had no call admitted. False if there is none.
    fn close_oldest(&mut self) -> bool {
        let mut callers = std::iter::from_fn(|| self.0.pop_front()).filter_map(|it| it.upgrade());
        callers.any(|caller| !caller.has_called() && caller.close())
    }
}

impl ConnectionConfig {
    async fn run(self: Arc<Self>, socket: TcpStream, caller: Arc<Caller>) {
        // Stream tasks may keep `caller` alive, so mark it closed for `close_oldest` to skip it.
        self.serve(socket, Arc::clone(&caller)).await;
        caller.close();
    }

    async fn serve(&self, socket: TcpStream, caller: Arc<Caller>) {
        let greeted = tokio::select! {
            greeted = self.handshake(socket, &caller) => greeted,
            _ = self.stop.requested() => return,
            () = caller.closed() => return,
        };
        let io = match greeted {
            Ok(io) => io,
            Err(error) => {
                tracing::debug!("a TLS handshake has failed: {error}");
                return metrics::count_dropped("handshake");
            }
        };
        Arc::clone(&self.protocol).serve(Connection { io, caller, stop: self.stop.clone() }).await;
    }

    async fn handshake(&self, socket: TcpStream, caller: &Caller) -> std::io::Result<Box<dyn Io>> {
        socket.set_nodelay(true)?;
        SockRef::from(&socket).set_tcp_keepalive(&KEEP_ALIVE)?;
        let Some(tls) = &self.tls else { return Ok(Box::new(socket)) };
        let stream =
            timeout(HANDSHAKE_TIMEOUT.min(self.idle_timeout), tls.accept(socket)).await??;
        if stream.get_ref().1.peer_certificates().is_some() {
            caller.note_certificate();
        }
        Ok(Box::new(stream))
    }
}
