//! The stream to one follower, and the asking for routes that doubles as a sign of life.

use std::convert::Infallible;
use std::sync::{Arc, Weak};
use std::time::Duration;

use arc_swap::ArcSwap;
use futures_util::StreamExt;
use parking_lot::Mutex;
use tao_link::{Calls, Deadline, Network, lost, next_message};
use tao_model::{Address, Error, Reason, Result, Shard};
use tao_proto::v1::operation::Call;
use tao_proto::v1::outcome::Reply;
use tao_proto::v1::routing_service_client::RoutingServiceClient;
use tao_proto::v1::tao_service_client::TaoServiceClient;
use tao_proto::{PEER_MESSAGE_BYTES, v1};
use tokio::time::sleep;

use crate::tier::Tier;

const ROUTES_INTERVAL: Duration = Duration::from_millis(500);

pub struct Link {
    pub address: Address,
    pub calls: Calls<(Call, Deadline), Reply>,
    /// Why it was last down.
    pub cause: Mutex<Option<Error>>,
    hot_shards: ArcSwap<Vec<u32>>,
}

impl Link {
    pub fn new(address: Address) -> Self {
        let (cause, hot_shards) = Default::default();
        Self { address, calls: Calls::new("follower"), cause, hot_shards }
    }

    /// Whether the follower lets its whole tier serve one of its shards.
    pub fn has_cloned(&self, shard: Shard) -> bool {
        self.hot_shards.load().contains(&shard.0.into())
    }

    pub async fn call(&self, call: Call, deadline: Deadline) -> Result<Reply> {
        let bytes = call.encoded_len();
        match self.calls.send((call, deadline), bytes)?.reply(deadline).await? {
            Reply::Error(error) => Err(error.into()),
            reply => Ok(reply),
        }
    }

    /// The tier owns this task, and so is not kept alive by it.
    pub async fn keep_up(self: Arc<Self>, tier: Weak<Tier>, network: Network, patience: Duration) {
        let session = || async {
            let ended = self.session(&tier, &network, patience).await;
            ended.inspect_err(|error| *self.cause.lock() = Some(error.clone()))
        };
        self.calls.keep_up(&self.address, session).await;
    }

    async fn session(
        &self,
        tier: &Weak<Tier>,
        network: &Network,
        patience: Duration,
    ) -> Result<Infallible> {
        let channel = self.calls.unless_silent(patience, network.connect(&self.address)).await?;
        let ask_routes = || async {
            let mut routing = RoutingServiceClient::new(channel.clone());
            let asked = async { routing.get_routes(v1::GetRoutesRequest {}).await.map_err(lost) };
            let mut routes = self.calls.unless_silent(patience, asked).await?.into_inner();
            self.hot_shards.store(Arc::new(std::mem::take(&mut routes.hot_shards)));
            let gone = || Reason::Unreachable.because("the client was dropped");
            tier.upgrade().ok_or_else(gone)?.learn(routes)
        };
        // First of all, so that no call can reach a follower of another cluster.
        ask_routes().await?;

        let mut service =
            TaoServiceClient::new(channel.clone()).max_decoding_message_size(PEER_MESSAGE_BYTES);
        let requests = self.calls.open().map(request);
        let open = async { service.pipeline(requests).await.map_err(lost) };
        let mut responses = self.calls.unless_silent(patience, open).await?.into_inner();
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
