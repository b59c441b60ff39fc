//! One database as a leader uses it: its gate, and the queues of reads, pulls and writes before it.

use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};
use std::time::Duration;

use futures_util::FutureExt;
use tao_link::Deadline;
use tao_model::{Catalog, Mark, Query, Reading, Reason, Result, Update};
use tao_store::Store;
use tokio::sync::{oneshot, watch};

use crate::batcher::{Batcher, Limits};
use crate::gate::Gate;
use crate::write::{Lanes, Outbox};

/// Covers the wait in a queue too. Shorter than a follower's, so that it hears the real cause.
const ANSWER_TIMEOUT: Duration = Duration::from_secs(8);
const PULL_WORKERS: usize = 2;
const BATCH: usize = 128;

pub struct Database {
    /// As in the cluster file. `None` for the catalog's database, which is reached by `--db`.
    pub url: Option<String>,
    pub store: Arc<dyn Store>,
    pub gate: Arc<Gate>,
    pub lanes: Lanes,
    pub outbox: Outbox,
    pub fills: Arc<AtomicU64>,
    reads: Arc<Batcher<Query, Reading>>,
    /// One at a time, so that they cannot make a batch of others miss its time-out.
    costly_reads: Arc<Batcher<Query, Reading>>,
    pulls: Arc<Batcher<Mark, Update>>,
}

impl Database {
    pub fn new(
        url: Option<String>,
        store: Arc<dyn Store>,
        catalog: watch::Receiver<Arc<Catalog>>,
        max_wait: Duration,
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
        let workers = store.max_readers().saturating_sub(PULL_WORKERS + 1).max(1);
        let reads = Limits { workers, batch: BATCH, wait: max_wait };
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

    pub async fn read(&self, query: &Query, deadline: Deadline) -> Result<Reading> {
        let is_costly = match query {
            Query::Range { window, .. } => window.skip > 10_000,
            Query::Assocs { id2s, .. } => id2s.len() > 1000,
            _ => false,
        };
        if is_costly { &self.costly_reads } else { &self.reads }.ask(query.clone(), deadline).await
    }

    pub async fn tail(&self, after: Mark) -> Result<Update> {
        self.pulls.ask(after, Deadline::NONE).await
    }
}

/// Waits for queued work. Giving up drops the receiver, which tells the worker to skip it.
pub async fn answer_in_time<T>(receiver: oneshot::Receiver<Result<T>>) -> Result<T> {
    let answer = tokio::time::timeout(ANSWER_TIMEOUT, receiver).await.ok().and_then(Result::ok);
    answer.unwrap_or_else(|| {
        Err(Reason::Unreachable.because("the database did not answer in time; retry"))
    })
}
