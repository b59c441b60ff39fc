//! Group commit. A write starts at once if none is under way; those that must wait share a
//! transaction. Large groups are what makes it fast, so a further lane opens only when a group's
//! worth is waiting, or when a lane is slow. Writes that met someone else's lock have one more lane.

use std::collections::BTreeSet;
use std::pin::pin;
use std::sync::Arc;
use std::time::Duration;

use parking_lot::Mutex;
use tao_link::Deadline;
use tao_model::{Error, Result, Shard, Sharding, Update};
use tao_node::telemetry::trace;
use tao_store::Lock;
use tokio::sync::oneshot;
use tracing::Span;

use super::courier::Dispatched;
use super::group::Blocked;
use super::plan::Outcome;
use super::queue::{Queue, Queued};
use super::request::Write;
use crate::database::{Database, MOVING_PATIENCE, MOVING_PAUSE};
use crate::databases::LeaderMirror;
use crate::pending::Place;

const WRITES_PER_LANE: usize = 256;
/// A transaction that takes this long may be waiting for a lock, and must not hold up the others.
const SLOW: Duration = Duration::from_millis(50);

/// Between two tries of the writes that met a lock.
const RETRY_PAUSE: Duration = Duration::from_millis(50);

pub type Ticket = crate::ticket::Ticket<Committed>;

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
    has_retry_lane: bool,
}

pub(super) struct Job {
    pub write: Write,
    sharding: Sharding,
    pub deadline: Deadline,
    pub reply_to: oneshot::Sender<Result<Committed>>,
    _place: Place,
    pub span: Span,
    /// Set once it has found one of its shards moving: when it is to give up.
    patience: Option<Deadline>,
    /// The same, once it has met a lock.
    pub lock_patience: Option<Deadline>,
}

impl Queued for Job {
    fn shards(&self) -> &[Shard] {
        &self.write.shards
    }

    fn bytes(&self) -> usize {
        self.write.request_bytes
    }

    fn locks(&self) -> impl Iterator<Item = Lock> {
        let shards = self.write.shards.iter().copied().map(Lock::Shard);
        let has_rows = |id: &_| self.write.shards.contains(&self.sharding.shard(*id));
        shards.chain(self.write.ids().into_iter().filter(has_rows).map(Lock::Id))
    }
}

pub fn submit(mirror: &LeaderMirror, write: Write, deadline: Deadline) -> Result<Ticket> {
    let _place = mirror.source().pending_writes.enter(write.home)?;
    let (reply_to, ticket) = mirror.source().of(write.home).ticket(deadline);
    let (span, patience, lock_patience) = (trace::current(), None, None);
    let sharding = mirror.catalog().sharding;
    enqueue(
        mirror,
        Job { write, sharding, deadline, reply_to, _place, span, patience, lock_patience },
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
pub(super) async fn follow_move(mirror: LeaderMirror, jobs: Vec<Job>, error: Error) {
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
pub(super) struct Lane {
    pub mirror: LeaderMirror,
    pub database: Arc<Database>,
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
        let mut finished: Option<(BTreeSet<Shard>, Blocked)> = None;
        loop {
            let group = {
                let mut state = self.database.lanes.0.lock();
                let is_first = finished.is_none();
                match finished.take() {
                    Some((shards, blocked)) => {
                        self.finish(&mut state, &shards, blocked, &BTreeSet::new())
                    }
                    None => state.starting_lanes -= 1,
                }
                let is_needed = is_first || state.lanes == 1 || state.queue.len() > WRITES_PER_LANE;
                let group = is_needed.then(|| state.queue.next_group()).flatten();
                state.lanes -= usize::from(group.is_none());
                group
            };
            let Some(group) = group else { return };
            let mut committed = pin!(self.commit_group(group.writes, false));
            finished = loop {
                match tokio::time::timeout(SLOW, &mut committed).await {
                    Ok(blocked) => break Some((group.shards, blocked)),
                    Err(_) => self.clone().open(&mut self.database.lanes.0.lock()),
                }
            };
        }
    }

    fn finish(
        &self,
        state: &mut State,
        shards: &BTreeSet<Shard>,
        blocked: Blocked,
        tried: &BTreeSet<Lock>,
    ) {
        let has_met_locks = !blocked.locks.is_empty();
        state.queue.block(blocked.jobs, blocked.locks, tried);
        state.queue.finish(shards);
        if has_met_locks && !std::mem::replace(&mut state.has_retry_lane, true) {
            tokio::spawn(self.clone().retry());
        }
    }

    async fn retry(self) {
        loop {
            tokio::time::sleep(RETRY_PAUSE).await;
            let retry = {
                let mut state = self.database.lanes.0.lock();
                state.has_retry_lane = state.queue.has_blocked();
                let retry = state.queue.next_retry();
                if !state.has_retry_lane {
                    state.queue.forget_locks();
                }
                self.wake(&mut state);
                if !state.has_retry_lane {
                    return;
                }
                retry
            };
            let Some((group, tried)) = retry else { continue };
            let blocked = self.commit_group(group.writes, true).await;
            let mut state = self.database.lanes.0.lock();
            self.finish(&mut state, &group.shards, blocked, &tried);
            self.wake(&mut state);
        }
    }

    /// Other writes may have waited for the shards of a retry, or for a lock that has gone.
    fn wake(&self, state: &mut State) {
        if state.lanes == 0 {
            self.clone().open(state);
        }
    }
}
