//! A follower's link to one other server: a [leader](leader) or a [neighbour](neighbour).

pub mod leader;
pub mod neighbour;

use std::collections::BTreeMap;
use std::sync::atomic::AtomicU32;

use parking_lot::Mutex;
use tao_model::Shard;
pub use tao_node::unexpected;
use tokio::time::Instant;

pub type Link = tao_node::Link<State>;

#[derive(Default)]
pub struct State {
    /// How many shards a leader has agreed to stream.
    pub streamed_shards: AtomicU32,
    /// The hot shards that a neighbour lets this follower clone, and until when.
    pub leases: Mutex<BTreeMap<Shard, Instant>>,
    /// Reads served from those clones, of which the neighbour has not heard yet.
    pub unreported_reads: Mutex<BTreeMap<Shard, u32>>,
}
