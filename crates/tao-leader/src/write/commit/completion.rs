//! Brings an attempt to its end in every database, whether it committed or not. Any leader may do
//! this for any attempt, any number of times.

use futures_util::future::try_join_all;
use tao_model::{
    AssocKey, Attempt, Cause, Decision, Error, Result, Route, RowWrite, Schema, Shard, Update,
};
use tao_rpc::Deadline;
use uuid::Uuid;

use super::executor::Executor;
use super::phase::Phase;
use crate::write::outcome::{Outcome, Versions};

#[derive(Default)]
pub struct Completed {
    pub updates: Vec<Update>,
    pub versions: Versions,
    /// Whether a database has lost the attempt's locks, in a forced promotion or a restore.
    pub is_partly_lost: bool,
    /// The home sides of the lost part's pairs. The deciding database may have written the far sides.
    pub lost_pairs: Vec<AssocKey>,
}

impl Executor {
    /// The term of the deciding database. Take it before asking that database for a decision.
    pub fn term_of(&self, attempt: Attempt) -> u64 {
        self.databases.of(attempt.home).status.lock().newest_term().number
    }

    pub async fn resolve(&self, attempt: Attempt) -> Result<Option<Decision>> {
        let phase = |_: &[Shard]| Phase::Resolve(attempt);
        let mut done = self.run_parts(vec![attempt.home], Deadline::NONE, phase).await?;
        match done.pop().map(|(_, executed)| executed.outcome) {
            Some(Outcome::Resolved(decision)) => Ok(decision),
            _ => Err(Error::wrong_reply()),
        }
    }

    pub async fn release(&self, attempt: Attempt, shards: Vec<Shard>) -> Result<()> {
        let phase = |shards: &[Shard]| Phase::Release(attempt, shards.into());
        self.run_parts(shards, Deadline::NONE, phase).await.map(drop)
    }

    /// Waits for the writes that this leader has queued for a shard, by queueing a task that changes nothing.
    pub async fn wait_for_queued(&self, shard: Shard) -> Result<()> {
        let nothing = Phase::Release(Attempt { home: shard, id: Uuid::nil() }, vec![shard]);
        if let Outcome::Blocked(_) = self.run_here(nothing, Deadline::NONE)?.await?.outcome {
            return Err(Error::from(&tao_store::StoreError::Moving(vec![shard])));
        }
        Ok(())
    }

    pub async fn flush(&self, routes: &[Route]) -> Result<Vec<Update>> {
        let run = |route: Route, is_forced| {
            self.run_parts(vec![route.from], Deadline::NONE, move |_| Phase::Flush {
                route,
                is_forced,
            })
        };
        // A far database that has lost writes may have forgotten intents which the home has deleted
        // since. Only a new intent brings its count up to date.
        let flush = async |&route: &Route| match run(route, false).await? {
            done if done.iter().all(|(_, it)| matches!(it.outcome, Outcome::Done)) => Ok(done),
            _ => run(route, true).await,
        };
        let done = try_join_all(Vec::from_iter(routes.iter().map(&flush))).await?;
        Ok(done.into_iter().flatten().flat_map(|(_, executed)| executed.updates).collect())
    }

    /// Applies every part of a decision, and then lets the deciding database delete the decision.
    pub async fn complete(
        &self,
        attempt: Attempt,
        decision: &Decision,
        term: u64,
    ) -> Result<Completed> {
        let apply = |shards: &[Shard]| Phase::Apply { attempt, part: decision.part(shards), term };
        let (mut completed, mut stalled, mut holding) =
            (Completed::default(), Vec::new(), Vec::new());
        for (shards, executed) in
            self.run_parts(decision.shards.clone(), Deadline::NONE, apply).await?
        {
            let Outcome::Applied(applied) = executed.outcome else {
                return Err(Error::wrong_reply());
            };
            completed.updates.extend(executed.updates);
            completed.versions.0.extend(applied.versions.0);
            stalled.extend(applied.stalled);
            if applied.is_lost {
                completed.is_partly_lost = true;
                tracing::warn!("a database has lost its part of a commit; run `tao audit`");
                completed.lost_pairs.extend(home_sides(
                    &decision.part(&shards),
                    &self.databases.placement().catalog.schema,
                ));
            }
            if applied.holds_lists {
                holding.extend(shards);
            }
        }
        completed.updates.extend(self.flush(&stalled).await?);
        self.release(attempt, holding).await?;
        let intents = decision
            .intents
            .iter()
            .flat_map(|it| it.intents.iter().map(|intent| (it.route, intent.sequence)));
        // If this message is lost, recovery finds the decision and completes it once more.
        if let Ok(forgetting) = self.run(Phase::Forget(attempt, intents.collect()), Deadline::NONE)
        {
            tokio::spawn(forgetting);
        }
        Ok(completed)
    }
}

fn home_sides(part: &Decision, schema: &Schema) -> Vec<AssocKey> {
    let keys = part
        .writes
        .iter()
        .filter_map(|(_, it)| if let RowWrite::Side(side) = it { Some(side.key) } else { None });
    keys.filter(|key| schema.sides(*key).count() > 1 && schema.home_side(*key) == *key).collect()
}

pub fn partly_applied(error: Error) -> Error {
    Cause::PartlyApplied.because(format!(
        "the write is committed, but a database has not applied its part yet; \
         retry with the same request_id: {error}"
    ))
}
