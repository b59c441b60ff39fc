//! Tells whether a database is in use, so that an idle one is polled less often.

use std::time::Duration;

use parking_lot::Mutex;
use tokio::sync::Notify;
use tokio::time::Instant;

const IDLE_AFTER: Duration = Duration::from_secs(2);

pub struct Activity {
    last: Mutex<Instant>,
    resumed: Notify,
}

impl Default for Activity {
    fn default() -> Self {
        Self { last: Mutex::new(Instant::now()), resumed: Notify::new() }
    }
}

impl Activity {
    /// Records that a shard has changed, or that a caller has asked for its changes.
    pub fn note(&self) {
        let now = Instant::now();
        if now - std::mem::replace(&mut *self.last.lock(), now) > IDLE_AFTER {
            self.resumed.notify_one();
        }
    }

    /// Sleeps for `busy`. While the database stays idle, the sleep is extended up to `idle`.
    pub async fn pause(&self, busy: Duration, idle: Duration) {
        tokio::time::sleep(busy).await;
        if self.last.lock().elapsed() > IDLE_AFTER {
            _ = tokio::time::timeout(idle.saturating_sub(busy), self.resumed.notified()).await;
        }
    }
}
