//! The calling end of an exchange between two servers.

use std::convert::Infallible;
use std::sync::Arc;
use std::time::Duration;

use arc_swap::ArcSwap;
use futures_util::{Stream, StreamExt};
use tao_link::{Calls, Deadline, lost, next_message};
use tao_model::{Address, ClusterId, Error, Reason, Result};
use tao_proto::peer::{call, reply};
use tao_proto::{CLUSTER_HEADER, PEER_HEADER, peer};
use tokio::time::{Instant, sleep};
use tonic::{Request, Streaming};

use crate::telemetry::trace;

const PING_INTERVAL: Duration = Duration::from_millis(200);

pub struct Link<S = ()> {
    pub address: Address,
    /// Each goes with its deadline and its `traceparent`.
    pub calls: Calls<(call::Kind, Deadline, String), reply::Kind>,
    /// The server's last answer to a ping.
    pub pong: ArcSwap<peer::Pong>,
    /// What its owner keeps about the server.
    pub state: S,
}

pub fn unexpected<T>() -> Result<T> {
    Err(Reason::Unreachable.because("a server sent a reply of the wrong kind"))
}

fn unless_error(reply: reply::Kind) -> Result<reply::Kind> {
    match reply {
        reply::Kind::Error(error) => Err(Error::from(error)),
        reply => Ok(reply),
    }
}

impl<S: Default> Link<S> {
    pub fn new(role: &'static str, address: Address) -> Self {
        let (pong, state) = Default::default();
        Self { address, calls: Calls::new(role), pong, state }
    }

    /// Sends at once, so that calls leave in the order in which they came.
    pub fn call(
        &self,
        call: call::Kind,
        deadline: Deadline,
    ) -> impl Future<Output = Result<reply::Kind>> + use<S> {
        let bytes = call.encoded_len();
        let is_read = match &call {
            call::Kind::Relay(relay) => matches!(relay.kind, Some(peer::relay::Kind::Fetch(_))),
            call => matches!(call, call::Kind::Fetch(_) | call::Kind::Read(_)),
        };
        let mut sent = self.calls.send((call, deadline, trace::traceparent()), bytes);
        if let (Ok(sent), true) = (&mut sent, is_read) {
            sent.cancel_with(|tag| (call::Kind::Cancel(tag), Deadline::NONE, String::new()));
        }
        async move { unless_error(sent?.reply(deadline).await?) }
    }

    /// Whether a call failed because the server is gone, so that another may be asked instead.
    pub fn was_lost<T>(&self, result: &Result<T>) -> bool {
        let is_unreachable = |error: &Error| error.reason == Reason::Unreachable;
        result.as_ref().is_err_and(is_unreachable) && !self.calls.is_up()
    }

    pub fn request<T>(&self, cluster: ClusterId, message: T) -> Result<Request<T>> {
        let mut request = Request::new(message);
        let headers = request.metadata_mut();
        headers.insert(CLUSTER_HEADER, cluster.to_string().parse().map_err(lost)?);
        headers.insert(PEER_HEADER, self.address.as_str().parse().map_err(lost)?);
        Ok(request)
    }

    pub fn open_exchange(&self) -> impl Stream<Item = peer::ExchangeRequest> + use<S> {
        let call = |(tag, (kind, deadline, traceparent)): (u64, (call::Kind, Deadline, String))| {
            peer::Call { tag, traceparent, kind: Some(kind), timeout_ms: deadline.left_ms() }
        };
        self.calls.open().map(move |calls| peer::ExchangeRequest {
            calls: calls.into_iter().map(call).collect(),
        })
    }

    /// Hands out replies and pings the server, until it fails. It is up once it has answered.
    pub async fn run_exchange(
        &self,
        mut replies: Streaming<peer::ExchangeResponse>,
        patience: impl Fn() -> Duration,
        next_ping: impl Fn() -> peer::Ping,
        mut on_answer: impl FnMut(&peer::Pong, Instant) -> Result<()>,
    ) -> Result<Infallible> {
        let deliver = async {
            loop {
                let replies = next_message(&mut replies).await?.replies;
                self.calls.deliver(replies.into_iter().map(|reply| (reply.tag, reply.kind)));
            }
        };
        let ping = async {
            loop {
                let (sent_at, ping) = (Instant::now(), call::Kind::Ping(next_ping()));
                let answer = self
                    .calls
                    .send_ping((ping, Deadline::NONE, String::new()))?
                    .reply(Deadline::NONE);
                let answer = unless_error(self.calls.unless_silent(patience(), answer).await?)?;
                let reply::Kind::Pong(pong) = answer else { return unexpected() };
                on_answer(&pong, sent_at)?;
                self.pong.store(Arc::new(pong));
                self.calls.set_up();
                sleep(PING_INTERVAL).await;
            }
        };
        tokio::select! {
            ended = deliver => ended,
            ended = ping => ended,
        }
    }
}
