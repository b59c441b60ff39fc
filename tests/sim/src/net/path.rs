//! The way from one host to another, in that direction only.

use std::time::Duration;

use tokio::sync::watch;
use tokio::time::{Instant, sleep_until};

pub struct Path {
    pub from: String,
    pub to: String,
    latency: Duration,
    trouble: watch::Sender<Trouble>,
}

/// Faults may overlap, so each adds its part and takes it away again.
#[derive(Default)]
pub struct Trouble {
    pub blocks: u32,
    pub jitter_ms: u64,
}

impl Path {
    pub fn new(from: &str, to: &str, latency: Duration) -> Self {
        Self { from: from.into(), to: to.into(), latency, trouble: Default::default() }
    }

    pub fn disturb(&self, change: impl FnOnce(&mut Trouble)) {
        self.trouble.send_modify(change);
    }

    /// When something that is sent now is due.
    pub fn due(&self) -> Instant {
        let jitter_ms = rand::random_range(0..=1 + self.trouble.borrow().jitter_ms);
        Instant::now() + self.latency + Duration::from_millis(jitter_ms)
    }

    /// A blocked path loses nothing, since TCP would send it again.
    pub async fn arrive(&self, due: Instant) {
        if due > Instant::now() {
            sleep_until(due).await;
        }
        if self.trouble.borrow().blocks > 0 {
            _ = self.trouble.subscribe().wait_for(|trouble| trouble.blocks == 0).await;
        }
    }

    pub async fn cross(&self) {
        self.arrive(self.due()).await;
    }
}
