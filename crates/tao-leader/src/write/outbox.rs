//! What a leader keeps in memory about the intents and decisions that one database stores.

use std::sync::atomic::{AtomicU32, AtomicU64};

use parking_lot::Mutex;
use tao_model::{Attempt, IntentBatch, Route, Sequence};

/// Intents or decisions beyond this many are not recorded. They are later found as left behind.
const MAX_DELIVERED: usize = 1 << 17;

#[derive(Default)]
pub struct Outbox {
    /// The intents that their far shard has applied, and whose rows can be deleted.
    delivered: Mutex<Vec<(Route, Sequence)>>,
    /// How many intents took effect only when they were delivered again.
    pub redelivered: AtomicU64,
    /// How many routes the last pass of redelivery could not finish.
    pub overdue_routes: AtomicU32,
    /// The attempts whose every part is applied, and whose decisions can be deleted.
    finished: Mutex<Vec<Attempt>>,
    /// How many attempts recovery has finished or undone.
    pub recovered_commits: AtomicU64,
    /// How many attempts the last pass of recovery could neither finish nor undo.
    pub overdue_commits: AtomicU32,
}

impl Outbox {
    pub fn mark_delivered(&self, batch: &IntentBatch) {
        let mut delivered = self.delivered.lock();
        if delivered.len() < MAX_DELIVERED {
            delivered.extend(batch.intents.iter().map(|intent| (batch.route, intent.sequence)));
        }
    }

    pub fn mark_finished(&self, attempt: Attempt, intents: Vec<(Route, Sequence)>) {
        let (mut finished, mut delivered) = (self.finished.lock(), self.delivered.lock());
        if finished.len().max(delivered.len()) < MAX_DELIVERED {
            finished.push(attempt);
            delivered.extend(intents);
        }
    }

    /// Returns the attempts in table order, like [`Self::take_delivered`].
    pub fn take_finished(&self) -> Vec<Attempt> {
        let mut finished = std::mem::take(&mut *self.finished.lock());
        finished.sort_unstable();
        finished
    }

    /// Returns the keys in table order, so that two leaders that delete them cannot deadlock.
    pub fn take_delivered(&self) -> Vec<(Route, Sequence)> {
        let mut delivered = std::mem::take(&mut *self.delivered.lock());
        delivered.sort_unstable();
        delivered
    }
}
