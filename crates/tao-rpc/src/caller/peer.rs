//! Another server, as seen by a server that calls it over an `Exchange` stream.

use std::convert::Infallible;
use std::sync::Arc;
use std::time::Duration;

use arc_swap::ArcSwap;
use futures_util::{Stream, StreamExt};
use tao_model::{Address, ClusterId, Error, FeatureLevel, Result};
use tao_proto::peer::follower_service_client::FollowerServiceClient;
use tao_proto::peer::leader_service_client::LeaderServiceClient;
use tao_proto::peer::{call, reply};
use tao_proto::{CLUSTER_HEADER, CallClass, LEVEL_HEADER, PEER_HEADER, PEER_MESSAGE_BYTES, peer};
use tokio::time::{Instant, sleep};
use tonic::{Request, Streaming};

use crate::{Calls, Deadline, Network, connection_error, next_message, trace};

const PING_INTERVAL: Duration = Duration::from_millis(200);

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum PeerRole {
    Leader,
    /// A leader in another region.
    RemoteLeader,
    Follower,
}

pub struct Peer<S = ()> {
    pub address: Address,
    role: PeerRole,
    /// Each call is queued with its deadline and its `traceparent`.
    pub calls: Calls<(call::Kind, Deadline, String), reply::Kind>,
    /// The server's last answer to a ping.
    pub pong: ArcSwap<peer::Pong>,
    /// Whatever else the caller keeps about this server.
    pub state: S,
}

fn unless_error(reply: reply::Kind) -> Result<reply::Kind> {
    if let reply::Kind::Error(error) = reply { Err(error.into()) } else { Ok(reply) }
}

impl<S: Default + 'static> Peer<S> {
    pub fn new(role: PeerRole, address: Address) -> Self {
        let calls = Calls::new(match role {
            PeerRole::Leader => "leader",
            PeerRole::RemoteLeader => "remote leader",
            PeerRole::Follower => "follower",
        });
        Self { address, role, calls, pong: ArcSwap::default(), state: S::default() }
    }

    /// Queues the call before the future is polled, so that calls are sent in the order made.
    pub fn call(
        &self,
        call: call::Kind,
        deadline: Deadline,
    ) -> impl Future<Output = Result<reply::Kind>> + use<S> {
        let (bytes, (class, _)) = (call.encoded_len(), call.describe());
        let mut sent = self.calls.send((call, deadline, trace::traceparent()), bytes);
        if let (Ok(sent), CallClass::Read) = (&mut sent, class) {
            sent.cancel_with(|tag| (call::Kind::Cancel(tag), Deadline::NONE, String::new()));
        }
        async move { unless_error(sent?.reply(deadline).await?) }
    }

    /// Whether a call failed because the server is gone, so that another may be asked instead.
    pub fn was_lost<T>(&self, result: &Result<T>) -> bool {
        result.as_ref().is_err_and(|error| error.reason.is_unreachable()) && !self.calls.is_up()
    }

    /// Adds the headers that let the server check that the caller has reached the intended server.
    pub fn request<T>(&self, cluster: ClusterId, message: T) -> Result<Request<T>> {
        let mut request = Request::new(message);
        let headers = request.metadata_mut();
        headers.insert(CLUSTER_HEADER, cluster.to_string().parse().map_err(connection_error)?);
        headers.insert(LEVEL_HEADER, FeatureLevel::NEWEST.0.into());
        headers.insert(PEER_HEADER, self.address.as_str().parse().map_err(connection_error)?);
        Ok(request)
    }

    /// Opens the stream of calls on a connection of its own, and returns the stream of replies.
    pub async fn open_exchange(
        &self,
        network: &Network,
        cluster: ClusterId,
    ) -> Result<Streaming<peer::ExchangeResponse>> {
        let channel = network.connect(&self.address).await?;
        let request = self.request(cluster, self.messages())?;
        let opened = match self.role {
            PeerRole::Leader | PeerRole::RemoteLeader => {
                let client = LeaderServiceClient::new(channel);
                client.max_decoding_message_size(PEER_MESSAGE_BYTES).exchange(request).await
            }
            PeerRole::Follower => {
                let client = FollowerServiceClient::new(channel);
                client.max_decoding_message_size(PEER_MESSAGE_BYTES).exchange(request).await
            }
        };
        Ok(opened.map_err(connection_error)?.into_inner())
    }

    fn messages(&self) -> impl Stream<Item = peer::ExchangeRequest> + use<S> {
        let call = |(tag, (kind, deadline, traceparent)): (u64, (call::Kind, Deadline, String))| {
            peer::Call { tag, traceparent, kind: Some(kind), timeout_ms: deadline.left_ms() }
        };
        self.calls.open().map(move |calls| peer::ExchangeRequest {
            calls: calls.into_iter().map(call).collect(),
        })
    }

    /// Hands replies to their callers and pings the server, until the stream fails. The server
    /// counts as up from its first answer to a ping.
    pub async fn run_exchange(
        &self,
        mut replies: Streaming<peer::ExchangeResponse>,
        silence_timeout: impl Fn() -> Duration,
        next_ping: impl Fn() -> peer::Ping,
        mut on_pong: impl FnMut(&peer::Pong, Instant) -> Result<()>,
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
                let sent = self.calls.send_ping((ping, Deadline::NONE, String::new()))?;
                let answer =
                    self.calls.unless_silent(silence_timeout(), sent.reply(Deadline::NONE));
                let reply::Kind::Pong(pong) = unless_error(answer.await?)? else {
                    return Err(Error::wrong_reply());
                };
                on_pong(&pong, sent_at)?;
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
