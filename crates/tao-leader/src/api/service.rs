//! `LeaderService`: describes the cluster to a follower, and opens its two streams.

use std::sync::Arc;

use futures_util::StreamExt;
use futures_util::stream::BoxStream;
use tao_model::{Cause, FeatureLevel};
use tao_proto::peer::leader_service_server::LeaderService;
use tao_proto::{Encoded, Frames, LEVEL_HEADER, peer, to_status};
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
        let catalog = self.changelog.cache.catalog();
        check_cluster(&request, catalog.cluster)?;
        if level_of(&request) < catalog.level {
            let message =
                "the cluster has been finalized for a newer release than this server's; upgrade it";
            return Err(to_status(Cause::WrongServer.because(message)));
        }
        Ok(request.into_inner())
    }
}

/// The highest feature level that the caller supports. The first release sends no header.
fn level_of<T>(request: &Request<T>) -> FeatureLevel {
    let level = request.metadata().get(LEVEL_HEADER).and_then(|it| it.to_str().ok()?.parse().ok());
    level.map_or(FeatureLevel::FIRST, FeatureLevel)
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
        let (level, cache) = (level_of(&request), Arc::clone(&self.changelog.cache));
        // An older caller that is connected when the cluster is finalized loses its stream.
        let calls = self
            .admit(request)?
            .take_while(move |_| std::future::ready(level >= cache.catalog().level));
        // Stopping ends this stream but not the subscription. A follower drops its waiting calls
        // when either stream ends, so the subscription must stay open until they are answered.
        let calls = self.stop.ends(calls);
        Ok(Response::new(Exchange::serve(Arc::clone(&self.calls), account, calls)))
    }
}
