//! Queues tasks at their databases, and runs the lanes that commit them.

use std::collections::BTreeSet;
use std::pin::pin;
use std::sync::Arc;
use std::time::Duration;

use tao_model::{Error, IntentBatch, Result, Sequence, Shard};
use tao_proto::peer::{relay, reply};
use tao_proto::updates_within;
use tao_rpc::{Deadline, trace};
use tao_store::Lock;

use super::group::{FollowUp, GroupCommit};
use super::intent_batch;
use super::job::{Committed, Job, SentIntents};
use super::lanes::{Blocked, Lanes};
use super::outcome::Outcome;
use super::queue::Group;
use super::task::Task;
use crate::changelog::Changelog;
use crate::pending_reply::PendingReply;
use crate::read::source::{MOVING_PAUSE, MOVING_TIMEOUT};
use crate::topology::database::Database;
use crate::topology::databases::{Databases, Primary, RemotePrimary};
use crate::topology::shard_limiter::ShardLimiter;

/// A transaction this slow may be waiting for a lock, so another lane opens for the other writes.
const SLOW: Duration = Duration::from_millis(50);
/// The pause between two tries of the writes that met a lock.
const RETRY_PAUSE: Duration = Duration::from_millis(50);

pub struct Writer {
    databases: Arc<Databases>,
    changelog: Arc<Changelog>,
    waiting_writes: ShardLimiter,
}

#[derive(Clone)]
struct Lane {
    writer: Arc<Writer>,
    database: Arc<Database>,
}

impl Writer {
    pub fn new(databases: &Arc<Databases>, changelog: &Arc<Changelog>) -> Arc<Self> {
        Arc::new(Self {
            databases: Arc::clone(databases),
            changelog: Arc::clone(changelog),
            waiting_writes: ShardLimiter::new("writes", databases.sharding()),
        })
    }

    /// Queues a task at its home's database, whose primary must be here.
    pub(super) fn submit(
        self: &Arc<Self>,
        task: Task,
        deadline: Deadline,
    ) -> Result<PendingReply<Committed>> {
        let _shard_permit = self.waiting_writes.try_acquire(task.home)?;
        let (reply_to, reply) = self.databases.of(task.home).pending_reply(deadline);
        self.enqueue(Job {
            task,
            sharding: self.databases.sharding(),
            deadline,
            reply_to,
            span: trace::current(),
            move_deadline: None,
            lock_deadline: None,
            _shard_permit,
        })?;
        Ok(reply)
    }

    /// A refused job is dropped. A caller who is already waiting for it sees a closed channel, and
    /// reports an unknown outcome.
    fn enqueue(self: &Arc<Self>, job: Job) -> Result<()> {
        let database = self.databases.of(job.task.home);
        database.check_primary()?;
        let mut lanes = database.lanes.lock();
        if !lanes.queue.push(job) {
            return Err(Error::overloaded("too many writes are waiting for the database"));
        }
        if lanes.is_idle() || lanes.is_backed_up() || lanes.is_held_up_by_jobs() {
            Lane { writer: Arc::clone(self), database: Arc::clone(&database) }.open(&mut lanes);
        }
        Ok(())
    }

    fn relay_intents(
        &self,
        remote: &RemotePrimary,
        batch: &IntentBatch,
    ) -> PendingReply<Committed> {
        let (term, changelog) =
            (self.databases.of(batch.route.from).term(), Arc::clone(&self.changelog));
        let known = vec![changelog.cache.mark(batch.route.to)];
        let sent = remote.relay(
            relay::Kind::Parcel(intent_batch::to_wire(batch, term.number)),
            known,
            Deadline::NONE,
        );
        let (reply_to, reply) = self.databases.of(batch.route.to).pending_reply(Deadline::NONE);
        let committed = async move {
            let reply::Kind::Delivered(done) = sent.await? else {
                return Err(Error::wrong_reply());
            };
            let updates = updates_within(done.updates, changelog.cache.catalog().sharding)?;
            changelog.publish(updates.clone());
            let (received, applied) = (Sequence(done.received), done.applied as usize);
            Ok(Committed {
                outcome: Outcome::Delivered { received, applied },
                updates,
                sent: Vec::new(),
            })
        };
        tokio::spawn(async move { _ = reply_to.send(committed.await) });
        reply
    }
}

impl FollowUp for Arc<Writer> {
    fn send_intents(&self, batch: IntentBatch) -> SentIntents {
        let batch = Arc::new(batch);
        let reply = self.databases.primary_of_shard(batch.route.to).and_then(|at| match at {
            Primary::Here => self.submit(Task::intents(Arc::clone(&batch)), Deadline::NONE),
            Primary::Remote(remote) => Ok(self.relay_intents(&remote, &batch)),
        });
        SentIntents { batch, reply }
    }

    fn requeue_after_move(&self, jobs: Vec<Job>, error: Error) {
        let writer = Arc::clone(self);
        tokio::spawn(async move {
            tokio::time::sleep(MOVING_PAUSE).await;
            for mut job in jobs {
                let deadline = job.move_deadline.get_or_insert(Deadline::after(MOVING_TIMEOUT));
                // If the new primary is in another region, fail: the caller's retry is relayed.
                if deadline.has_passed()
                    || writer.databases.of(job.task.home).check_primary().is_err()
                    || !job.task.choose_shards(&writer.databases.placement().catalog)
                {
                    job.fail(&error);
                } else {
                    _ = writer.enqueue(job);
                }
            }
        });
    }
}

impl Lane {
    fn open(&self, lanes: &mut Lanes) {
        if lanes.try_open(self.database.store.max_writers()) {
            tokio::spawn(self.clone().run());
        }
    }

    async fn run(self) {
        let mut next = self.next_group(&mut self.database.lanes.lock(), None);
        while let Some(group) = next {
            let is_background = group.is_background();
            let mut committed = pin!(self.commit(group.writes, false));
            let blocked = loop {
                match tokio::time::timeout(SLOW, &mut committed).await {
                    Ok(blocked) => break blocked,
                    Err(_) => self.open(&mut self.database.lanes.lock()),
                }
            };
            let mut lanes = self.database.lanes.lock();
            self.finish(&mut lanes, &group.shards, blocked, &BTreeSet::new());
            next = self.next_group(&mut lanes, Some(is_background));
        }
    }

    fn next_group(&self, lanes: &mut Lanes, was_background: Option<bool>) -> Option<Group<Job>> {
        let group = lanes.next_group(was_background);
        if group.is_some() && lanes.is_held_up_by_jobs() {
            self.open(lanes);
        }
        group
    }

    async fn run_retries(self) {
        loop {
            tokio::time::sleep(RETRY_PAUSE).await;
            let retry = {
                let mut lanes = self.database.lanes.lock();
                let (is_done, retry) = (lanes.try_close_retry_lane(), lanes.queue.next_retry());
                self.open_if_idle(&mut lanes);
                if is_done {
                    return;
                }
                retry
            };
            let Some((group, tried)) = retry else { continue };
            let blocked = self.commit(group.writes, true).await;
            let mut lanes = self.database.lanes.lock();
            self.finish(&mut lanes, &group.shards, blocked, &tried);
            self.open_if_idle(&mut lanes);
        }
    }

    async fn commit(&self, jobs: Vec<Job>, is_retry: bool) -> Blocked {
        let Writer { databases, changelog, .. } = &*self.writer;
        let (database, follow_up) = (&*self.database, &self.writer);
        GroupCommit { databases, changelog, database, follow_up, is_retry }.run(jobs).await
    }

    fn finish(
        &self,
        lanes: &mut Lanes,
        shards: &BTreeSet<Shard>,
        blocked: Blocked,
        tried: &BTreeSet<Lock>,
    ) {
        if lanes.finish(shards, blocked, tried) {
            tokio::spawn(self.clone().run_retries());
        }
    }

    /// Other writes may have been waiting for a retry's shards, or for a lock that is now released.
    fn open_if_idle(&self, lanes: &mut Lanes) {
        if lanes.is_idle() {
            self.open(lanes);
        }
    }
}
