//! The `InspectionService` of leaders and followers. It lets audits and peers read a cache.

use std::sync::Arc;
use std::time::Duration;

use futures_util::stream::{self, BoxStream, StreamExt};
use prost::Message;
use tao_model::{Error, Item, Result, Shard, within_bytes};
use tao_proto::peer::inspection_service_server::{InspectionService, InspectionServiceServer};
use tao_proto::{Encoded, peer, shard_within, to_status};
use tao_rpc::{Stop, check_cluster};
use tokio::sync::Semaphore;
use tokio::time::Instant;
use tonic::{Request, Response, Status};

use crate::ReadThrough;
use crate::warm::chunks;

const REPLY_BYTES: usize = 1 << 20;
/// A search that finds nothing for this long sends an empty chunk, so that the caller keeps waiting.
const MAX_SILENCE: Duration = Duration::from_secs(1);
/// Caps concurrent exports, because each export keeps a few megabytes of keys in memory.
const MAX_EXPORTS: usize = 16;

struct Inspection<M, F> {
    cache: M,
    is_served: F,
    stop: Stop,
    exports: Arc<Semaphore>,
}

/// `Inspect` leaves out shards for which `is_served` is false, since their entries may be stale.
pub fn inspection_service(
    cache: impl Fn() -> Result<Arc<ReadThrough>> + Send + Sync + 'static,
    is_served: impl Fn(Shard) -> bool + Send + Sync + 'static,
    stop: Stop,
) -> InspectionServiceServer<impl InspectionService> {
    InspectionServiceServer::new(Inspection {
        cache,
        is_served,
        stop,
        exports: Arc::new(Semaphore::new(MAX_EXPORTS)),
    })
}

#[tonic::async_trait]
impl<M, F> InspectionService for Inspection<M, F>
where
    M: Fn() -> Result<Arc<ReadThrough>> + Send + Sync + 'static,
    F: Fn(Shard) -> bool + Send + Sync + 'static,
{
    type LendStream = BoxStream<'static, Result<Encoded, Status>>;

    async fn lend(
        &self,
        request: Request<peer::LendRequest>,
    ) -> Result<Response<Self::LendStream>, Status> {
        let cache = (self.cache)().map_err(to_status)?;
        check_cluster(&request, cache.catalog().cluster)?;
        let shards = request
            .get_ref()
            .shards
            .iter()
            .map(|shard| shard_within(*shard, cache.catalog().sharding));
        let shards: Vec<_> = shards.collect::<Result<_>>().map_err(to_status)?;
        let full = |_| to_status(Error::overloaded("too many servers are warming up from it"));
        let permit = Arc::clone(&self.exports).try_acquire_owned().map_err(full)?;
        let mut sent_at = Instant::now();
        let chunks = chunks::export(cache, &shards).map(move |chunk| {
            let _held = &permit;
            let chunk = chunk.or_else(|| (sent_at.elapsed() > MAX_SILENCE).then(Default::default));
            chunk.inspect(|_| sent_at = Instant::now())
        });
        let chunks = stream::iter(chunks).filter_map(async |chunk| {
            // Copying a chunk never awaits, so yield between chunks to let readers run.
            tokio::task::yield_now().await;
            Some(Ok(Encoded::of(&chunk?)))
        });
        Ok(Response::new(self.stop.ends(chunks)))
    }

    async fn list_items(
        &self,
        request: Request<peer::ListItemsRequest>,
    ) -> Result<Response<Encoded>, Status> {
        let cache = (self.cache)().map_err(to_status)?;
        check_cluster(&request, cache.catalog().cluster)?;
        let shard = shard_within(request.get_ref().shard, cache.catalog().sharding);
        let items = cache.local().items(shard.map_err(to_status)?).into_iter().map(Into::into);
        Ok(Response::new(Encoded::of(&peer::ListItemsResponse { items: items.collect() })))
    }

    async fn inspect(
        &self,
        request: Request<peer::InspectRequest>,
    ) -> Result<Response<Encoded>, Status> {
        let cache = (self.cache)().map_err(to_status)?;
        let catalog = cache.catalog();
        check_cluster(&request, catalog.cluster)?;
        let items = request.into_inner().items.into_iter().map(Item::try_from);
        let items: Vec<_> = items.collect::<Result<_>>().map_err(to_status)?;
        let holdings = items.into_iter().map(|item| {
            let held = cache.local().holding(item, cache.now());
            let held = held.filter(|_| (self.is_served)(catalog.shard(item.id())));
            held.map(peer::Holding::from).unwrap_or_default()
        });
        let holdings = within_bytes(holdings, REPLY_BYTES, Message::encoded_len).collect();
        Ok(Response::new(Encoded::of(&peer::InspectResponse { holdings })))
    }
}
