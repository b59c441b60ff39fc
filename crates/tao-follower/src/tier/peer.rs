//! What a follower keeps about each server that it calls.

use std::collections::BTreeMap;
use std::sync::atomic::AtomicU32;

use parking_lot::Mutex;
use tao_model::Shard;
use tokio::time::Instant;

pub type Peer = tao_rpc::Peer<PeerState>;

#[derive(Default)]
pub struct PeerState {
    /// For a leader: how many shards it has agreed to stream.
    pub streamed_shards: AtomicU32,
    /// For a neighbour: the hot shards that it lets this follower clone, and until when.
    pub grants: Mutex<BTreeMap<Shard, Instant>>,
    /// For a neighbour: the reads served from clones of its shards and not yet reported to it.
    pub unreported_reads: Mutex<BTreeMap<Shard, u32>>,
}
