//! The `StatsService` of both servers.

use std::iter;
use std::sync::Arc;
use std::time::Duration;

use tao_model::{Catalog, Item, Result};
use tao_proto::v1::stats_service_server::{StatsService, StatsServiceServer};
use tao_proto::{Encoded, to_status, v1};
use tokio::sync::Mutex;
use tokio::time::Instant;
use tonic::codec::CompressionEncoding::Gzip;
use tonic::{Request, Response, Status};

use crate::{Membership, Mirror, Source, survey};

const HOT_KEYS: usize = 20;
/// However many consoles are open, the cluster is asked no more often than this.
const SURVEY_LIFE: Duration = Duration::from_millis(500);

/// A server, as far as its reports go.
pub trait Reporter: Send + Sync + 'static {
    fn stats(&self) -> Result<v1::GetStatsResponse>;

    fn place(&self) -> Result<(Arc<Catalog>, &Membership)>;
}

struct Stats<R> {
    server: Arc<R>,
    /// The last survey of all regions, which waits for others' surveys, and that of this region.
    surveys: [Mutex<Option<(Instant, v1::GetClusterStatsResponse)>>; 2],
}

pub fn stats_service<R: Reporter>(server: Arc<R>) -> StatsServiceServer<impl StatsService> {
    StatsServiceServer::new(Stats { server, surveys: Default::default() }).accept_compressed(Gzip)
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
            evictions: stats.evictions,
        });
        let hot_keys = self.cache().hot_keys(HOT_KEYS, self.now()).into_iter().filter_map(
            |(item, reads_per_second)| {
                let atype = match item {
                    Item::Object(_) => String::new(),
                    Item::List(list) => catalog.schema.assoc_type(list.atype).ok()?.name.clone(),
                };
                Some(v1::HotKey { id: item.id().0, atype, reads_per_second })
            },
        );
        v1::GetStatsResponse {
            arenas: arenas.collect(),
            memory_bytes: self.cache().memory_bytes() as u64,
            layout_version: catalog.layout.version,
            hot_keys: hot_keys.collect(),
            uptime_ms: self.uptime().as_millis() as u64,
            ..Default::default()
        }
    }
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
