//! What a leader keeps in memory about the intents that one database stores.

use std::sync::atomic::{AtomicU32, AtomicU64};

use parking_lot::Mutex;
use tao_model::{Route, Sequence};

use super::intent_batch::IntentBatch;

/// Delivered intents beyond this many are not recorded. Redelivery later finds them as stalled.
const MAX_DELIVERED: usize = 1 << 17;

#[derive(Default)]
pub struct Outbox {
    /// The intents that their far shard has applied, and whose rows can be deleted.
    delivered: Mutex<Vec<(Route, Sequence)>>,
    /// How many intents took effect only when they were delivered again.
    pub redelivered: AtomicU64,
    /// How many routes the last pass of redelivery could not finish.
    pub overdue_routes: AtomicU32,
}

impl Outbox {
    pub fn mark_delivered(&self, batch: &IntentBatch) {
        let mut delivered = self.delivered.lock();
        if delivered.len() < MAX_DELIVERED {
            delivered.extend(batch.intents.iter().map(|intent| (batch.route, intent.sequence)));
        }
    }

    /// Returns the keys in table order, so that two leaders that delete them cannot deadlock.
    pub fn take_delivered(&self) -> Vec<(Route, Sequence)> {
        let mut delivered = std::mem::take(&mut *self.delivered.lock());
        delivered.sort_unstable();
        delivered
    }
}
