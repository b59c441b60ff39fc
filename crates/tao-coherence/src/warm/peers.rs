//! Fills a cache from the caches of other servers.

use std::sync::atomic::{AtomicU64, AtomicUsize, Ordering::Relaxed};
use std::time::Duration;

use futures_util::future::join_all;
use futures_util::{StreamExt, TryStreamExt, stream};
use prost::Message;
use tao_model::{Address, Event, Result, Shard};
use tao_proto::peer::inspection_service_client::InspectionServiceClient;
use tao_proto::{CLUSTER_HEADER, PEER_MESSAGE_BYTES, peer};
use tao_rpc::{Deadline, Network, connection_error};
use tokio::time::{Instant, sleep_until};
use tonic::Request;

use super::chunks::{import, is_full};
use crate::ReadThrough;

/// A peer that is silent for this long is skipped. A peer that is down is skipped at once.
const TIMEOUT: Duration = Duration::from_secs(3);
/// Several chunks are imported at once, because each import may have to wait for the log.
pub const CHUNKS_AT_ONCE: usize = 8;

struct Download<'a> {
    cache: &'a ReadThrough,
    started: Instant,
    bytes_per_second: u64,
    bytes: AtomicU64,
    entries: AtomicUsize,
}

/// Downloads from all peers at once, so that every peer's hottest entries arrive first.
pub async fn download(
    cache: &ReadThrough,
    network: &Network,
    peers: &[Address],
    shards: &[Shard],
    bytes_per_second: u64,
) {
    let download = Download {
        cache,
        started: Instant::now(),
        bytes_per_second,
        bytes: 0.into(),
        entries: 0.into(),
    };
    let results = join_all(peers.iter().map(|peer| download.take(network, peer, shards))).await;
    for (peer, error) in
        peers.iter().zip(results).filter_map(|(peer, result)| Some((peer, result.err()?)))
    {
        tracing::info!("cannot warm up from {peer}: {error}");
    }
    if let entries @ 1.. = download.entries.into_inner() {
        tracing::info!(name: Event::WarmedFromPeers.into_str(), "warmed up from peers: {entries} entries in {:.1?}", download.started.elapsed());
    }
}

impl Download<'_> {
    async fn take(&self, network: &Network, peer: &Address, shards: &[Shard]) -> Result<()> {
        let mut request = Request::new(peer::LendRequest {
            shards: shards.iter().map(|shard| shard.0.into()).collect(),
        });
        let cluster = self.cache.catalog().cluster.to_string();
        request.metadata_mut().insert(CLUSTER_HEADER, cluster.parse().map_err(connection_error)?);
        let open = async {
            let service = InspectionServiceClient::new(network.connect(peer).await?);
            service
                .max_decoding_message_size(PEER_MESSAGE_BYTES)
                .lend(request)
                .await
                .map_err(connection_error)
        };
        let opened = Deadline::after(TIMEOUT).bound(open).await?.into_inner();
        let chunks = stream::try_unfold((opened, 0_u32), |(mut opened, count)| async move {
            // Adding up the memory locks every stripe, so it is not done for each chunk.
            if count % 16 == 15 && is_full(self.cache) {
                return Ok(None);
            }
            let next = Deadline::after(TIMEOUT)
                .bound(async { opened.message().await.map_err(connection_error) })
                .await?;
            let Some(chunk) = next else { return Ok(None) };
            self.pace(chunk.encoded_len() as u64).await;
            Ok(Some((chunk, (opened, count.wrapping_add(1)))))
        });
        let store = |chunk| async move {
            self.entries.fetch_add(import(self.cache, chunk, 0).await?, Relaxed);
            Ok(())
        };
        chunks.boxed().try_for_each_concurrent(CHUNKS_AT_ONCE, store).await
    }

    async fn pace(&self, bytes: u64) {
        let before = self.bytes.fetch_add(bytes, Relaxed);
        let due =
            self.started + Duration::from_secs_f64(before as f64 / self.bytes_per_second as f64);
        // Skip short sleeps: a timer takes at least 1 ms, enough time for many small chunks.
        if due > Instant::now() + Duration::from_millis(5) {
            sleep_until(due).await;
        }
    }
}
