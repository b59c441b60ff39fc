//! Group commit. A write starts at once if none is under way; those that must wait share a
//! transaction. Large groups are what makes it fast, so a further lane opens only when a group's
//! worth is waiting, or when a lane is slow.

use std::collections::BTreeSet;
use std::pin::pin;
use std::sync::Arc;
use std::time::Duration;

use parking_lot::Mutex;
use tao_link::Deadline;
use tao_model::{Error, Result, Shard, Update};
use tao_node::telemetry::trace;
use tao_store::StoreError;
use tokio::sync::oneshot;
use tracing::Span;

use super::commit::commit;
use super::courier::{self, Dispatched};
use super::plan::{Outcome, Plan, Written};
use super::queue::{Queue, Queued};
use super::request::{Action, Task, Write};
use crate::database::{Database, MOVING_PATIENCE, MOVING_PAUSE};
use crate::databases::LeaderMirror;
use crate::pending::Place;

const WRITES_PER_LANE: usize = 256;
/// A transaction that takes this long may be waiting for a lock, and must not hold up the others.
const SLOW: Duration = Duration::from_millis(50);

/// Dropping it before the write has begun withdraws the write.
pub type Ticket = oneshot::Receiver<Result<Committed>>;

pub struct Committed {
    pub outcome: Outcome,
    pub updates: Vec<Update>,
    pub dispatched: Option<Dispatched>,
}

/// The writes that wait for one database.
#[derive(Default)]
pub struct Lanes(Mutex<State>);

#[derive(Default)]
struct State {
    queue: Queue<Job>,
    lanes: usize,
    /// Lanes that were called but have not yet looked at the queue.
    starting_lanes: usize,
}

struct Job {
    write: Write,
    deadline: Deadline,
    reply_to: oneshot::Sender<Result<Committed>>,
    _place: Place,
    span: Span,
    /// Set once it has found one of its shards moving: when it is to give up.
    patience: Option<Deadline>,
}

impl Queued for Job {
    fn shards(&self) -> &[Shard] {
        &self.write.shards
    }

    fn bytes(&self) -> usize {
        self.write.request_bytes
    }
}

pub fn submit(mirror: &LeaderMirror, write: Write, deadline: Deadline) -> Result<Ticket> {
    let _place = mirror.source().pending_writes.enter(write.home)?;
    let (reply_to, ticket) = oneshot::channel();
    enqueue(
        mirror,
        Job { write, deadline, reply_to, _place, span: trace::current(), patience: None },
    )
    .map(|()| ticket)
}

/// A job that is refused is dropped, which its ticket tells as an outcome that is unknown.
fn enqueue(mirror: &LeaderMirror, job: Job) -> Result<()> {
    let database = mirror.source().of(job.write.home);
    database.check_primary()?;
    let mut state = database.lanes.0.lock();
    if !state.queue.push(job) {
        return Err(Error::overloaded("too many writes are waiting for the database"));
    }
    if state.lanes == 0 || state.queue.len() > (state.starting_lanes + 1) * WRITES_PER_LANE {
        Lane { mirror: Arc::clone(mirror), database: Arc::clone(&database) }.open(&mut state);
    }
    Ok(())
}

/// Queues writes again, wherever the layout has their shards by then.
async fn follow_move(mirror: LeaderMirror, jobs: Vec<Job>, error: Error) {
    tokio::time::sleep(MOVING_PAUSE).await;
    for mut job in jobs {
        // If the new primary is in another region, the caller's retry is relayed there.
        if job.patience.get_or_insert(Deadline::after(MOVING_PATIENCE)).has_passed()
            || mirror.source().of(job.write.home).check_primary().is_err()
        {
            _ = job.reply_to.send(Err(error.clone()));
        } else {
            job.write.place(&mirror.source().placement().catalog.layout);
            _ = enqueue(&mirror, job);
        }
    }
}

#[derive(Clone)]
struct Lane {
    mirror: LeaderMirror,
    database: Arc<Database>,
}

impl Lane {
    fn open(self, state: &mut State) {
        if state.lanes < self.database.store.max_writers() && state.queue.len() > 0 {
            state.lanes += 1;
            state.starting_lanes += 1;
            tokio::spawn(self.run());
        }
    }

    async fn run(self) {
        let mut finished: Option<BTreeSet<Shard>> = None;
        loop {
            let group = {
                let mut state = self.database.lanes.0.lock();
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
                self.clone().open(&mut self.database.lanes.0.lock());
            }
            finished = Some(group.shards);
        }
    }

    /// If the database objects to something in the group, its halves are tried in turn, so that
    /// only the write at fault fails.
    async fn commit_group(&self, group: Vec<Job>) {
        let (turn, mut parts) = (self.database.gate.turn().await, vec![group]);
        while let Some(mut jobs) = parts.pop() {
            // Whoever has stopped waiting was told that the write may not have happened.
            for late in
                jobs.extract_if(.., |job| job.reply_to.is_closed() || job.deadline.has_passed())
            {
                _ = late.reply_to.send(Err(Error::expired()));
            }
            if let Err(error) = self.database.check_primary() {
                jobs.drain(..).for_each(|job| _ = job.reply_to.send(Err(error.clone())));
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
            match commit(&turn, &self.database, &catalog, &known, &writes).await {
                Ok(plan) => parts.push(self.acknowledge(jobs, plan)),
                Err(ref error @ StoreError::Moving(ref shards)) => {
                    let is_moving =
                        |job: &mut Job| job.write.shards.iter().any(|shard| shards.contains(shard));
                    let moving: Vec<_> = jobs.extract_if(.., is_moving).collect();
                    tracing::debug!("writes wait for a shard that is moving");
                    tokio::spawn(follow_move(Arc::clone(&self.mirror), moving, error.into()));
                    parts.push(jobs);
                }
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
