//! The `StatsService` of both servers.

use std::iter;
use std::sync::Arc;

use tao_model::Result;
use tao_proto::v1::stats_service_server::{StatsService, StatsServiceServer};
use tao_proto::{Encoded, to_status, v1};
use tonic::{Request, Response, Status};

use crate::{Mirror, Source};

struct Stats<F>(F);

/// `mirror` fails while the server has none yet.
pub fn stats_service<S: Source>(
    mirror: impl Fn() -> Result<Arc<Mirror<S>>> + Send + Sync + 'static,
) -> StatsServiceServer<impl StatsService> {
    StatsServiceServer::new(Stats(move || mirror().map(|mirror| report(&mirror))))
}

fn report<S: Source>(mirror: &Mirror<S>) -> v1::GetStatsResponse {
    let names = iter::once(String::new()).chain(mirror.catalog().schema.numbering().assocs);
    let arenas = names.zip(mirror.cache().stats()).map(|(atype, stats)| v1::ArenaStats {
        atype,
        hits: stats.hits,
        misses: stats.misses,
        items: stats.items,
        bytes: stats.bytes,
    });
    v1::GetStatsResponse {
        arenas: arenas.collect(),
        memory_bytes: mirror.cache().memory_bytes() as u64,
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
