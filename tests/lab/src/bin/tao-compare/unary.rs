//! One RPC for each operation, to tao or to a tonic server that does nothing.

use std::net::SocketAddr;

use anyhow::Context;
use futures_util::future::LocalBoxFuture;
use futures_util::stream::FuturesUnordered;
use futures_util::{FutureExt, StreamExt};
use tao_bench::{Connection, Digest, Done, Op, Tao, digest_of};
use tao_proto::v1::operation::Call;
use tao_proto::v1::outcome::Reply;
use tao_proto::v1::stats_service_client::StatsServiceClient;
use tao_proto::v1::stats_service_server::{StatsService, StatsServiceServer};
use tao_proto::v1::tao_service_client::TaoServiceClient;
use tao_proto::{Encoded, v1};
use tonic::{Request, Response, Status};

struct Empty;

#[tonic::async_trait]
impl StatsService for Empty {
    async fn get_stats(
        &self,
        _: Request<v1::GetStatsRequest>,
    ) -> Result<Response<Encoded>, Status> {
        Ok(Response::new(Encoded::default()))
    }

    async fn get_cluster_stats(
        &self,
        _: Request<v1::GetClusterStatsRequest>,
    ) -> Result<Response<Encoded>, Status> {
        Ok(Response::new(Encoded::default()))
    }
}

pub async fn serve_empty(address: SocketAddr) -> anyhow::Result<()> {
    Ok(tonic::transport::Server::builder()
        .add_service(StatsServiceServer::new(Empty))
        .serve(address)
        .await?)
}

pub struct Unary {
    tao: Tao,
    /// Call the empty handler, whatever the operation.
    is_empty: bool,
    running: FuturesUnordered<LocalBoxFuture<'static, Done>>,
}

impl Unary {
    pub fn new(tao: Tao, is_empty: bool) -> Self {
        Self { tao, is_empty, running: FuturesUnordered::new() }
    }
}

impl Connection for Unary {
    fn send(&mut self, first_tag: u64, ops: &[Op]) -> anyhow::Result<()> {
        for (tag, op) in (first_tag..).zip(ops) {
            let (channel, is_empty) = (self.tao.channel.clone(), self.is_empty);
            let Call::AssocRange(request) = self.tao.call(*op) else {
                anyhow::bail!("only ranges are compared")
            };
            let call = async move {
                if is_empty {
                    StatsServiceClient::new(channel).get_stats(v1::GetStatsRequest {}).await?;
                    return Ok(Ok(Digest::default()));
                }
                let response = TaoServiceClient::new(channel).assoc_range(request).await?;
                Ok(digest_of(Reply::AssocRange(response.into_inner())))
            };
            let done = call.map(move |result| Done {
                tag,
                answer: result.unwrap_or_else(|status: Status| Err(status.to_string())),
            });
            self.running.push(done.boxed_local());
        }
        Ok(())
    }

    async fn receive(&mut self) -> anyhow::Result<Vec<Done>> {
        Ok(vec![self.running.next().await.context("nothing was sent")?])
    }
}
