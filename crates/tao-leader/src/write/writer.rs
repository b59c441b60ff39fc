//! Group commit. A write starts at once if none is under way; those that must wait share a
//! transaction. Large groups are what makes it fast, so a further lane opens only when a group's
//! worth is waiting, or when a lane is slow.

use std::collections::BTreeSet;
use std::pin::pin;
use std::sync::Arc;
use std::time::Duration;

use parking_lot::Mutex;
use tao_model::{Reason, Result, Shard};
use tao_node::Mirror;
use tokio::sync::oneshot;

use super::commit::commit;
use super::plan::{Plan, Written};
use super::queue::{Queue, Queued};
use super::request::{Action, Write};
use crate::database::{Database, answer_in_time};

const WRITES_PER_LANE: usize = 256;
/// A transaction that takes this long may be waiting for a lock, and must not hold up the others.
const SLOW: Duration = Duration::from_millis(50);

pub struct Writer {
    mirror: Arc<Mirror<Database>>,
    state: Mutex<State>,
}

struct State {
    queue: Queue<Job>,
    lanes: usize,
    /// Lanes that were called but have not yet looked at the queue.
    starting_lanes: usize,
}

struct Job {
    write: Write,
    reply_to: oneshot::Sender<Result<Written>>,
}

impl Queued for Job {
    fn shards(&self) -> &[Shard] {
        &self.write.shards
    }

    fn bytes(&self) -> usize {
        self.write.request_bytes
    }
}

impl Writer {
    pub fn new(mirror: Arc<Mirror<Database>>) -> Arc<Self> {
        Arc::new(Self {
            mirror,
            state: Mutex::new(State { queue: Queue::new(), lanes: 0, starting_lanes: 0 }),
        })
    }

    /// Queues a write, and returns the wait for its outcome.
    pub fn submit(
        self: &Arc<Self>,
        write: Write,
    ) -> Result<impl Future<Output = Result<Written>> + use<>> {
        let (reply_to, receiver) = oneshot::channel();
        let mut state = self.state.lock();
        if !state.queue.push(Job { write, reply_to }) {
            return Err(Reason::Overloaded
                .because("too many writes are waiting for the database; retry later"));
        }
        if state.lanes == 0 || state.queue.len() > (state.starting_lanes + 1) * WRITES_PER_LANE {
            self.open_lane(&mut state);
        }
        Ok(answer_in_time(receiver))
    }

    fn open_lane(self: &Arc<Self>, state: &mut State) {
        if state.lanes < self.mirror.source().store.max_writers() && state.queue.len() > 0 {
            state.lanes += 1;
            state.starting_lanes += 1;
            tokio::spawn(Arc::clone(self).run_lane());
        }
    }

    async fn run_lane(self: Arc<Self>) {
        let mut finished: Option<BTreeSet<Shard>> = None;
        loop {
            let group = {
                let mut state = self.state.lock();
                match &finished {
                    Some(shards) => state.queue.finish(shards),
                    None => state.starting_lanes -= 1,
                }
                let is_needed =
                    finished.is_none() || state.lanes == 1 || state.queue.len() > WRITES_PER_LANE;
                let group = is_needed.then(|| state.queue.next_group()).flatten();
                state.lanes -= usize::from(group.is_none());
                group
            };
            let Some(group) = group else { return };
            let mut committed = pin!(self.commit_group(group.writes));
            while tokio::time::timeout(SLOW, &mut committed).await.is_err() {
                self.open_lane(&mut self.state.lock());
            }
            finished = Some(group.shards);
        }
    }

    /// If the database objects to something in the group, its halves are tried in turn, so that
    /// only the write at fault fails.
    async fn commit_group(&self, group: Vec<Job>) {
        let mut parts = vec![group];
        while let Some(mut jobs) = parts.pop() {
            // Whoever has stopped waiting was told that the write may not have happened.
            jobs.retain(|job| !job.reply_to.is_closed());
            if jobs.is_empty() {
                continue;
            }
            let writes: Vec<_> = jobs.iter().map(|job| &job.write).collect();
            let shards: BTreeSet<_> = writes.iter().flat_map(|write| &write.shards).collect();
            let known: Vec<_> = shards.into_iter().map(|shard| self.mirror.mark(*shard)).collect();
            let catalog = Arc::clone(&self.mirror.catalog());
            match commit(&*self.mirror.source().store, &catalog, &known, &writes).await {
                Ok(plan) => parts.push(self.acknowledge(jobs, plan).await),
                Err(error) if error.is_about_content() && jobs.len() > 1 => {
                    parts.extend([jobs.split_off(jobs.len() / 2), jobs]);
                }
                Err(error) => {
                    jobs.into_iter().for_each(|job| _ = job.reply_to.send(Err((&error).into())))
                }
            }
        }
    }

    /// Publishes the changes and then replies. Returns the writes that must go again with a new id.
    async fn acknowledge(&self, jobs: Vec<Job>, plan: Plan) -> Vec<Job> {
        let updates: Vec<_> =
            plan.outcomes.iter().flatten().flat_map(|written| written.updates.clone()).collect();
        self.mirror.source().feed.record(&updates);
        self.mirror.adopt(&updates).await;

        let mut again = Vec::new();
        for (mut job, outcome) in jobs.into_iter().zip(plan.outcomes) {
            match (outcome, &mut job.write.action) {
                (Some(written), _) => _ = job.reply_to.send(Ok(written)),
                (None, Action::AddObject { id, .. }) => {
                    let sharding = self.mirror.catalog().sharding;
                    *id = sharding.allocate(sharding.shard(*id), rand::random());
                    again.push(job);
                }
                (None, _) => {}
            }
        }
        again
    }
}
