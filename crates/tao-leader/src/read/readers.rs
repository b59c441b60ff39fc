//! The read queues of one database. Each kind of read has its own workers, so that no kind can
//! starve another.

use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};
use std::time::Duration;

use futures_util::FutureExt;
use tao_model::{Catalog, Mark, Query, Reading, Result, Update};
use tao_rpc::Deadline;
use tao_store::{Skimmed, Store, StoreError, Term};
use tokio::sync::watch;

use super::batcher::{Batcher, Limits};
use crate::topology::limiter::Limiter;

const PULL_WORKERS: usize = 2;
const BATCH: usize = 128;
/// A heavy read is weighed in rows, and this many bytes count as one row.
const ROW_BYTES: usize = 256;
const HEAVY_BATCH_ROWS: usize = 8192;

pub struct Readers {
    /// Every miss starts here. A heavy miss is only measured here, and is then queued in `heavy`.
    light: Arc<Batcher<Query, Skimmed>>,
    heavy: Arc<Batcher<Query, Reading>>,
    pulls: Arc<Batcher<Mark, Update>>,
    terms: Arc<Batcher<(), Option<Term>>>,
    fills: Arc<AtomicU64>,
}

impl Readers {
    /// A miss waits up to `wait` for a worker, and up to `answer_timeout` for its answer.
    pub fn new(
        store: &Arc<dyn Store>,
        limiter: &Arc<Limiter>,
        catalog: watch::Receiver<Arc<Catalog>>,
        wait: Duration,
        answer_timeout: Duration,
    ) -> Self {
        let fills = Arc::<AtomicU64>::default();
        let [skimmer, reader, puller, checker] = [(); 4].map(|()| Arc::clone(store));
        let (counter, current) = (Arc::clone(&fills), catalog.clone());
        let skim = move |queries: Vec<Query>| {
            counter.fetch_add(queries.len() as u64, Ordering::Relaxed);
            let (store, catalog) = (Arc::clone(&skimmer), Arc::clone(&current.borrow()));
            async move {
                match store.skim(&catalog, &queries).await {
                    // The list is short, but its fields are large.
                    Err(StoreError::TooLarge) if queries.len() == 1 => {
                        Ok(vec![Skimmed::Heavy { rows: HEAVY_BATCH_ROWS, bytes: 0 }])
                    }
                    skimmed => skimmed,
                }
            }
            .boxed()
        };
        let read = move |queries: Vec<Query>| {
            let (store, catalog) = (Arc::clone(&reader), Arc::clone(&catalog.borrow()));
            async move { store.read(&catalog, &queries).await }.boxed()
        };
        let pull = move |marks: Vec<Mark>| {
            let store = Arc::clone(&puller);
            async move { store.tail(&marks).await }.boxed()
        };
        let term = move |askers: Vec<()>| {
            let store = Arc::clone(&checker);
            async move {
                let status = store.replication_status().await?;
                Ok(vec![status.is_writable_primary().then_some(status.term); askers.len()])
            }
            .boxed()
        };
        let heavy_workers = (store.max_readers() / 4).max(1);
        let workers = store.max_readers().saturating_sub(PULL_WORKERS + heavy_workers).max(1);
        let light = Limits { workers, batch: BATCH, wait, answer_timeout };
        let heavy = Limits { workers: heavy_workers, batch: HEAVY_BATCH_ROWS, ..light };
        // Cache hits depend on pulls, and pulls are few, so pulls are the last to be refused.
        let pulls = Limits { workers: PULL_WORKERS, wait: answer_timeout, ..light };
        let terms = Limits { workers: 1, batch: 4096, ..pulls };
        Self {
            light: Batcher::new(light, limiter, Box::new(skim)),
            heavy: Batcher::new(heavy, limiter, Box::new(read)),
            pulls: Batcher::new(pulls, limiter, Box::new(pull)),
            terms: Batcher::new(terms, limiter, Box::new(term)),
            fills,
        }
    }

    pub async fn read(&self, query: &Query, deadline: Deadline) -> Result<Reading> {
        match self.light.ask(query.clone(), 1, deadline).await? {
            Skimmed::Answered(reading) => Ok(reading),
            Skimmed::Heavy { rows, bytes } => {
                self.heavy.ask(query.clone(), rows + bytes / ROW_BYTES, deadline).await
            }
        }
    }

    /// The next changes after a mark, from the log.
    pub async fn tail(&self, after: Mark) -> Result<Update> {
        self.pulls.ask(after, 1, Deadline::NONE).await
    }

    /// The server's term, if it is writable and on record as the primary at this moment.
    pub async fn term_as_primary(&self) -> Result<Option<Term>> {
        self.terms.ask((), 1, Deadline::NONE).await
    }

    /// How many misses have gone to the database.
    pub fn fills(&self) -> u64 {
        self.fills.load(Ordering::Relaxed)
    }
}
