//! Runs HTTP on a connection until the connection is idle or the server stops.

use std::convert::Infallible;
use std::pin::pin;
use std::sync::Arc;
use std::time::Duration;

use futures_util::FutureExt;
use futures_util::future::BoxFuture;
use hyper::body::Incoming;
use hyper::service::service_fn;
use hyper::{Request, Response};
use hyper_util::rt::{TokioIo, TokioTimer};
use hyper_util::server::conn::auto::Builder;
use tao_rpc::Stop;
use tokio::time::timeout;
use tonic::body::Body;

use super::Caller;
use super::eviction::StreamExecutor;
use super::port::{Connection, Protocol};
use super::preface::Peeked;
use crate::telemetry::metrics;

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

pub struct Http {
    http1: Builder<StreamExecutor>,
    http2: Option<Builder<StreamExecutor>>,
    idle_timeout: Duration,
    answer: Arc<dyn Answer>,
}

impl Protocol for Http {
    fn serve(self: Arc<Self>, connection: Connection) -> BoxFuture<'static, ()> {
        self.run(connection).boxed()
    }
}

impl Http {
    /// Without `stream_window_bytes`, it speaks only HTTP/1.
    pub fn new(
        answer: impl Answer + 'static,
        idle_timeout: Duration,
        stream_window_bytes: Option<u32>,
    ) -> Arc<Self> {
        let mut http = Builder::new(StreamExecutor);
        http.http1().max_buf_size(MAX_HEADER_BYTES as usize);
        http.http2()
            .timer(TokioTimer::new())
            .max_concurrent_streams(MAX_STREAMS_PER_CONNECTION)
            .max_header_list_size(MAX_HEADER_BYTES)
            .initial_stream_window_size(stream_window_bytes)
            .initial_connection_window_size(CONNECTION_WINDOW_BYTES)
            .keep_alive_interval(KEEP_ALIVE);
        let (http1, http2) =
            (http.clone().http1_only(), stream_window_bytes.map(|_| http.http2_only()));
        Arc::new(Self { http1, http2, idle_timeout, answer: Arc::new(answer) })
    }

    async fn run(self: Arc<Self>, Connection { io, caller, stop }: Connection) {
        let (answer, asking) = (Arc::clone(&self.answer), Arc::clone(&caller));
        let service = service_fn(move |request| {
            Arc::clone(&answer).answer(request, Arc::clone(&asking)).map(Ok::<_, Infallible>)
        });

        // Wait in a separate task, so that the connection's many wake-ups do not poll the timers.
        let mut ending = tokio::task::JoinSet::new();
        ending.spawn(grace_once_due(Arc::clone(&caller), self.idle_timeout, stop));
        let peeked = tokio::select! { biased; peeked = Peeked::read(io) => peeked, _ = ending.join_next() => return };
        let Ok((io, is_http2)) = peeked else { return };
        let http = self.http2.as_ref().filter(|_| is_http2).unwrap_or(&self.http1);
        let mut connection = pin!(http.serve_connection(TokioIo::new(io), service));
        let grace = tokio::select! {
            _ = &mut connection => return,
            grace = ending.join_next() => grace.and_then(Result::ok).unwrap_or_default(),
        };
        connection.as_mut().graceful_shutdown();
        tokio::select! { biased; () = caller.closed() => {} _ = timeout(grace, connection) => {} }
    }
}

/// Waits until a connection is to end, and returns the time that its calls have left.
async fn grace_once_due(caller: Arc<Caller>, idle_timeout: Duration, stop: Stop) -> Duration {
    let grace = tokio::select! {
        _ = stop.requested() => Duration::MAX,
        () = caller.closed() => Duration::ZERO,
        () = caller.idle(idle_timeout) => {
            metrics::count_dropped("idle");
            GRACE.min(idle_timeout)
        }
    };
    if caller.has_called() { grace } else { grace.min(Duration::from_secs(1)) }
}
