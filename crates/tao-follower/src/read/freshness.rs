//! How stale each shard can be at worst, measured without comparing one clock with another.

use std::sync::atomic::{AtomicU64, Ordering};
use std::time::Duration;

use tao_model::{Shard, Sharding};
use tokio::time::Instant;

pub struct Freshness {
    origin: Instant,
    /// Microseconds after `origin`. Zero until the first confirmation.
    complete_until_us: Box<[AtomicU64]>,
}

impl Freshness {
    pub fn new(sharding: Sharding) -> Self {
        let complete_until_us = sharding.shards().map(|_| AtomicU64::new(0)).collect();
        Self { origin: Instant::now(), complete_until_us }
    }

    /// Records that the cache has applied every change committed more than `age` before `at`.
    pub fn confirm(&self, shard: Shard, at: Instant, age: Duration) {
        let until_us = at.duration_since(self.origin).saturating_sub(age).as_micros() as u64;
        self.complete_until_us[shard.index()].fetch_max(until_us, Ordering::Release);
    }

    pub fn staleness(&self, shard: Shard) -> Duration {
        match self.complete_until_us[shard.index()].load(Ordering::Acquire) {
            0 => Duration::MAX,
            until_us => self.origin.elapsed().saturating_sub(Duration::from_micros(until_us)),
        }
    }
}
