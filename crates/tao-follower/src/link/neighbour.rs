//! Keeps a follower in touch with another: one of its tier, or one that stands in for those.

use std::convert::Infallible;
use std::sync::Arc;
use std::sync::atomic::Ordering::SeqCst;

use tao_link::lost;
use tao_model::Result;
use tao_proto::peer::follower_service_client::FollowerServiceClient;
use tao_proto::{PEER_MESSAGE_BYTES, peer, shard_within};
use tokio::time::Instant;

use super::Link;
use crate::graph::Graph;
use crate::tier::CLONE_LEASE;

pub async fn visit(graph: Arc<Graph>, link: Arc<Link>) {
    link.calls.keep_up(&link.address, || session(&graph, &link)).await;
}

async fn session(graph: &Graph, link: &Link) -> Result<Infallible> {
    let patience = graph.membership.peer_timeout;
    let join = async {
        let channel = graph.membership.network.connect(&link.address).await?;
        let client = FollowerServiceClient::new(channel);
        let request = link.request(graph.mirror.catalog().cluster, link.open_exchange())?;
        client.max_decoding_message_size(PEER_MESSAGE_BYTES).exchange(request).await.map_err(lost)
    };
    let replies = link.calls.unless_silent(patience, join).await?.into_inner();
    link.run_exchange(
        replies,
        || patience,
        || next_ping(graph, link),
        |pong, asked_at| renew(graph, link, pong, asked_at),
    )
    .await
}

fn next_ping(graph: &Graph, link: &Link) -> peer::Ping {
    let reads = std::mem::take(&mut *link.state.unreported_reads.lock()).into_iter();
    let reads = reads.map(|(shard, reads)| peer::ShardReads { shard: shard.0.into(), reads });
    let arriving = graph.membership.address.as_ref().filter(|_| graph.is_arriving.load(SeqCst));
    peer::Ping {
        reads: reads.collect(),
        arriving: arriving.map(ToString::to_string).unwrap_or_default(),
    }
}

/// A lease counts from when it was asked for, so it always ends here before it does at the owner.
fn renew(graph: &Graph, link: &Link, pong: &peer::Pong, asked_at: Instant) -> Result<()> {
    let mut leases = link.state.leases.lock();
    for &shard in &pong.hot_shards {
        let shard = shard_within(shard, graph.mirror.catalog().sharding)?;
        match leases.insert(shard, asked_at + CLONE_LEASE) {
            None => tracing::debug!("cloning a hot shard of {}: {}", link.address, shard.0),
            // While a lease had lapsed, writes may have passed the clone by.
            Some(until) if until < Instant::now() => graph.serving.expel(shard),
            Some(_) => {}
        }
    }
    Ok(())
}
