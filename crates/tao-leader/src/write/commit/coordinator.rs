//! Takes one write through its phases, and past the obstacles that it meets.
//!
//! Locks cannot deadlock, because an older write aborts a younger one that stays in its way:
//!
//! 1. X locks an item in database B and decides in A, while Y locks in A and decides in B.
//! 2. Each meets the other's lock. X is older, so it has B record that Y is aborted.
//! 3. X releases Y's locks and commits. Y tries again at its first age, so it cannot starve.

use std::collections::BTreeSet;
use std::sync::Arc;
use std::time::Duration;

use futures_util::FutureExt;
use futures_util::future::join_all;
use tao_model::{
    AssocKey, Attempt, Catalog, Cause, Decision, Error, Event, Mutation, Owner, Reason, Result,
    Shard, Update, Write,
};
use tao_proto::v1::outcome::Reply;
use tao_rpc::{Deadline, trace};
use tracing::Instrument;

use super::completion::partly_applied;
use super::executor::Executor;
use super::phase::{Phase, Proposal};
use crate::write::acknowledged::{Acknowledged, Writing};
use crate::write::outcome::{Obstacle, Outcome, extend_token};

const FIRST_PAUSE: Duration = Duration::from_millis(1);
const MAX_PAUSE: Duration = Duration::from_millis(50);
/// Well under the age at which an attempt is refused, however late the caller's deadline is.
const MAX_WAIT: Duration = Duration::from_secs(30);

struct Coordinator {
    executor: Executor,
    proposal: Proposal,
    deadline: Deadline,
    /// The claims that the write was found to need.
    claims: BTreeSet<AssocKey>,
    /// The shards on which this attempt may have locks.
    locked: BTreeSet<Shard>,
    /// After meeting a lock, a write locks the deciding database's items too. Otherwise it would
    /// have no place in the queue for them, and a stream of other writes could starve it.
    locks_every_shard: bool,
    /// Whether the last request for a decision has had no clear answer. The attempt may then have
    /// committed, and only the deciding database can say whether its locks may be released.
    is_in_doubt: bool,
    /// The attempts that were in the way in the last round.
    blockers: BTreeSet<Attempt>,
    /// What the shards were like when this attempt locked them.
    updates: Vec<Update>,
}

/// Runs a write to its end, even if the caller goes away. `obstacle` is what it has met so far.
pub fn start(
    executor: &Executor,
    proposal: Proposal,
    obstacle: Option<Obstacle>,
    deadline: Deadline,
) -> Writing {
    let (claims, locked, blockers, updates) = Default::default();
    let executor = executor.clone();
    let coordinator = Coordinator {
        executor,
        proposal,
        deadline,
        claims,
        locked,
        locks_every_shard: false,
        is_in_doubt: false,
        blockers,
        updates,
    };
    let running = tokio::spawn(coordinator.run(obstacle).instrument(trace::current()));
    let stopped = |_| Err(Cause::NotServing.because("the leader is stopping; retry"));
    running.map(move |result| result.unwrap_or_else(stopped)).boxed()
}

/// Finishes an attempt if it has committed, and returns true. Otherwise aborts it, and releases its
/// locks on `shards`.
pub async fn settle(executor: &Executor, attempt: Attempt, shards: Vec<Shard>) -> Result<bool> {
    let term = executor.term_of(attempt);
    let Some(decision) = executor.resolve(attempt).await? else {
        return executor.release(attempt, shards).await.map(|()| false);
    };
    reconcile(executor, &executor.complete(attempt, &decision, term).await?.lost_pairs);
    Ok(true)
}

/// Rewrites pairs from their home sides, in the background.
fn reconcile(executor: &Executor, pairs: &[AssocKey]) {
    let placement = executor.databases.placement();
    let (catalog, clock) = (&placement.catalog, &placement.catalog_database().clock);
    for &key in pairs {
        let request = (Write::of(Mutation::ReconcilePair { key }).into(), 0);
        if let Ok(proposal) =
            Proposal::new(request, catalog.schema_version(), catalog, clock.unix_us())
        {
            drop(start(executor, proposal, None, Deadline::NONE));
        }
    }
}

impl Coordinator {
    async fn run(mut self, obstacle: Option<Obstacle>) -> Result<Acknowledged> {
        let result = self.commit(obstacle).await;
        // Recovery deals with the locks if either of these fails.
        if self.is_in_doubt && !self.locked.is_empty() {
            let (executor, attempt, shards) =
                (self.executor, self.proposal.owner.attempt, Vec::from_iter(self.locked));
            tokio::spawn(async move { settle(&executor, attempt, shards).await });
        } else {
            _ = self.release().await;
        }
        result.map(|reply| Acknowledged { reply, updates: self.updates }).map_err(too_large)
    }

    async fn commit(&mut self, mut obstacle: Option<Obstacle>) -> Result<Reply> {
        let home = self.executor.databases.of(self.proposal.owner.attempt.home);
        let give_up = Deadline::after(home.lock_timeout(self.deadline).min(MAX_WAIT));
        let mut pause = Duration::ZERO;
        loop {
            if let Some(obstacle) = obstacle {
                if self.deadline.has_passed() {
                    return Err(Error::expired());
                } else if give_up.has_passed() && matches!(obstacle, Obstacle::Outdated) {
                    return Err(Error::from(&tao_store::StoreError::Outdated));
                } else if give_up.has_passed() {
                    return Err(Cause::DatabaseBusy
                        .because("other commits keep the write's items locked; retry"));
                }
                self.overcome(obstacle).await?;
                if !pause.is_zero() {
                    tokio::time::sleep(pause.mul_f32(0.5 + rand::random::<f32>())).await;
                }
                pause = (pause * 2).clamp(FIRST_PAUSE, MAX_PAUSE);
            }
            obstacle = self.prepare().await?;
            if obstacle.is_none() {
                match self.decide().await? {
                    Ok(reply) => return Ok(reply),
                    Err(met) => obstacle = Some(met),
                }
            }
        }
    }

    fn catalog(&self) -> Arc<Catalog> {
        Arc::clone(&self.executor.databases.placement().catalog)
    }

    /// Locks the shards that have not granted their locks yet.
    async fn prepare(&mut self) -> Result<Option<Obstacle>> {
        let (catalog, proposal) = (self.catalog(), &self.proposal);
        let mut shards = Vec::from_iter(proposal.footprint.shards(&catalog));
        // Take no lock for a write that is known to be unable to finish.
        for shard in &shards {
            self.executor.databases.primary_of_shard(*shard)?;
        }
        let deciding = catalog.layout.database_of(proposal.owner.attempt.home);
        shards.retain(|shard| {
            self.locks_every_shard || catalog.layout.database_of(*shard) != deciding
        });
        shards.retain(|shard| !proposal.prepared.positions.contains_key(shard));
        self.locked.extend(&shards);
        let prepare = |shards: &[Shard]| proposal.prepare(shards, &catalog);
        let mut blockers = Vec::new();
        for (_, executed) in self.executor.run_parts(shards, self.deadline, prepare).await? {
            if let Outcome::Prepared(prepared) = executed.outcome {
                self.proposal.prepared.merge(prepared);
                self.updates.extend(executed.updates);
            } else if let Outcome::Blocked(Obstacle::Locked(owners)) = executed.outcome {
                blockers.extend(owners);
            } else {
                return Err(Error::wrong_reply());
            }
        }
        Ok((!blockers.is_empty()).then_some(Obstacle::Locked(blockers)))
    }

    /// Asks for the decision, and carries it out.
    async fn decide(&mut self) -> Result<Result<Reply, Obstacle>> {
        let (executor, own) = (self.executor.clone(), self.proposal.owner.attempt);
        let term = executor.term_of(own);
        let deciding = executor.run(Phase::Decide(self.proposal.clone()), self.deadline)?;
        self.is_in_doubt = true;
        let executed = deciding.await?;
        // A transaction whose reply was lost is run again, and its shard may have moved in between.
        self.is_in_doubt = matches!(executed.outcome, Outcome::Blocked(Obstacle::Moved));
        let (mut reply, attempt, decision) = match executed.outcome {
            Outcome::Blocked(obstacle) => return Ok(Err(obstacle)),
            Outcome::Reply(reply) => {
                // The decision has released the locks on its own shards.
                let (catalog, updates) = (self.catalog(), &executed.updates);
                let is_deciding = |shard| {
                    catalog.layout.database_of(shard) == catalog.layout.database_of(own.home)
                };
                self.locked.retain(|&shard| {
                    !is_deciding(shard) || updates.iter().all(|it| it.shard != shard)
                });
                self.updates.extend(executed.updates);
                return Ok(Ok(reply));
            }
            Outcome::Decided(reply, decision) => (reply, own, Ok(decision)),
            Outcome::Replayed(reply, attempt, shards) => {
                // A decision that is gone has been applied, and its parts still know their versions.
                let resolved = executor.resolve(attempt).await;
                (
                    reply,
                    attempt,
                    resolved.map(|it| it.unwrap_or(Decision { shards, ..Decision::default() })),
                )
            }
            Outcome::Delivered { .. }
            | Outcome::Prepared(_)
            | Outcome::Resolved(_)
            | Outcome::Applied(_)
            | Outcome::Done => {
                self.is_in_doubt = true;
                return Err(Error::wrong_reply());
            }
        };
        if attempt == own {
            self.locked.clear();
        }
        let completed = async { executor.complete(attempt, &decision?, term).await };
        let completed = completed.await.map_err(partly_applied)?;
        reconcile(&executor, &completed.lost_pairs);
        if completed.is_partly_lost || !completed.versions.fill_in(&mut reply) {
            return Err(Cause::PartlyApplied.because(
                "a database has lost its part of the write, in a forced promotion or a restore; run `tao audit`",
            ));
        }
        extend_token(&mut reply, &completed.updates);
        self.updates.extend(executed.updates.into_iter().chain(completed.updates));
        Ok(Ok(reply))
    }

    async fn overcome(&mut self, obstacle: Obstacle) -> Result<()> {
        match obstacle {
            Obstacle::Locked(owners) => {
                tracing::debug!(name: Event::CommitWaitedForLock.into_str(), "a write waits for a commit's lock");
                self.locks_every_shard = true;
                self.abort_younger(&owners).await;
                return Ok(());
            }
            Obstacle::IntentsUnderWay(routes) => {
                tracing::debug!(name: Event::CommitWaitedForIntents.into_str(), "a commit waits for earlier intents");
                // These intents are those of other writes, so this one has still changed nothing.
                return self.executor.flush(&routes).await.map(drop).map_err(|error| {
                    Cause::DatabaseBusy
                        .because(format!("earlier inverses are still on their way; retry: {error}"))
                });
            }
            Obstacle::Unprepared | Obstacle::Moved | Obstacle::Outdated => return Ok(()),
            Obstacle::Replan(claims) => {
                tracing::debug!(name: Event::CommitReplanned.into_str(), "a write needs more locks");
                self.claims = claims;
            }
            Obstacle::IdTaken => {
                let sharding = self.catalog().sharding;
                let draw = |id| sharding.allocate(sharding.shard(id), rand::random());
                Arc::make_mut(&mut self.proposal.write).redraw_ids(draw);
            }
            Obstacle::Aborted => {}
        }
        self.release().await?;
        self.updates.clear();
        let catalog = self.catalog();
        self.proposal.restart(&self.claims, &catalog)
    }

    /// Most attempts finish within a round, so only one that is met twice is aborted. An abort that
    /// fails is tried again in the next round.
    async fn abort_younger(&mut self, owners: &[(Shard, Owner)]) {
        let met_before = std::mem::replace(
            &mut self.blockers,
            owners.iter().map(|(_, it)| it.attempt).collect(),
        );
        let is_outranked = |attempt: &&Attempt| {
            owners.iter().any(|(_, it)| it.attempt == **attempt && self.proposal.owner.outranks(it))
        };
        let abort = async |&attempt: &Attempt| {
            let shards =
                owners.iter().filter(|(_, it)| it.attempt == attempt).map(|(shard, _)| *shard);
            if settle(&self.executor, attempt, shards.collect()).await == Ok(false) {
                tracing::debug!(name: Event::YoungerAttemptAborted.into_str(), "a younger attempt was aborted");
            }
        };
        let aborts: Vec<_> =
            self.blockers.intersection(&met_before).filter(is_outranked).map(&abort).collect();
        join_all(aborts).await;
    }

    async fn release(&mut self) -> Result<()> {
        let shards = Vec::from_iter(std::mem::take(&mut self.locked));
        self.executor.release(self.proposal.owner.attempt, shards).await
    }
}

/// A store's refusal to load so many bytes means that the commit is past its limit.
pub fn too_large(error: Error) -> Error {
    if error.reason == Reason::ReplyTooLarge { super::phase::oversized() } else { error }
}
