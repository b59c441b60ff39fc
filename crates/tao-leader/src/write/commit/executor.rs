//! Runs a phase at the primary of its database, here or in another region.

use std::collections::BTreeMap;
use std::sync::Arc;

use futures_util::FutureExt;
use futures_util::future::{BoxFuture, join_all, ready};
use tao_model::{Cause, Error, Result, Shard, Update, decode, encode};
use tao_proto::peer::{relay, reply};
use tao_proto::updates_within;
use tao_rpc::Deadline;

use super::phase::Phase;
use crate::changelog::Changelog;
use crate::read::source::{MOVING_PAUSE, MOVING_TIMEOUT};
use crate::topology::database::no_primary;
use crate::topology::databases::{Databases, Primary};
use crate::write::dispatcher::Dispatcher;
use crate::write::job::Committed;
use crate::write::outcome::{Obstacle, Outcome, extend_token};
use crate::write::task::Task;

#[derive(Clone)]
pub struct Executor {
    pub databases: Arc<Databases>,
    pub changelog: Arc<Changelog>,
    pub dispatcher: Dispatcher,
}

/// The outcome of a task, once the intents that it sent have been delivered.
pub struct Executed {
    pub outcome: Outcome,
    pub updates: Vec<Update>,
}

/// A task that is already on its way, whether or not this future is polled.
pub type Executing = BoxFuture<'static, Result<Executed>>;

impl Executed {
    fn bare(outcome: Outcome) -> Executing {
        ready(Ok(Self { outcome, updates: Vec::new() })).boxed()
    }
}

impl Executor {
    pub fn run(&self, phase: Phase, deadline: Deadline) -> Result<Executing> {
        let (home, shards) = phase.shards(&self.databases.placement().catalog);
        let Primary::Remote(remote) = self.databases.nearest_primary(home)? else {
            return self.run_here(phase, deadline);
        };
        let changelog = Arc::clone(&self.changelog);
        let known = shards.into_iter().map(|shard| changelog.cache.mark(shard)).collect();
        let sent = remote.relay(relay::Kind::Phase(encode(&phase).into()), known, deadline);
        Ok(Box::pin(async move {
            let reply::Kind::PhaseDone(done) = sent.await? else {
                return Err(Error::wrong_reply());
            };
            let updates = updates_within(done.updates, changelog.cache.catalog().sharding)?;
            changelog.publish(updates.clone());
            let outcome = decode(&done.result).map_err(|_| Error::wrong_reply())?;
            Ok(Executed { outcome, updates })
        }))
    }

    /// As [`Self::run`], but refuses a phase whose primary is in another region.
    pub fn run_here(&self, phase: Phase, deadline: Deadline) -> Result<Executing> {
        let placement = self.databases.placement();
        if let Phase::Forget(attempt, intents) = phase {
            placement.of(attempt.home).outbox.mark_finished(attempt, intents);
            return Ok(Executed::bare(Outcome::Done));
        }
        // The decision of a primary that has been replaced may be among the writes that were lost.
        if let Phase::Apply { attempt, term, .. } = &phase
            && *term < placement.of(attempt.home).status.lock().newest_term().number
        {
            return Err(no_primary());
        }
        let Some(task) = Task::phase(phase, &placement.catalog) else {
            return Ok(Executed::bare(Outcome::Blocked(Obstacle::Moved)));
        };
        let executing = self.submit(task, deadline)?;
        // The cause of an error would not reach a coordinator in another region.
        Ok(Box::pin(async move {
            match executing.await {
                Err(error) if error.is_caused_by(Cause::ShardMoving) => {
                    Executed::bare(Outcome::Blocked(Obstacle::Moved)).await
                }
                executed => executed,
            }
        }))
    }

    /// Queues a task at once. Its primary must be here.
    pub(in crate::write) fn submit(
        &self,
        task: Task,
        deadline: Deadline,
    ) -> Result<impl Future<Output = Result<Executed>> + use<>> {
        let reply = self.dispatcher.writer.submit(task, deadline)?;
        let dispatcher = self.dispatcher.clone();
        Ok(async move {
            let delivering = match reply.wait().await? {
                Committed { outcome, updates, sent } if sent.is_empty() => {
                    return Ok(Executed { outcome, updates });
                }
                // Boxed, so that a write without intents does not carry this large future.
                committed => Box::pin(deliver(&dispatcher, committed)),
            };
            delivering.await
        })
    }

    /// Runs a phase in each database that has some of `shards`, all at once, and follows the shards
    /// that move meanwhile. A failure in one database does not stop the others.
    pub async fn run_parts(
        &self,
        mut shards: Vec<Shard>,
        deadline: Deadline,
        phase_for: impl Fn(&[Shard]) -> Phase,
    ) -> Result<Vec<(Vec<Shard>, Executed)>> {
        let (mut done, mut failure, move_deadline) =
            (Vec::new(), None, Deadline::after(MOVING_TIMEOUT));
        loop {
            let parts = self.by_database(std::mem::take(&mut shards));
            let runs =
                parts.iter().map(|part| async { self.run(phase_for(part), deadline)?.await });
            let results = join_all(runs).await;
            for (part, result) in parts.into_iter().zip(results) {
                match result {
                    Ok(Executed { outcome: Outcome::Blocked(Obstacle::Moved), .. }) => {
                        shards.extend(part)
                    }
                    Ok(executed) => done.push((part, executed)),
                    Err(error) => failure = Some(error),
                }
            }
            if shards.is_empty() {
                return failure.map_or(Ok(done), Err);
            }
            if move_deadline.has_passed() {
                return Err(Error::from(&tao_store::StoreError::Moving(shards)));
            }
            tokio::time::sleep(MOVING_PAUSE).await;
        }
    }

    fn by_database(&self, shards: Vec<Shard>) -> Vec<Vec<Shard>> {
        let (placement, mut parts) = (self.databases.placement(), BTreeMap::<_, Vec<_>>::new());
        for shard in shards {
            parts.entry(placement.catalog.layout.database_of(shard)).or_default().push(shard);
        }
        parts.into_values().collect()
    }
}

/// Waits until a task's intents have been applied, and adds their changes to the task's.
async fn deliver(dispatcher: &Dispatcher, committed: Committed) -> Result<Executed> {
    let Committed { mut outcome, mut updates, sent } = committed;
    for sent in sent {
        let (route, until) = (sent.batch.route, sent.batch.until);
        let delivered = dispatcher.complete(sent).await.map_err(|error| {
            Cause::PartlyApplied.because(format!(
                "the inverse is not written yet, but will be; retry with the same request_id: {error}"
            ))
        })?;
        if let Outcome::Reply(reply) = &mut outcome {
            extend_token(reply, &delivered.updates);
        } else if matches!(outcome, Outcome::Done) && delivered.received < until {
            outcome = Outcome::Blocked(Obstacle::IntentsUnderWay(vec![route]));
        }
        updates.extend(delivered.updates);
    }
    Ok(Executed { outcome, updates })
}
