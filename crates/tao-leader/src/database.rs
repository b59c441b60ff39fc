//! The database as the source of the leader's mirror: misses and pulls, batched into snapshots.

use std::sync::Arc;
use std::time::Duration;

use futures_util::FutureExt;
use tao_model::{Catalog, Mark, Position, Query, Reading, Reason, Result, Update};
use tao_node::Source;
use tao_store::{Store, StoreError};
use tokio::sync::{oneshot, watch};

use crate::batcher::Batcher;
use crate::feed::Feed;

const STORE_TIMEOUT: Duration = Duration::from_secs(5);
/// Covers the wait in a queue too. Shorter than a follower's, so that it hears the real cause.
const ANSWER_TIMEOUT: Duration = Duration::from_secs(8);
const PULL_WORKERS: usize = 2;
const BATCH: usize = 128;

pub struct Database {
    pub store: Arc<dyn Store>,
    /// Hears of every update before the cache does, so it is never behind a position that was shown.
    pub feed: Feed,
    /// The catalog that reads go by. Subscriptions watch it, to end when it changes.
    pub catalog: watch::Sender<Arc<Catalog>>,
    reads: Arc<Batcher<Query, Reading>>,
    /// One at a time, so that they cannot make a batch of others miss its time-out.
    costly_reads: Arc<Batcher<Query, Reading>>,
    pulls: Arc<Batcher<Mark, Update>>,
}

impl Database {
    pub fn new(store: Arc<dyn Store>, feed: Feed, catalog: Catalog) -> Self {
        let (catalog, current) = watch::channel(Arc::new(catalog));
        let (reader, puller) = (Arc::clone(&store), Arc::clone(&store));
        let read = move |queries: Vec<Query>| {
            let (store, catalog) = (Arc::clone(&reader), Arc::clone(&current.borrow()));
            async move { in_time(store.read(&catalog, &queries)).await }.boxed()
        };
        let pull = move |marks: Vec<Mark>| {
            let store = Arc::clone(&puller);
            async move { in_time(store.tail(&marks)).await }.boxed()
        };
        Self {
            reads: Batcher::new(
                store.max_readers().saturating_sub(PULL_WORKERS + 1).max(1),
                BATCH,
                Box::new(read.clone()),
            ),
            costly_reads: Batcher::new(1, 1, Box::new(read)),
            pulls: Batcher::new(PULL_WORKERS, BATCH, Box::new(pull)),
            store,
            feed,
            catalog,
        }
    }

    /// The changes after a mark: from memory if they are recent, or else from the log.
    pub async fn changes_after(&self, mark: Mark) -> Result<Update> {
        match self.feed.after(mark) {
            Some(update) => Ok(update),
            None => self.pull(mark, None).await,
        }
    }
}

impl Source for Database {
    async fn fetch(&self, query: &Query, _: Position, _: bool) -> Result<Reading> {
        let is_costly = match query {
            Query::Range { window, .. } => window.skip > 10_000,
            Query::Assocs { id2s, .. } => id2s.len() > 1000,
            _ => false,
        };
        if is_costly { &self.costly_reads } else { &self.reads }.ask(query.clone()).await
    }

    async fn pull(&self, after: Mark, _: Option<Position>) -> Result<Update> {
        let update = self.pulls.ask(after).await?;
        self.feed.record(std::slice::from_ref(&update));
        Ok(update)
    }
}

pub async fn in_time<T>(
    work: impl Future<Output = Result<T, StoreError>>,
) -> Result<T, StoreError> {
    let timed_out = |_| Err(StoreError::Unavailable("it did not answer in time".into()));
    tokio::time::timeout(STORE_TIMEOUT, work).await.unwrap_or_else(timed_out)
}

/// Waits for queued work. Giving up drops the receiver, which tells the worker to skip it.
pub async fn answer_in_time<T>(receiver: oneshot::Receiver<Result<T>>) -> Result<T> {
    let answer = tokio::time::timeout(ANSWER_TIMEOUT, receiver).await.ok().and_then(Result::ok);
    answer.unwrap_or_else(|| {
        Err(Reason::Unreachable.because("the database did not answer in time; retry"))
    })
}
