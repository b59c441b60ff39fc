//! Commits one group of writes, so that a write which fails or must wait does not affect the rest.

use std::collections::BTreeSet;
use std::sync::Arc;
use std::time::Duration;

use tao_model::{Error, Event, IntentBatch};
use tao_rpc::{Deadline, trace};
use tao_store::{Lock, Locked, StoreError};
use tokio::time::Instant;

use super::health::Attempt;

use super::job::{Committed, Job, SentIntents};
use super::lanes::Blocked;
use super::plan::{Plan, Planned};
use super::queue::Queued;
use super::transaction;
use crate::changelog::Changelog;
use crate::topology::database::Database;
use crate::topology::databases::Databases;

/// Other leaders' transactions hold a shard for less than this, unless something is wrong.
const SHARD_WAIT: Duration = Duration::from_millis(250);
/// A retry waits less, because it holds its other shards meanwhile and will be repeated anyway.
const RETRY_SHARD_WAIT: Duration = Duration::from_millis(20);

/// Takes the work that a group leaves for other databases' queues.
pub trait FollowUp: Sync {
    /// Queues intents at their far shard, or relays them to the region that has its primary.
    fn send_intents(&self, batch: IntentBatch) -> SentIntents;

    /// Requeues jobs after a pause, at the database that then holds their shards. A job that has
    /// waited too long fails with `error`.
    fn requeue_after_move(&self, jobs: Vec<Job>, error: Error);
}

pub struct GroupCommit<'a> {
    pub databases: &'a Databases,
    pub changelog: &'a Changelog,
    pub database: &'a Database,
    pub follow_up: &'a dyn FollowUp,
    /// Whether the group consists of writes that met a lock before.
    pub is_retry: bool,
}

impl GroupCommit<'_> {
    /// If the database rejects the group's content, the group is halved repeatedly until only the
    /// write at fault fails. Returns the writes that must wait for a lock.
    pub async fn run(self, group: Vec<Job>) -> Blocked {
        let (permit, mut parts) = (self.database.limiter.acquire().await, vec![group]);
        let wait = if self.is_retry { RETRY_SHARD_WAIT } else { SHARD_WAIT };
        let mut blocked = Blocked::default();
        while let Some(mut jobs) = parts.pop() {
            // A caller who has stopped waiting was told that the write may not have happened.
            let is_late = |job: &mut Job| job.reply_to.is_closed() || job.deadline.has_passed();
            jobs.extract_if(.., is_late).for_each(|job| job.fail(&Error::expired()));
            blocked.jobs.extend(jobs.extract_if(.., |job| job.needs_any(&blocked.locks)));
            if let Err(error) = self.database.check_primary() {
                jobs.drain(..).for_each(|job| job.fail(&error));
            }
            if jobs.is_empty() {
                continue;
            }
            let _spans = trace::shared(jobs.iter().map(|job| &job.span), "SQL transaction");
            let tasks: Vec<_> = jobs.iter().map(|job| &job.task).collect();

            let (catalog, began) =
                (Arc::clone(&self.databases.placement().catalog), Instant::now());
            let committed = transaction::commit(
                &permit,
                self.database,
                &catalog,
                (&self.changelog.feed, wait),
                &tasks,
            )
            .await;
            self.note_health(committed.as_ref().err(), began);
            match committed {
                Ok(plan) => self.acknowledge(jobs, plan),
                Err(ref error @ StoreError::Moving(ref shards)) => {
                    tracing::debug!("writes wait for a shard that is moving");
                    let is_moving =
                        |job: &mut Job| job.task.shards.iter().any(|shard| shards.contains(shard));
                    let moving = jobs.extract_if(.., is_moving).collect();
                    self.follow_up.requeue_after_move(moving, error.into());
                    parts.push(jobs);
                }
                // Finding the blocked write takes several lock waits, so only a retry does it.
                Err(StoreError::Locked(Locked { is_exact: false, .. }))
                    if self.is_retry && jobs.len() > 1 =>
                {
                    parts.extend([jobs.split_off(jobs.len() / 2), jobs]);
                }
                Err(StoreError::Locked(locked)) => {
                    tracing::debug!(name: Event::WriteBlockedByLock.into_str(), "writes wait apart for a lock");
                    self.set_aside(&mut jobs, locked, &mut blocked);
                    parts.push(jobs);
                }
                Err(error) if error.is_about_content() && jobs.len() > 1 => {
                    parts.extend([jobs.split_off(jobs.len() / 2), jobs]);
                }
                Err(error) => jobs.into_iter().for_each(|job| job.fail(&Error::from(&error))),
            }
        }
        blocked
    }

    /// Moves the jobs that need a held lock to `blocked`, or fails them after their lock timeout.
    /// If the server did not say what is locked, all the jobs' home shards count as locked.
    fn set_aside(&self, jobs: &mut Vec<Job>, locked: Locked, blocked: &mut Blocked) {
        let mut locks = BTreeSet::from_iter(locked.locks.iter().copied());
        if !jobs.iter().any(|job| job.needs_any(&locks)) {
            locks = jobs.iter().map(|job| Lock::Shard(job.task.home)).collect();
        }
        let error = Error::from(&StoreError::Locked(locked));
        for mut job in jobs.extract_if(.., |job| job.needs_any(&locks)) {
            let deadline = Deadline::after(self.database.lock_timeout(job.deadline));
            if job.lock_deadline.get_or_insert(deadline).has_passed() {
                job.fail(&error);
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
                health.fail(Attempt::Write, (began, now), cause.clone());
            }
            // Any other error is about some of the writes, not about the database.
            Some(_) => {}
        }
    }

    /// Publishes the changes and then replies.
    fn acknowledge(&self, jobs: Vec<Job>, plan: Plan) {
        self.changelog
            .publish(plan.tasks.iter().flat_map(|planned| planned.updates.clone()).collect());
        for (job, Planned { outcome, updates, intents }) in jobs.into_iter().zip(plan.tasks) {
            // Send intents here, not in each caller, so that a route's intents leave in order.
            let sent =
                intents.into_iter().map(|batch| self.follow_up.send_intents(batch)).collect();
            _ = job.reply_to.send(Ok(Committed { outcome, updates, sent }));
        }
    }
}
