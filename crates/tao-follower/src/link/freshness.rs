//! How stale the follower can be at worst, measured on its own monotonic clock alone.

use std::sync::atomic::{AtomicU64, Ordering};
use std::time::Duration;

use tokio::time::Instant;

pub struct Freshness {
    origin: Instant,
    /// Microseconds after `origin`, plus one. Zero until the first confirmation.
    complete_until_us: AtomicU64,
}

impl Freshness {
    pub fn new() -> Self {
        Self { origin: Instant::now(), complete_until_us: AtomicU64::new(0) }
    }

    /// The cache has applied every change that was committed before `until`.
    pub fn confirm(&self, until: Instant) {
        let until_us = until.duration_since(self.origin).as_micros() as u64;
        self.complete_until_us.fetch_max(until_us + 1, Ordering::Release);
    }

    pub fn staleness(&self) -> Duration {
        match self.complete_until_us.load(Ordering::Acquire).checked_sub(1) {
            Some(until_us) => self.origin.elapsed().saturating_sub(Duration::from_micros(until_us)),
            None => Duration::MAX,
        }
    }
}
