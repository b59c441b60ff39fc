//! A task while it waits in a database's queue, and the reply that its caller gets.

use std::sync::Arc;

use tao_model::{Error, IntentBatch, Result, Shard, Sharding, Update};
use tao_rpc::Deadline;
use tao_store::Lock;
use tokio::sync::{OwnedSemaphorePermit, oneshot};
use tracing::Span;

use super::outcome::Outcome;
use super::queue::Queued;
use super::task::Task;
use crate::pending_reply::PendingReply;

pub struct Job {
    pub task: Task,
    pub sharding: Sharding,
    pub deadline: Deadline,
    pub reply_to: oneshot::Sender<Result<Committed>>,
    pub span: Span,
    /// When to stop waiting for a shard that is moving. It is set when the wait begins.
    pub move_deadline: Option<Deadline>,
    /// When to stop waiting for another session's lock. It is set when the wait begins.
    pub lock_deadline: Option<Deadline>,
    pub _shard_permit: OwnedSemaphorePermit,
}

/// What a transaction did for one task.
pub struct Committed {
    pub outcome: Outcome,
    pub updates: Vec<Update>,
    /// The intents that the task left for other shards.
    pub sent: Vec<SentIntents>,
}

/// Intents that are on their way to the far shard, unless its queue has refused them.
pub struct SentIntents {
    pub batch: Arc<IntentBatch>,
    pub reply: Result<PendingReply<Committed>>,
}

impl Job {
    pub fn fail(self, error: &Error) {
        _ = self.reply_to.send(Err(error.clone()));
    }
}

impl Queued for Job {
    fn shards(&self) -> &[Shard] {
        &self.task.shards
    }

    fn bytes(&self) -> usize {
        self.task.bytes
    }

    fn is_background(&self) -> bool {
        self.task.is_step()
    }

    fn locks(&self) -> impl Iterator<Item = Lock> {
        let shards = self.task.shards.iter().copied().map(Lock::Shard);
        let has_rows = |id: &_| self.task.shards.contains(&self.sharding.shard(*id));
        shards.chain(self.task.ids().into_iter().filter(has_rows).map(Lock::Id))
    }
}
