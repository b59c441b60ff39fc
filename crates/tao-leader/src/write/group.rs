//! Commits one group of writes, so that a write that fails or must wait does so alone.

use std::collections::BTreeSet;
use std::sync::Arc;
use std::time::Duration;

use tao_link::Deadline;
use tao_model::Error;
use tao_node::telemetry::trace;
use tao_store::{Lock, Locked, StoreError};
use tokio::time::Instant;

use super::commit::commit;
use super::courier;
use super::plan::{Plan, Written};
use super::queue::Queued;
use super::request::{Action, Task};
use super::writer::{Committed, Job, Lane, follow_move};
use crate::write_health::Attempt;

/// Other leaders' transactions hold shards for less than this, unless something is wrong.
const SHARD_WAIT: Duration = Duration::from_millis(250);
/// A retry holds its other shards while it waits, and is repeated for as long as the lock lasts.
const RETRY_SHARD_WAIT: Duration = Duration::from_millis(20);

/// The writes that met other sessions' locks, in their order, and those locks.
#[derive(Default)]
pub struct Blocked {
    pub jobs: Vec<Job>,
    pub locks: BTreeSet<Lock>,
}

fn fail(jobs: Vec<Job>, error: &Error) {
    jobs.into_iter().for_each(|job| _ = job.reply_to.send(Err(error.clone())));
}

impl Lane {
    /// If the database objects to something in the group, its halves are tried in turn, so that
    /// only the write at fault fails.
    pub(super) async fn commit_group(&self, group: Vec<Job>, is_retry: bool) -> Blocked {
        let (turn, mut parts) = (self.database.gate.turn().await, vec![group]);
        let (mut blocked, wait) =
            (Blocked::default(), if is_retry { RETRY_SHARD_WAIT } else { SHARD_WAIT });
        while let Some(mut jobs) = parts.pop() {
            // Whoever has stopped waiting was told that the write may not have happened.
            let is_late = |job: &mut Job| job.reply_to.is_closed() || job.deadline.has_passed();
            fail(jobs.extract_if(.., is_late).collect(), &Error::expired());
            blocked.jobs.extend(jobs.extract_if(.., |job| job.needs_any(&blocked.locks)));
            if let Err(error) = self.database.check_primary() {
                fail(std::mem::take(&mut jobs), &error);
            }
            if jobs.is_empty() {
                continue;
            }
            let _spans = trace::shared_step(jobs.iter().map(|job| &job.span), "SQL transaction");
            let writes: Vec<_> = jobs.iter().map(|job| &job.write).collect();
            let shards: BTreeSet<_> =
                writes.iter().flat_map(|write| &write.shards).copied().collect();
            let known = self.mirror.source().feed.witnessed(shards);
            let catalog = Arc::clone(&self.mirror.source().placement().catalog);
            let began = Instant::now();
            let committed = commit(&turn, &self.database, &catalog, (&known, wait), &writes).await;
            self.note_health(committed.as_ref().err(), began);
            match committed {
                Ok(plan) => parts.push(self.acknowledge(jobs, plan)),
                Err(ref error @ StoreError::Moving(ref shards)) => {
                    let is_moving =
                        |job: &mut Job| job.write.shards.iter().any(|shard| shards.contains(shard));
                    let moving: Vec<_> = jobs.extract_if(.., is_moving).collect();
                    tracing::debug!("writes wait for a shard that is moving");
                    tokio::spawn(follow_move(Arc::clone(&self.mirror), moving, error.into()));
                    parts.push(jobs);
                }
                // Only a retry can afford the waits that it takes to find the one write.
                Err(StoreError::Locked(Locked { is_exact: false, .. }))
                    if is_retry && jobs.len() > 1 =>
                {
                    parts.extend([jobs.split_off(jobs.len() / 2), jobs]);
                }
                Err(StoreError::Locked(locked)) => {
                    tracing::debug!("writes wait apart for a lock");
                    self.set_aside(&mut jobs, locked, &mut blocked);
                    parts.push(jobs);
                }
                Err(error) if error.is_about_content() && jobs.len() > 1 => {
                    parts.extend([jobs.split_off(jobs.len() / 2), jobs]);
                }
                Err(error) => fail(jobs, &Error::from(&error)),
            }
        }
        blocked
    }

    /// Takes the jobs that need one of the locks, and fails those that have waited long enough.
    fn set_aside(&self, jobs: &mut Vec<Job>, locked: Locked, blocked: &mut Blocked) {
        let mut locks = BTreeSet::from_iter(locked.locks.iter().copied());
        if !jobs.iter().any(|job| job.needs_any(&locks)) {
            locks = jobs.iter().map(|job| Lock::Shard(job.write.home)).collect();
        }
        let error = Error::from(&StoreError::Locked(locked));
        for mut job in jobs.extract_if(.., |job| job.needs_any(&locks)) {
            let patience = Deadline::after(self.database.lock_timeout(job.deadline));
            if job.lock_patience.get_or_insert(patience).has_passed() {
                _ = job.reply_to.send(Err(error.clone()));
            } else {
                blocked.jobs.push(job);
            }
        }
        blocked.locks.extend(locks);
    }

    fn note_health(&self, error: Option<&StoreError>, began: Instant) {
        self.database.activity.note();
        let (mut health, now) = (self.database.write_health.lock(), Instant::now());
        match error {
            None => health.succeed(Attempt::Write, now),
            Some(StoreError::Unavailable(cause)) => {
                health.fail(Attempt::Write, (began, now), cause.clone())
            }
            // The others are about some of the writes, and not about the database.
            Some(_) => {}
        }
    }

    /// Publishes the changes and then replies. Returns the writes that must go again with a new id.
    fn acknowledge(&self, jobs: Vec<Job>, plan: Plan) -> Vec<Job> {
        let updates: Vec<_> =
            plan.outcomes.iter().flatten().flat_map(|written| written.updates.clone()).collect();
        super::publish(&self.mirror, updates);

        let mut again = Vec::new();
        for (mut job, written) in jobs.into_iter().zip(plan.outcomes) {
            if let Some(Written { outcome, updates, parcel }) = written {
                // From here, so that the parcels of a route set off in order.
                let dispatched = parcel.map(|parcel| courier::dispatch(&self.mirror, parcel));
                _ = job.reply_to.send(Ok(Committed { outcome, updates, dispatched }));
            } else if let Task::Act(Action::AddObject { id, .. }) = &mut job.write.task {
                *id = self.mirror.catalog().sharding.allocate(job.write.home, rand::random());
                again.push(job);
            }
        }
        again
    }
}
