//! The `StatsService` of both servers.

use std::sync::Arc;
use std::time::Duration;

use tao_proto::v1::stats_service_server::{StatsService, StatsServiceServer};
use tao_proto::{Encoded, to_status, v1};
use tokio::sync::Mutex;
use tokio::time::Instant;
use tonic::codec::CompressionEncoding::Gzip;
use tonic::{Request, Response, Status};

use crate::survey::{self, Reporter};
/// However many consoles are open, the cluster is asked no more often than this.
const SURVEY_LIFE: Duration = Duration::from_millis(500);

struct Stats<R> {
    server: Arc<R>,
    /// The last survey of all regions, then of this region. The locks are separate because a survey
    /// of all regions waits for other regions' own surveys.
    surveys: [Mutex<Option<(Instant, v1::GetClusterStatsResponse)>>; 2],
}

pub fn stats_service<R: Reporter>(server: Arc<R>) -> StatsServiceServer<impl StatsService> {
    StatsServiceServer::new(Stats { server, surveys: Default::default() }).accept_compressed(Gzip)
}

#[tonic::async_trait]
impl<R: Reporter> StatsService for Stats<R> {
    async fn get_stats(
        &self,
        _: Request<v1::GetStatsRequest>,
    ) -> Result<Response<Encoded>, Status> {
        Ok(Response::new(Encoded::of(&self.server.stats().map_err(to_status)?)))
    }

    async fn get_cluster_stats(
        &self,
        request: Request<v1::GetClusterStatsRequest>,
    ) -> Result<Response<Encoded>, Status> {
        let own_region = request.get_ref().own_region;
        let mut last = self.surveys[usize::from(own_region)].lock().await;
        let found = match last.take().filter(|(at, _)| at.elapsed() < SURVEY_LIFE) {
            Some(recent) => recent,
            None => {
                let surveyed = survey::run(&*self.server, own_region).await.map_err(to_status)?;
                (Instant::now(), surveyed)
            }
        };
        Ok(Response::new(Encoded::of(&last.insert(found).1)))
    }
}
