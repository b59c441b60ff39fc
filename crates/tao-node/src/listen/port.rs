//! Accepts connections up to a limit, and runs TLS and HTTP on each until it is idle or we stop.

use std::convert::Infallible;
use std::pin::pin;
use std::sync::Arc;
use std::time::Duration;

use futures_util::FutureExt;
use futures_util::future::BoxFuture;
use hyper::body::Incoming;
use hyper::service::service_fn;
use hyper::{Request, Response};
use hyper_util::rt::{TokioExecutor, TokioIo, TokioTimer};
use hyper_util::server::conn::auto::Builder;
use tokio::io::{AsyncRead, AsyncWrite};
use tokio::net::{TcpListener, TcpStream};
use tokio::sync::Semaphore;
use tokio::time::{sleep, timeout};
use tokio_rustls::TlsAcceptor;
use tonic::body::Body;

use super::Caller;
use crate::Stop;
use crate::telemetry::metrics;

const HANDSHAKE_TIMEOUT: Duration = Duration::from_secs(10);
const KEEP_ALIVE: Duration = Duration::from_secs(30);
/// For calls that crossed the notice that an idle connection is closing.
const GRACE: Duration = Duration::from_secs(15);
const MAX_STREAMS_PER_CONNECTION: u32 = 1024;
const MAX_HEADER_BYTES: u32 = 16 << 10;
const STREAM_WINDOW_BYTES: u32 = 1 << 20;
/// Well above a stream's window, so that a few stalled streams leave room for the others.
const CONNECTION_WINDOW_BYTES: u32 = 16 << 20;

pub trait Answer: Send + Sync {
    fn answer(
        self: Arc<Self>,
        request: Request<Incoming>,
        caller: Arc<Caller>,
    ) -> BoxFuture<'static, Response<Body>>;
}

trait Io: AsyncRead + AsyncWrite + Send + Unpin {}

impl<T: AsyncRead + AsyncWrite + Send + Unpin> Io for T {}

pub struct Port {
    pub listener: TcpListener,
    pub tls: Option<TlsAcceptor>,
    pub max_connections: u32,
    pub idle_timeout: Duration,
    pub is_grpc: bool,
    pub answer: Arc<dyn Answer>,
}

/// What each connection of a port needs.
struct Terms {
    tls: Option<TlsAcceptor>,
    http: Builder<TokioExecutor>,
    idle_timeout: Duration,
    answer: Arc<dyn Answer>,
    stop: Stop,
}

impl Port {
    /// Returns once the stop has been requested and the last connection has ended.
    pub async fn serve(self, stop: Stop) {
        let Self { listener, tls, max_connections, idle_timeout, is_grpc, answer } = self;
        let (places, mut stopped) =
            (Arc::new(Semaphore::new(max_connections as usize)), pin!(stop.requested()));
        let terms = Arc::new(Terms { tls, http: http(is_grpc), idle_timeout, answer, stop });
        loop {
            let accepted = tokio::select! {
                accepted = listener.accept() => accepted,
                _ = &mut stopped => break,
            };
            match (accepted, Arc::clone(&places).try_acquire_owned()) {
                (Ok((socket, _)), Ok(place)) => {
                    _ = tokio::spawn(Arc::clone(&terms).run(socket).map(|()| drop(place)))
                }
                (Ok(_), Err(_)) => metrics::count_dropped("limit"),
                // Such as too many open files, which trying again at once would not mend.
                (Err(error), _) => {
                    tracing::warn!("cannot accept a connection: {error}");
                    sleep(Duration::from_millis(100)).await;
                }
            }
        }
        drop(listener);
        _ = places.acquire_many(max_connections).await;
    }
}

fn http(is_grpc: bool) -> Builder<TokioExecutor> {
    let mut http = Builder::new(TokioExecutor::new());
    http.http1().max_buf_size(MAX_HEADER_BYTES as usize);
    http.http2()
        .timer(TokioTimer::new())
        .max_concurrent_streams(MAX_STREAMS_PER_CONNECTION)
        .max_header_list_size(MAX_HEADER_BYTES)
        .initial_stream_window_size(STREAM_WINDOW_BYTES)
        .initial_connection_window_size(CONNECTION_WINDOW_BYTES)
        .keep_alive_interval(KEEP_ALIVE);
    if is_grpc { http.http2_only() } else { http.http1_only() }
}

impl Terms {
    async fn run(self: Arc<Self>, socket: TcpStream) {
        let greeted = tokio::select! {
            greeted = self.greet(socket) => greeted,
            _ = self.stop.requested() => return,
        };
        let (io, caller) = match greeted {
            Ok((io, caller)) => (io, Arc::new(caller)),
            Err(error) => {
                tracing::debug!("a TLS handshake has failed: {error}");
                return metrics::count_dropped("handshake");
            }
        };
        let (answer, asking) = (Arc::clone(&self.answer), Arc::clone(&caller));
        let service = service_fn(move |request| {
            Arc::clone(&answer).answer(request, Arc::clone(&asking)).map(Ok::<_, Infallible>)
        });
        let mut connection = pin!(self.http.serve_connection(TokioIo::new(io), service));
        // Apart from the connection, so that its many wake-ups do not poll these too.
        let mut ending = tokio::task::JoinSet::new();
        ending.spawn(Arc::clone(&self).grace_once_due(caller));
        let grace = tokio::select! {
            _ = &mut connection => return,
            grace = ending.join_next() => grace.and_then(Result::ok).unwrap_or_default(),
        };
        connection.as_mut().graceful_shutdown();
        _ = timeout(grace, connection).await;
    }

    /// Waits until a connection is to end, and returns the time that its calls have left.
    async fn grace_once_due(self: Arc<Self>, caller: Arc<Caller>) -> Duration {
        let grace = tokio::select! {
            _ = self.stop.requested() => Duration::MAX,
            () = caller.idle(self.idle_timeout) => {
                metrics::count_dropped("idle");
                GRACE.min(self.idle_timeout)
            }
        };
        if caller.has_called() { grace } else { grace.min(Duration::from_secs(1)) }
    }

    async fn greet(&self, socket: TcpStream) -> std::io::Result<(Box<dyn Io>, Caller)> {
        socket.set_nodelay(true)?;
        let Some(tls) = &self.tls else { return Ok((Box::new(socket), Caller::new(false))) };
        let stream =
            timeout(HANDSHAKE_TIMEOUT.min(self.idle_timeout), tls.accept(socket)).await??;
        let caller = Caller::new(stream.get_ref().1.peer_certificates().is_some());
        Ok((Box::new(stream), caller))
    }
}
