//! Bounds the time for which a slow caller can hold the memory of a request or reply.

use std::time::Duration;

use tokio::time::{Instant, timeout_at};

const BASE: Duration = Duration::from_secs(5);
const MIN_BYTES_PER_SECOND: f64 = 65_536.0;

/// Allows a transfer 5 s, and another second for each 64 KiB that it has moved.
pub struct SendTimer(Instant);

impl SendTimer {
    pub fn start() -> Self {
        Self(Instant::now())
    }

    /// `None` if the time runs out first.
    pub async fn bound<T>(&self, moved_bytes: usize, step: impl Future<Output = T>) -> Option<T> {
        let earned = Duration::from_secs_f64(moved_bytes as f64 / MIN_BYTES_PER_SECOND);
        timeout_at(self.0 + BASE + earned, step).await.ok()
    }
}
