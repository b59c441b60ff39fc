//! The gRPC service that followers call.

use std::sync::Arc;

use futures_util::stream::BoxStream;
use tao_node::exchange::{Exchange, check_cluster};
use tao_node::{CallContext, Multiplexer};
use tao_proto::peer::leader_service_server::LeaderService;
use tao_proto::{Encoded, Frames, peer, to_status};
use tokio::sync::mpsc;
use tokio_stream::wrappers::ReceiverStream;
use tonic::{Request, Response, Status, Streaming};

use crate::Leader;
use crate::subscription::Subscription;

pub struct Service(pub Arc<Leader>);

impl Service {
    fn admit<T>(&self, request: Request<T>) -> Result<T, Status> {
        check_cluster(&request, self.0.mirror.catalog().cluster).map(|()| request.into_inner())
    }
}

#[tonic::async_trait]
impl LeaderService for Service {
    type SubscribeStream = ReceiverStream<Result<Encoded, Status>>;
    type ExchangeStream = Multiplexer<Exchange<Leader>, BoxStream<'static, Result<Frames, Status>>>;

    async fn describe(
        &self,
        _: Request<peer::DescribeRequest>,
    ) -> Result<Response<Encoded>, Status> {
        let (catalog, feed) = (self.0.mirror.catalog(), &self.0.mirror.source().feed);
        let starts = catalog.sharding.shards().map(|shard| (&feed.start(shard)).into()).collect();
        let catalog = Some((&**catalog).into());
        Ok(Response::new(Encoded::of(&peer::DescribeResponse { catalog, starts })))
    }

    async fn subscribe(
        &self,
        request: Request<Streaming<peer::SubscribeRequest>>,
    ) -> Result<Response<Self::SubscribeStream>, Status> {
        let (messages, stream) = mpsc::channel(1);
        let mut subscription = Subscription {
            mirror: Arc::clone(&self.0.mirror),
            probes: self.admit(request)?,
            messages,
        };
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
        // A follower ends its subscription when this ends, and not before, or it would drop its calls.
        let calls = self.0.stop.ends(self.admit(request)?);
        Ok(Response::new(Exchange::serve(Arc::clone(&self.0), account, calls)))
    }
}
