//! Wraps every gRPC route: checks the key, opens the call's memory account, and times and traces
//! the call.

use std::pin::Pin;
use std::sync::{Arc, OnceLock};
use std::task::{Context, Poll};
use std::time::{Duration, Instant};

use bytes::Bytes;
use futures_util::FutureExt;
use futures_util::future::BoxFuture;
use http_body::Frame;

use hyper::{HeaderMap, Request, Response};
use parking_lot::Mutex;
use prometheus::Histogram;
use tao_model::{Error, Reason};
use tao_proto::to_status;
use tonic::Status;
use tonic::body::Body;
use tonic::service::Routes;
use tower::ServiceExt;
use tracing::Instrument;

use super::activity::Owed;
use super::connect::Dialect;
use super::eviction::OpenCalls;
use super::metered::{Replies, Requests};
use super::request_body::RequestBody;
use super::{Caller, framed};
use crate::CallContext;
use crate::access::routes::{self, ROUTES};
use crate::access::{Access, Grant, Keys, Need, ReadOnly};
use crate::context::Streams;
use crate::telemetry::{metrics, otlp};
use tao_rpc::Stop;

/// The base charge of a call, for its task, its headers and a small request and reply.
const CALL_BYTES: usize = 8 << 10;
/// A stream may stay open and idle, so it is charged less.
const STREAM_BYTES: usize = 2 << 10;

pub struct Guard {
    routes: Routes,
    keys: Option<Keys>,
    calls: Arc<OpenCalls>,
    /// The longest that a call may take before its reply begins.
    max_time: Duration,
    stop: Stop,
    /// A latency histogram for each route, created on the route's first call.
    times: Box<[OnceLock<Option<Histogram>>]>,
}

impl Guard {
    pub fn new(routes: Routes, access: &Access, stop: Stop) -> Self {
        Self {
            routes,
            keys: access.keys.clone(),
            calls: Arc::clone(&access.calls),
            max_time: access.max_call_time,
            stop,
            times: ROUTES.iter().map(|_| OnceLock::new()).collect(),
        }
    }

    /// A Connect call has a dialect, and a gRPC call has none.
    pub async fn pass(
        &self,
        mut request: Request<RequestBody>,
        caller: Arc<Caller>,
        dialect: Option<&Dialect>,
    ) -> Result<Response<Body>, Status> {
        let found = routes::find(request.uri().path());
        let need = found.map_or(Some(Need::Key), |(_, route)| route.need);
        let admitted =
            self.keys.as_ref().zip(need).map(|(keys, need)| keys.admit(request.headers(), need));
        let grant = admitted.transpose().map_err(to_status)?;
        let (index, route) = found.ok_or_else(|| Status::unimplemented("there is no such call"))?;
        // Health checks need no key, so they must not keep a connection from being idle.
        let caller = need.map(|_| caller);
        let _owed = caller.clone().map(Caller::owe);
        if grant.as_deref().is_some_and(Grant::is_read_only) {
            request.extensions_mut().insert(ReadOnly);
        }

        let streams = route.is_stream.then(Arc::<Mutex<Streams>>::default);
        let call = match &caller {
            Some(caller) => {
                let account = self.calls.budget.open(need == Some(Need::Peer));
                let bytes = if route.is_stream { STREAM_BYTES } else { CALL_BYTES };
                let base = match route.is_vital {
                    true => account.charge(bytes),
                    false => account.reserve(bytes).await.map_err(to_status)?,
                };
                let context = CallContext {
                    account: account.clone(),
                    max_time: self.max_time,
                    streams: streams.clone(),
                };
                request.extensions_mut().insert(context);
                Some(self.calls.open(account, base, Arc::clone(caller)))
            }
            None => None,
        };
        let mut request = match (dialect, call.clone()) {
            (Some(dialect), call) => dialect.request(request, call.as_ref()).boxed().await?,
            (None, Some(call)) => {
                request.map(|it| Body::new(Requests::new(it, call, route.is_stream)))
            }
            (None, None) => request.map(Body::new),
        };
        if let Some(streams) = streams.as_ref().filter(|_| route.path == routes::PIPELINE) {
            streams.lock().requests = Some(framed::messages(std::mem::take(request.body_mut())));
        }

        let (span, started) =
            (otlp::span_of_request(route.path, request.headers()), Instant::now());
        let answered = self.routes.clone().oneshot(request).instrument(span);
        let late = |_| {
            to_status(Reason::Expired.because("the call has taken the server's --max-call-time"))
        };
        let Ok(mut response) = tokio::time::timeout(self.max_time, answered).await.map_err(late)?;
        if let Some(replies) = streams.and_then(|streams| streams.lock().replies.take()) {
            *response.body_mut() = framed::body(replies);
        }
        if !route.is_stream {
            call.iter().for_each(|call| call.request.lock().resize(0));
            if let Some(times) = self.times[index].get_or_init(|| metrics::call_times(route.path)) {
                times.observe(started.elapsed().as_secs_f64());
            }
        }
        let metered = |body| match call {
            Some(call) => Body::new(Replies::new(body, call)),
            None => body,
        };
        let watched = |body| {
            if !route.is_stream {
                return body;
            }
            let end = match need {
                Some(_) => grant.map(|grant| grant.withdrawn().boxed()),
                None => Some(self.stop.requested().boxed()),
            };
            Body::new(Watched { body, caller, owed: None, end })
        };
        // The translation must see the trailers with which a stream is ended, and the meter the JSON.
        Ok(match dialect {
            Some(dialect) => dialect.response(response.map(watched)).boxed().await?.map(metered),
            None => response.map(metered).map(watched),
        })
    }
}

/// The replies of a stream, which keep its connection open for as long as they are read.
struct Watched {
    body: Body,
    caller: Option<Arc<Caller>>,
    /// Set while the stream waits for the server's next reply.
    owed: Option<Owed>,
    /// Ends the stream when its key is withdrawn or, for a health watch, when the server stops.
    end: Option<BoxFuture<'static, Error>>,
}

impl http_body::Body for Watched {
    type Data = Bytes;
    type Error = Status;

    fn poll_frame(
        mut self: Pin<&mut Self>,
        cx: &mut Context<'_>,
    ) -> Poll<Option<Result<Frame<Bytes>, Status>>> {
        if let Some(Poll::Ready(error)) = self.end.as_mut().map(|end| end.poll_unpin(cx)) {
            (self.body, self.end, self.owed) = (Body::empty(), None, None);
            let mut trailers = HeaderMap::new();
            let added = to_status(error).add_header(&mut trailers);
            return Poll::Ready(Some(added.map(|()| Frame::trailers(trailers))));
        }
        let frame = Pin::new(&mut self.body).poll_frame(cx);
        let owed = self.owed.take().or_else(|| self.caller.clone().map(Caller::owe));
        self.owed = owed.filter(|_| frame.is_pending());
        frame
    }

    fn is_end_stream(&self) -> bool {
        self.body.is_end_stream()
    }
}
