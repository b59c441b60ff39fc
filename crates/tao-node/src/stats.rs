//! The `StatsService` of both servers.

use std::iter;

use tao_model::Result;
use tao_proto::v1::stats_service_server::{StatsService, StatsServiceServer};
use tao_proto::{Encoded, to_status, v1};
use tonic::{Request, Response, Status};

use crate::{Mirror, Source};

struct Stats<F>(F);

pub fn stats_service(
    report: impl Fn() -> Result<v1::GetStatsResponse> + Send + Sync + 'static,
) -> StatsServiceServer<impl StatsService> {
    StatsServiceServer::new(Stats(report))
}

impl<S: Source> Mirror<S> {
    /// The part of the report that is the same for both servers.
    pub fn stats(&self) -> v1::GetStatsResponse {
        let catalog = self.catalog();
        let names = iter::once(String::new()).chain(catalog.schema.numbering().assocs);
        let arenas = names.zip(self.cache().stats()).map(|(atype, stats)| v1::ArenaStats {
            atype,
            hits: stats.hits,
            misses: stats.misses,
            items: stats.items,
            bytes: stats.bytes,
        });
        v1::GetStatsResponse {
            arenas: arenas.collect(),
            memory_bytes: self.cache().memory_bytes() as u64,
            layout_version: catalog.layout.version,
            ..Default::default()
        }
    }
}

#[tonic::async_trait]
impl<F: Fn() -> Result<v1::GetStatsResponse> + Send + Sync + 'static> StatsService for Stats<F> {
    async fn get_stats(
        &self,
        _: Request<v1::GetStatsRequest>,
    ) -> Result<Response<Encoded>, Status> {
        Ok(Response::new(Encoded::of(&self.0().map_err(to_status)?)))
    }
}
