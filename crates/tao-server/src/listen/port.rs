//! Accepts connections up to a limit, and runs TLS and HTTP on each until it is idle or we stop.

use std::collections::VecDeque;
use std::convert::Infallible;
use std::pin::pin;
use std::sync::{Arc, Weak};
use std::time::Duration;

use futures_util::FutureExt;
use futures_util::future::BoxFuture;
use hyper::body::Incoming;
use hyper::service::service_fn;
use hyper::{Request, Response};
use hyper_util::rt::{TokioIo, TokioTimer};
use hyper_util::server::conn::auto::Builder;
use tokio::io::{AsyncRead, AsyncWrite};
use tokio::net::{TcpListener, TcpStream};
use tokio::sync::Semaphore;
use tokio::time::{sleep, timeout};
use tokio_rustls::TlsAcceptor;
use tonic::body::Body;

use super::Caller;
use super::eviction::StreamExecutor;
use crate::telemetry::metrics;
use tao_rpc::Stop;

const HANDSHAKE_TIMEOUT: Duration = Duration::from_secs(10);
const KEEP_ALIVE: Duration = Duration::from_secs(30);
/// Time to finish the calls that raced with the GOAWAY of an idle connection.
const GRACE: Duration = Duration::from_secs(15);
const MAX_STREAMS_PER_CONNECTION: u32 = 1024;
const MAX_HEADER_BYTES: u32 = 16 << 10;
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
    pub listener: Arc<TcpListener>,
    pub tls: Option<TlsAcceptor>,
    pub max_connections: u32,
    pub idle_timeout: Duration,
    /// `None` for a port that speaks HTTP/1 and not gRPC.
    pub stream_window_bytes: Option<u32>,
    pub answer: Arc<dyn Answer>,
}

/// What each connection of a port needs.
struct ConnectionConfig {
    tls: Option<TlsAcceptor>,
    http: Builder<StreamExecutor>,
    idle_timeout: Duration,
    answer: Arc<dyn Answer>,
    stop: Stop,
}

impl Port {
    /// Returns once the stop has been requested and the last connection has ended.
    pub async fn serve(self, stop: Stop) {
        let Self { listener, tls, max_connections, idle_timeout, stream_window_bytes, answer } =
            self;
        let (permits, mut stopped) =
            (Arc::new(Semaphore::new(max_connections as usize)), pin!(stop.requested()));
        let config = Arc::new(ConnectionConfig {
            tls,
            http: http(stream_window_bytes),
            idle_timeout,
            answer,
            stop,
        });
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

fn http(stream_window_bytes: Option<u32>) -> Builder<StreamExecutor> {
    let mut http = Builder::new(StreamExecutor);
    http.http1().max_buf_size(MAX_HEADER_BYTES as usize);
    http.http2()
        .timer(TokioTimer::new())
        .max_concurrent_streams(MAX_STREAMS_PER_CONNECTION)
        .max_header_list_size(MAX_HEADER_BYTES)
        .initial_stream_window_size(stream_window_bytes)
        .initial_connection_window_size(CONNECTION_WINDOW_BYTES)
        .keep_alive_interval(KEEP_ALIVE);
    if stream_window_bytes.is_some() { http.http2_only() } else { http.http1_only() }
}

impl ConnectionConfig {
    async fn run(self: Arc<Self>, socket: TcpStream, caller: Arc<Caller>) {
        // Stream tasks may keep `caller` alive, so mark it closed for `close_oldest` to skip it.
        self.serve(socket, Arc::clone(&caller)).await;
        caller.close();
    }

    async fn serve(self: &Arc<Self>, socket: TcpStream, caller: Arc<Caller>) {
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
        let (answer, asking) = (Arc::clone(&self.answer), Arc::clone(&caller));
        let service = service_fn(move |request| {
            Arc::clone(&answer).answer(request, Arc::clone(&asking)).map(Ok::<_, Infallible>)
        });
        let mut connection = pin!(self.http.serve_connection(TokioIo::new(io), service));
        // Wait in a separate task, so that the connection's many wake-ups do not poll the timers.
        let mut ending = tokio::task::JoinSet::new();
        ending.spawn(Arc::clone(self).grace_once_due(Arc::clone(&caller)));
        let grace = tokio::select! {
            _ = &mut connection => return,
            grace = ending.join_next() => grace.and_then(Result::ok).unwrap_or_default(),
        };
        connection.as_mut().graceful_shutdown();
        tokio::select! { biased; () = caller.closed() => {} _ = timeout(grace, connection) => {} }
    }

    /// Waits until a connection is to end, and returns the time that its calls have left.
    async fn grace_once_due(self: Arc<Self>, caller: Arc<Caller>) -> Duration {
        let grace = tokio::select! {
            _ = self.stop.requested() => Duration::MAX,
            () = caller.closed() => Duration::ZERO,
            () = caller.idle(self.idle_timeout) => {
                metrics::count_dropped("idle");
                GRACE.min(self.idle_timeout)
            }
        };
        if caller.has_called() { grace } else { grace.min(Duration::from_secs(1)) }
    }

    async fn handshake(&self, socket: TcpStream, caller: &Caller) -> std::io::Result<Box<dyn Io>> {
        socket.set_nodelay(true)?;
        let Some(tls) = &self.tls else { return Ok(Box::new(socket)) };
        let stream =
            timeout(HANDSHAKE_TIMEOUT.min(self.idle_timeout), tls.accept(socket)).await??;
        if stream.get_ref().1.peer_certificates().is_some() {
            caller.note_certificate();
        }
        Ok(Box::new(stream))
    }
}
