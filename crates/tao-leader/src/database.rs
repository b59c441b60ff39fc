//! A region's copy of one database, as a leader uses it: its role, its gate, and the queues before it.

use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};
use std::time::Duration;

use futures_util::FutureExt;
use parking_lot::Mutex;
use tao_link::Deadline;
use tao_model::{Catalog, Error, Mark, Query, Reading, Reason, Result, Update};
use tao_store::{Skimmed, Store, StoreError, Term};
use tokio::sync::{oneshot, watch};

use crate::activity::Activity;
use crate::batcher::{Batcher, Limits};
use crate::gate::Gate;
use crate::role::{Knowledge, Role};
use crate::ticket::Ticket;
use crate::write::{Lanes, Outbox};
use crate::write_health::WriteHealth;
use crate::{Clock, LeaderOptions};

/// What an answer may take beyond its work or its wait for a lock, for the wait in a queue.
const QUEUE_TIME: Duration = Duration::from_secs(3);
/// How long a call waits for a shard that is between two databases, and how often it looks.
pub const MOVING_PATIENCE: Duration = Duration::from_secs(2);
pub const MOVING_PAUSE: Duration = Duration::from_millis(40);
const PULL_WORKERS: usize = 2;
const BATCH: usize = 128;
/// Heavy reads are weighed in rows, and this many bytes count as one.
const ROW_BYTES: usize = 256;
const HEAVY_BATCH_ROWS: usize = 8192;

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
    pub activity: Activity,
    pub write_health: Mutex<WriteHealth>,
    max_lag: Duration,
    lock_timeout: Duration,
    answer_timeout: Duration,
    /// Every miss starts here. Those that turn out to be heavy are only weighed.
    reads: Arc<Batcher<Query, Skimmed>>,
    /// These have workers of their own, so that there is always room for small reads.
    heavy_reads: Arc<Batcher<Query, Reading>>,
    pulls: Arc<Batcher<Mark, Update>>,
    /// Each is answered with the server's term, if it is writable and on record as the primary.
    checks: Arc<Batcher<(), Option<Term>>>,
}

impl Database {
    pub fn new(
        url: Option<String>,
        store: Arc<dyn Store>,
        catalog: watch::Receiver<Arc<Catalog>>,
        options: &LeaderOptions,
    ) -> Self {
        let (gate, fills) =
            (Arc::new(Gate::new(1, options.db_timeout)), Arc::<AtomicU64>::default());
        let (skimmer, counter, current) = (Arc::clone(&store), Arc::clone(&fills), catalog.clone());
        let skim = move |queries: Vec<Query>| {
            counter.fetch_add(queries.len() as u64, Ordering::Relaxed);
            let (store, catalog) = (Arc::clone(&skimmer), Arc::clone(&current.borrow()));
            async move {
                match store.skim(&catalog, &queries).await {
                    // A short list with large fields.
                    Err(StoreError::TooLarge) if queries.len() == 1 => {
                        Ok(vec![Skimmed::Heavy { rows: HEAVY_BATCH_ROWS, bytes: 0 }])
                    }
                    skimmed => skimmed,
                }
            }
            .boxed()
        };
        let (reader, puller, checker) =
            (Arc::clone(&store), Arc::clone(&store), Arc::clone(&store));
        let read = move |queries: Vec<Query>| {
            let (store, catalog) = (Arc::clone(&reader), Arc::clone(&catalog.borrow()));
            async move { store.read(&catalog, &queries).await }.boxed()
        };
        let pull = move |marks: Vec<Mark>| {
            let store = Arc::clone(&puller);
            async move { store.tail(&marks).await }.boxed()
        };
        let check = move |checks: Vec<()>| {
            let store = Arc::clone(&checker);
            async move {
                let found = store.standing().await?;
                Ok(vec![
                    (found.is_named && !found.is_read_only).then_some(found.term);
                    checks.len()
                ])
            }
            .boxed()
        };
        let answer_timeout = options.db_timeout.max(options.lock_timeout) + QUEUE_TIME;
        let heavy_workers = (store.max_readers() / 4).max(1);
        let workers = store.max_readers().saturating_sub(PULL_WORKERS + heavy_workers).max(1);
        let reads = Limits { workers, batch: BATCH, wait: options.max_wait, answer_timeout };
        let heavy_reads = Limits { workers: heavy_workers, batch: HEAVY_BATCH_ROWS, ..reads };
        // Pulls keep hits right, and are few, so they are the last to be refused.
        let pulls = Limits { workers: PULL_WORKERS, wait: answer_timeout, ..reads };
        let checks = Limits { workers: 1, batch: 4096, ..pulls };
        Self {
            reads: Batcher::new(reads, &gate, Box::new(skim)),
            heavy_reads: Batcher::new(heavy_reads, &gate, Box::new(read)),
            pulls: Batcher::new(pulls, &gate, Box::new(pull)),
            checks: Batcher::new(checks, &gate, Box::new(check)),
            activity: Activity::default(),
            write_health: Mutex::default(),
            lock_timeout: options.lock_timeout,
            answer_timeout,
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

    /// Asks the server itself whether it is still the primary in `term`, since a promotion or a
    /// switch-over may have replaced it since the last poll.
    pub async fn confirm_primary(&self, term: Term) -> Result<()> {
        let found = self.checks.ask((), 1, Deadline::NONE).await?;
        (found == Some(term)).then_some(()).ok_or_else(no_primary)
    }

    /// As of the last poll.
    pub fn term(&self) -> Term {
        self.knowledge.lock().standing.term
    }

    pub async fn read(&self, query: &Query, deadline: Deadline) -> Result<Reading> {
        match self.reads.ask(query.clone(), 1, deadline).await? {
            Skimmed::Answered(reading) => Ok(reading),
            Skimmed::Heavy { rows, bytes } => {
                self.heavy_reads.ask(query.clone(), rows + bytes / ROW_BYTES, deadline).await
            }
        }
    }

    pub fn ticket<T>(&self, deadline: Deadline) -> (oneshot::Sender<Result<T>>, Ticket<T>) {
        Ticket::new(self.answer_timeout, deadline)
    }

    /// How long a write waits for someone else's lock. A caller with more time can have more.
    pub fn lock_timeout(&self, deadline: Deadline) -> Duration {
        deadline.stretch(self.lock_timeout, QUEUE_TIME * 2)
    }

    /// Makes one call of the store, in its turn.
    pub async fn run<T>(&self, call: impl Future<Output = tao_store::Result<T>>) -> Result<T> {
        self.gate.run(call).await.map_err(|error| Error::from(&error))
    }

    pub async fn tail(&self, after: Mark) -> Result<Update> {
        self.pulls.ask(after, 1, Deadline::NONE).await
    }
}

pub fn no_primary() -> Error {
    Reason::Unreachable.because("the database's primary cannot be reached from here; retry")
}
