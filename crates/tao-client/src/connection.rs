//! The connection to one follower: its stream of calls, and the requests for its routes that double
//! as a health check.

use std::convert::Infallible;
use std::sync::Arc;
use std::time::Duration;

use arc_swap::ArcSwap;
use futures_util::StreamExt;
use parking_lot::Mutex;
use tao_model::{Address, Cause, Error, Result, Shard};
use tao_proto::v1::operation::Call;
use tao_proto::v1::outcome::Reply;
use tao_proto::v1::routing_service_client::RoutingServiceClient;
use tao_proto::v1::tao_service_client::TaoServiceClient;
use tao_proto::{PEER_MESSAGE_BYTES, v1};
use tao_rpc::{Calls, Channel, Deadline, Network, connection_error, next_message};
use tokio::sync::watch;
use tokio::time::sleep;

const ROUTES_INTERVAL: Duration = Duration::from_millis(500);

pub struct Connection {
    pub address: Address,
    pub calls: Calls<(Call, Deadline), Reply>,
    /// Why the follower was last marked down.
    pub last_error: Mutex<Option<Error>>,
    hot_shards: ArcSwap<Vec<u32>>,
    /// Set while the follower is up, for the calls that do not go through the stream.
    channel: watch::Sender<Option<Channel>>,
}

impl Connection {
    pub fn new(address: Address) -> Self {
        let (last_error, hot_shards, channel) = Default::default();
        Self { address, calls: Calls::new("follower"), last_error, hot_shards, channel }
    }

    /// Whether the follower has declared this shard hot, so that its whole tier may serve it.
    pub fn has_cloned(&self, shard: Shard) -> bool {
        self.hot_shards.load().contains(&shard.0.into())
    }

    pub async fn call(&self, call: Call, deadline: Deadline) -> Result<Reply> {
        let bytes = call.encoded_len();
        let reply = self.calls.send((call, deadline), bytes)?.reply(deadline).await?;
        if let Reply::Error(error) = reply { Err(error.into()) } else { Ok(reply) }
    }

    pub fn channel(&self) -> Result<Channel> {
        self.channel.borrow().clone().ok_or_else(|| self.lost())
    }

    /// Waits for `work`, but fails as soon as the follower is marked down.
    pub async fn while_up<T>(&self, work: impl Future<Output = Result<T>>) -> Result<T> {
        let mut channel = self.channel.subscribe();
        tokio::select! {
            biased;
            result = work => result,
            _ = channel.wait_for(Option::is_none) => Err(self.lost()),
        }
    }

    fn lost(&self) -> Error {
        Cause::Connection.because(format!("the follower at {} was lost; retry", self.address))
    }

    /// Connects, and connects again after every failure. `learn` is given the follower's routes.
    pub async fn stay_connected(
        self: Arc<Self>,
        network: Network,
        timeout: Duration,
        learn: impl Fn(v1::GetRoutesResponse) -> Result<()>,
    ) {
        let session = || async {
            let ended = self.session(&network, timeout, &learn).await;
            self.channel.send_replace(None);
            ended.inspect_err(|error| *self.last_error.lock() = Some(error.clone()))
        };
        self.calls.stay_connected(&self.address, session).await;
    }

    async fn session(
        &self,
        network: &Network,
        timeout: Duration,
        learn: impl Fn(v1::GetRoutesResponse) -> Result<()>,
    ) -> Result<Infallible> {
        let channel = self.calls.unless_silent(timeout, network.connect(&self.address)).await?;
        let ask_routes = || async {
            let mut routing = RoutingServiceClient::new(channel.clone());
            let asked = async {
                routing.get_routes(v1::GetRoutesRequest {}).await.map_err(connection_error)
            };
            let mut routes = self.calls.unless_silent(timeout, asked).await?.into_inner();
            self.hot_shards.store(Arc::new(std::mem::take(&mut routes.hot_shards)));
            learn(routes)
        };
        // The routes come first, so that no call can reach a follower of another cluster.
        ask_routes().await?;

        let mut service =
            TaoServiceClient::new(channel.clone()).max_decoding_message_size(PEER_MESSAGE_BYTES);
        let requests = self.calls.open().map(request);
        let open = async { service.pipeline(requests).await.map_err(connection_error) };
        let mut responses = self.calls.unless_silent(timeout, open).await?.into_inner();
        self.channel.send_replace(Some(channel.clone()));
        self.calls.set_up();

        let deliver = async {
            loop {
                let outcomes = next_message(&mut responses).await?.outcomes;
                self.calls.deliver(outcomes.into_iter().map(|done| (done.tag, done.reply)));
            }
        };
        let watch = async {
            loop {
                sleep(ROUTES_INTERVAL).await;
                ask_routes().await?;
            }
        };
        tokio::select! {
            ended = deliver => ended,
            ended = watch => ended,
        }
    }
}

fn request(calls: Vec<(u64, (Call, Deadline))>) -> v1::PipelineRequest {
    let operation = |(tag, (call, deadline)): (u64, (Call, Deadline))| v1::Operation {
        tag,
        call: Some(call),
        timeout_ms: deadline.left_ms(),
    };
    v1::PipelineRequest { operations: calls.into_iter().map(operation).collect() }
}
