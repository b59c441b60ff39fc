//! The outbox dispatcher: delivers each intent to its far shard, which has the pair's other side.
//!
//! A far shard remembers the last intent that it applied from each route, which closes this race:
//!
//! 1. An add commits at its home as intent 5, and its leader stalls.
//! 2. A delete of the same pair commits as intent 6, which names 5 as the intent before it.
//! 3. The far shard lacks 5, so it refuses 6. The dispatcher reads both at the home and sends them.
//! 4. The stalled 5 arrives and is ignored. Applying it now would leave a one-sided pair for ever.

use std::sync::Arc;

use tao_model::{Cause, Error, Event, IntentBatch, Result, Route, Sequence, Update};
use tao_rpc::Deadline;
use tao_store::INTENT_PAGE;

use super::group::FollowUp;

use super::job::{Committed, SentIntents};
use super::outcome::Outcome;
use super::task::Task;
use super::writer::Writer;
use crate::topology::databases::Databases;

/// Enough batches for every intent that can be pending on one shard.
const MAX_BATCHES: usize = 256;

#[derive(Clone)]
pub struct Dispatcher {
    pub(super) databases: Arc<Databases>,
    pub(super) writer: Arc<Writer>,
}

#[derive(Default)]
pub struct Delivered {
    pub updates: Vec<Update>,
    /// How many intents took effect.
    pub applied: usize,
    /// The last intent that the far shard has applied on the first batch's route.
    pub received: Sequence,
}

impl Dispatcher {
    /// Queues a batch from another region at once. The future returns the route's last applied
    /// intent, after any further intents that the batch causes have been delivered too.
    pub fn receive(
        &self,
        batch: IntentBatch,
    ) -> Result<impl Future<Output = Result<(Sequence, Delivered)>> + use<>> {
        let reply = self.writer.submit(Task::intents(Arc::new(batch)), Deadline::NONE)?;
        let dispatcher = self.clone();
        Ok(async move {
            let Committed { outcome, mut updates, sent } = reply.wait().await?;
            let Outcome::Delivered { received, applied } = outcome else {
                return Err(Error::wrong_reply());
            };
            for sent in sent {
                updates.extend(dispatcher.complete(sent).await?.updates);
            }
            Ok((received, Delivered { updates, applied, received }))
        })
    }

    /// Delivers every intent that is still stored for a route.
    pub async fn flush(&self, route: Route) -> Result<Delivered> {
        self.databases.primary_of_shard(route.to)?;
        self.complete(self.send_stored(route, Sequence(0), Sequence(u64::MAX)).await?).await
    }

    /// Waits until the intents are applied. Also delivers any earlier intents that the far shard
    /// lacks, and any further intents that they cause.
    pub(super) async fn complete(&self, first: SentIntents) -> Result<Delivered> {
        let route = first.batch.route;
        let (mut open, mut delivered) = (vec![first], Delivered::default());
        for _ in 0..MAX_BATCHES {
            let Some(SentIntents { batch, reply }) = open.pop() else { return Ok(delivered) };
            let committed = reply?.wait().await?;
            let Outcome::Delivered { received, applied } = committed.outcome else { break };
            let last = batch.intents.last().map(|it| it.sequence).filter(|at| *at <= received);
            if last.is_some() {
                self.databases.of(batch.route.from).outbox.mark_delivered(&batch);
            }
            // Keep only the position for several intents: other writes' changes could be large.
            let brief = |update: Update| match batch.intents.len() {
                0 | 1 => update,
                _ => Update::complete(update.head_mark(), Vec::new()),
            };
            delivered.updates.extend(committed.updates.into_iter().map(brief));
            delivered.applied += applied;
            if batch.route == route {
                delivered.received = received;
            }
            open.extend(committed.sent);
            if received < batch.until {
                tracing::debug!(name: Event::EarlierIntentsMissing.into_str(), "a far shard lacks earlier intents");
                open.push(
                    self.send_stored(batch.route, last.unwrap_or(received), batch.until).await?,
                );
            }
        }
        Err(Cause::PartlyApplied.because("too many inverses are waiting before it"))
    }

    /// Sends the next page of stored intents after `after`. An intent is deleted only after it has
    /// been applied, so no earlier intent can be missing at the far shard.
    async fn send_stored(
        &self,
        route: Route,
        after: Sequence,
        until: Sequence,
    ) -> Result<SentIntents> {
        let home = self.databases.of(route.from);
        let intents = home.run(home.store.intents(route, after)).await?;
        let until = if intents.len() < INTENT_PAGE { Sequence(0) } else { until };
        Ok(self.writer.send_intents(IntentBatch { route, after: Sequence(0), intents, until }))
    }
}
