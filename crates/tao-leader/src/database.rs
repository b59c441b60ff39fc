//! A region's copy of one database, as a leader uses it: its role, its gate, and the queues before it.

use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};
use std::time::Duration;

use futures_util::FutureExt;
use parking_lot::Mutex;
use tao_link::Deadline;
use tao_model::{Catalog, Error, Mark, Query, Reading, Reason, Result, Update};
use tao_store::Store;
use tokio::sync::{oneshot, watch};

use crate::batcher::{Batcher, Limits};
use crate::gate::Gate;
use crate::role::{Knowledge, Role};
use crate::write::{Lanes, Outbox};
use crate::{Clock, LeaderOptions};

/// Covers the wait in a queue too. Shorter than a follower's, so that it hears the real cause.
const ANSWER_TIMEOUT: Duration = Duration::from_secs(8);
/// How long a call waits for a shard that is between two databases, and how often it looks.
pub const MOVING_PATIENCE: Duration = Duration::from_secs(2);
pub const MOVING_PAUSE: Duration = Duration::from_millis(40);
const PULL_WORKERS: usize = 2;
const BATCH: usize = 128;

pub struct Database {
    /// As in the cluster file. `None` for the catalog's database, which is reached by `--db`.
    pub url: Option<String>,
    pub store: Arc<dyn Store>,
    pub gate: Arc<Gate>,
    pub clock: Clock,
    pub lanes: Lanes,
    pub outbox: Outbox,
    pub fills: Arc<AtomicU64>,
    pub relayed_calls: AtomicU64,
    pub knowledge: Mutex<Knowledge>,
    max_lag: Duration,
    reads: Arc<Batcher<Query, Reading>>,
    /// One at a time, so that they cannot make a batch of others miss its time-out.
    costly_reads: Arc<Batcher<Query, Reading>>,
    pulls: Arc<Batcher<Mark, Update>>,
    /// Each is answered with whether the server is read-only.
    checks: Arc<Batcher<(), bool>>,
}

impl Database {
    pub fn new(
        url: Option<String>,
        store: Arc<dyn Store>,
        catalog: watch::Receiver<Arc<Catalog>>,
        options: &LeaderOptions,
    ) -> Self {
        let (gate, fills) = (Arc::new(Gate::new(1)), Arc::<AtomicU64>::default());
        let (reader, puller, counter) =
            (Arc::clone(&store), Arc::clone(&store), Arc::clone(&fills));
        let read = move |queries: Vec<Query>| {
            counter.fetch_add(queries.len() as u64, Ordering::Relaxed);
            let (store, catalog) = (Arc::clone(&reader), Arc::clone(&catalog.borrow()));
            async move { store.read(&catalog, &queries).await }.boxed()
        };
        let pull = move |marks: Vec<Mark>| {
            let store = Arc::clone(&puller);
            async move { store.tail(&marks).await }.boxed()
        };
        let checker = Arc::clone(&store);
        let check = move |checks: Vec<()>| {
            let store = Arc::clone(&checker);
            async move { Ok(vec![store.standing().await?.is_read_only; checks.len()]) }.boxed()
        };
        let workers = store.max_readers().saturating_sub(PULL_WORKERS + 1).max(1);
        let reads = Limits { workers, batch: BATCH, wait: options.max_wait };
        // Pulls keep hits right, and are few, so they are the last to be refused.
        let pulls = Limits { workers: PULL_WORKERS, batch: BATCH, wait: ANSWER_TIMEOUT };
        Self {
            reads: Batcher::new(reads, &gate, Box::new(read.clone())),
            costly_reads: Batcher::new(
                Limits { workers: 1, batch: 1, ..reads },
                &gate,
                Box::new(read),
            ),
            pulls: Batcher::new(pulls, &gate, Box::new(pull)),
            checks: Batcher::new(
                Limits { workers: 1, batch: 4096, ..pulls },
                &gate,
                Box::new(check),
            ),
            relayed_calls: AtomicU64::new(0),
            knowledge: Mutex::default(),
            max_lag: options.max_lag,
            clock: options.clock.clone(),
            lanes: Lanes::default(),
            outbox: Outbox::default(),
            url,
            store,
            gate,
            fills,
        }
    }

    /// The most that one leader can have under way: reads, writes, a probe and housekeeping.
    pub fn natural_cap(&self) -> usize {
        self.store.max_readers() + self.store.max_writers() + 2
    }

    pub fn role(&self) -> Role {
        match self.gate.check() {
            Ok(()) => self.knowledge.lock().role(self.clock.unix_ms(), self.max_lag),
            Err(_) => Role::Unusable,
        }
    }

    pub fn check_primary(&self) -> Result<()> {
        self.gate.check().map_err(|error| Error::from(&error))?;
        self.knowledge.lock().is_primary().then_some(()).ok_or_else(no_primary)
    }

    /// Asks the server itself, since a promotion may have shut it since the last poll.
    pub async fn confirm_primary(&self) -> Result<()> {
        let is_replicated = self.knowledge.lock().is_replicated;
        if is_replicated && self.checks.ask((), Deadline::NONE).await? {
            return Err(no_primary());
        }
        Ok(())
    }

    pub async fn read(&self, query: &Query, deadline: Deadline) -> Result<Reading> {
        let is_costly = match query {
            Query::Range { window, .. } => window.skip > 10_000,
            Query::Assocs { id2s, .. } => id2s.len() > 1000,
            _ => false,
        };
        if is_costly { &self.costly_reads } else { &self.reads }.ask(query.clone(), deadline).await
    }

    /// Makes one call of the store, in its turn.
    pub async fn run<T>(&self, call: impl Future<Output = tao_store::Result<T>>) -> Result<T> {
        self.gate.run(call).await.map_err(|error| Error::from(&error))
    }

    pub async fn tail(&self, after: Mark) -> Result<Update> {
        self.pulls.ask(after, Deadline::NONE).await
    }
}

pub fn no_primary() -> Error {
    Reason::Unreachable.because("the database's primary cannot be reached from here; retry")
}

/// Waits for queued work. Giving up drops the receiver, which tells the worker to skip it.
pub async fn answer_in_time<T>(receiver: oneshot::Receiver<Result<T>>) -> Result<T> {
    let answer = tokio::time::timeout(ANSWER_TIMEOUT, receiver).await.ok().and_then(Result::ok);
    answer.unwrap_or_else(|| {
        Err(Reason::Unreachable.because("the database did not answer in time; retry"))
    })
}
