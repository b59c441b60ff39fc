//! Fills a mirror from the caches of other servers.

use std::sync::atomic::{AtomicU64, AtomicUsize, Ordering::Relaxed};
use std::time::Duration;

use futures_util::future::join_all;
use futures_util::{StreamExt, TryStreamExt, stream};
use prost::Message;
use tao_link::{Deadline, Network, lost};
use tao_model::{Address, Result, Shard};
use tao_proto::peer::inspection_service_client::InspectionServiceClient;
use tao_proto::{CLUSTER_HEADER, PEER_MESSAGE_BYTES, peer};
use tokio::time::{Instant, sleep_until};
use tonic::Request;

use super::pieces::{absorb, is_full};
use crate::{Mirror, Source};

/// A peer that is silent for this long is left out. One that is down is not waited for at all.
const PATIENCE: Duration = Duration::from_secs(3);
/// Each may wait for the log.
pub const PIECES_AT_ONCE: usize = 8;

struct Loan<'a, S> {
    mirror: &'a Mirror<S>,
    started: Instant,
    bytes_per_second: u64,
    bytes: AtomicU64,
    entries: AtomicUsize,
}

/// Asks all peers at once, so that the hottest entries of each come first.
pub async fn borrow<S: Source>(
    mirror: &Mirror<S>,
    network: &Network,
    peers: &[Address],
    shards: &[Shard],
    bytes_per_second: u64,
) {
    let loan = Loan {
        mirror,
        started: Instant::now(),
        bytes_per_second,
        bytes: 0.into(),
        entries: 0.into(),
    };
    let results = join_all(peers.iter().map(|peer| loan.take(network, peer, shards))).await;
    for (peer, error) in
        peers.iter().zip(results).filter_map(|(peer, result)| Some((peer, result.err()?)))
    {
        tracing::info!("cannot warm up from {peer}: {error}");
    }
    if let entries @ 1.. = loan.entries.into_inner() {
        tracing::info!("warmed up from peers: {entries} entries in {:.1?}", loan.started.elapsed());
    }
}

impl<S: Source> Loan<'_, S> {
    async fn take(&self, network: &Network, peer: &Address, shards: &[Shard]) -> Result<()> {
        let mut request = Request::new(peer::LendRequest {
            shards: shards.iter().map(|shard| shard.0.into()).collect(),
        });
        let cluster = self.mirror.catalog().cluster.to_string();
        request.metadata_mut().insert(CLUSTER_HEADER, cluster.parse().map_err(lost)?);
        let open = async {
            let service = InspectionServiceClient::new(network.connect(peer).await?);
            service.max_decoding_message_size(PEER_MESSAGE_BYTES).lend(request).await.map_err(lost)
        };
        let opened = Deadline::after(PATIENCE).bound(open).await?.into_inner();
        let pieces = stream::try_unfold((opened, 0_u32), |(mut opened, count)| async move {
            // Adding up the memory locks every stripe, so it is not done for each piece.
            if count % 16 == 15 && is_full(self.mirror) {
                return Ok(None);
            }
            let next = Deadline::after(PATIENCE)
                .bound(async { opened.message().await.map_err(lost) })
                .await?;
            let Some(piece) = next else { return Ok(None) };
            self.pace(piece.encoded_len() as u64).await;
            Ok(Some((piece, (opened, count.wrapping_add(1)))))
        });
        let store = |piece| async move {
            self.entries.fetch_add(absorb(self.mirror, piece, 0).await?, Relaxed);
            Ok(())
        };
        pieces.boxed().try_for_each_concurrent(PIECES_AT_ONCE, store).await
    }

    async fn pace(&self, bytes: u64) {
        let before = self.bytes.fetch_add(bytes, Relaxed);
        let due =
            self.started + Duration::from_secs_f64(before as f64 / self.bytes_per_second as f64);
        // A timer takes a millisecond at least, which is many small pieces' worth.
        if due > Instant::now() + Duration::from_millis(5) {
            sleep_until(due).await;
        }
    }
}
