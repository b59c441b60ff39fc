//! Caps the reads, or the writes, that wait on one shard, so that one shard cannot fill its
//! database's queue.

use std::sync::Arc;

use tao_model::{Error, Result, Shard, Sharding};
use tokio::sync::{OwnedSemaphorePermit, Semaphore};

/// Twice the number of calls that one pipeline may have waiting.
const MAX_PER_SHARD: usize = 4096;

pub struct ShardLimiter {
    kind: &'static str,
    shards: Box<[Arc<Semaphore>]>,
}

impl ShardLimiter {
    pub fn new(kind: &'static str, sharding: Sharding) -> Self {
        let shards = sharding.shards().map(|_| Arc::new(Semaphore::new(MAX_PER_SHARD)));
        Self { kind, shards: shards.collect() }
    }

    pub fn try_acquire(&self, shard: Shard) -> Result<OwnedSemaphorePermit> {
        Arc::clone(&self.shards[shard.index()]).try_acquire_owned().map_err(|_| {
            Error::overloaded(&format!("too many {} are waiting on shard {}", self.kind, shard.0))
        })
    }
}
