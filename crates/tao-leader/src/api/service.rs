//! `LeaderService`: describes the cluster to a follower, and opens its two streams.

use std::sync::Arc;

use futures_util::stream::BoxStream;
use tao_proto::peer::leader_service_server::LeaderService;
use tao_proto::{Encoded, Frames, peer, to_status};
use tao_rpc::{Exchange, Multiplexer, Stop, check_cluster};
use tao_server::CallContext;
use tokio::sync::mpsc;
use tokio_stream::wrappers::ReceiverStream;
use tonic::{Request, Response, Status, Streaming};

use super::exchange::Calls;
use super::subscription::Subscription;
use crate::changelog::Changelog;

pub struct Service {
    pub changelog: Arc<Changelog>,
    pub calls: Arc<Calls>,
    pub stop: Stop,
}

impl Service {
    fn admit<T>(&self, request: Request<T>) -> Result<T, Status> {
        let cluster = self.changelog.cache.catalog().cluster;
        check_cluster(&request, cluster).map(|()| request.into_inner())
    }
}

#[tonic::async_trait]
impl LeaderService for Service {
    type SubscribeStream = ReceiverStream<Result<Encoded, Status>>;
    type ExchangeStream = Multiplexer<Exchange<Calls>, BoxStream<'static, Result<Frames, Status>>>;

    async fn describe(
        &self,
        _: Request<peer::DescribeRequest>,
    ) -> Result<Response<Encoded>, Status> {
        let (catalog, feed) = (self.changelog.cache.catalog(), &self.changelog.feed);
        let starts = catalog.sharding.shards().map(|shard| (&feed.start(shard)).into()).collect();
        let catalog = Some((&**catalog).into());
        Ok(Response::new(Encoded::of(&peer::DescribeResponse { catalog, starts })))
    }

    async fn subscribe(
        &self,
        request: Request<Streaming<peer::SubscribeRequest>>,
    ) -> Result<Response<Self::SubscribeStream>, Status> {
        let (requests, (messages, stream)) = (self.admit(request)?, mpsc::channel(1));
        let changelog = Arc::clone(&self.changelog);
        let mut subscription = Subscription { changelog, requests, messages };
        tokio::spawn(async move {
            if let Err(error) = subscription.run().await {
                _ = subscription.messages.send(Err(to_status(error))).await;
            }
        });
        Ok(Response::new(stream.into()))
    }

    async fn exchange(
        &self,
        request: Request<Streaming<Frames>>,
    ) -> Result<Response<Self::ExchangeStream>, Status> {
        let account = CallContext::of(request.extensions()).account;
        // Stopping ends this stream but not the subscription. A follower drops its waiting calls
        // when either stream ends, so the subscription must stay open until they are answered.
        let calls = self.stop.ends(self.admit(request)?);
        Ok(Response::new(Exchange::serve(Arc::clone(&self.calls), account, calls)))
    }
}
