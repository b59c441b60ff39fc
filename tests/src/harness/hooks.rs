//! A real store, wrapped so that a test can count, pause and break its calls.

use std::collections::BTreeSet;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering::SeqCst};

use async_trait::async_trait;
use parking_lot::Mutex;
use tao_model::{Catalog, Mark, Query, Reading, Shard, Update};
use tao_store::{Effects, Needs, Result, Rows, SqlStore, Store, StoreError, Transaction};
use tokio::sync::watch;

#[derive(Clone, Copy)]
pub enum CommitFault {
    /// The transaction commits, but the leader sees an error.
    LoseReply,
    /// The transaction is rolled back, and the leader sees the same error.
    LoseRequest,
}

#[derive(Default)]
pub struct Hooks {
    /// Holds reads after they have taken their snapshot.
    pub reads: Gate,
    /// Holds transactions just before they commit.
    pub commits: Gate,
    pub queries: AtomicUsize,
    pub fail_reads: AtomicBool,
    pub next_commit: Mutex<Option<CommitFault>>,
}

#[derive(Default)]
pub struct Gate {
    is_closed: watch::Sender<bool>,
    arrivals: AtomicUsize,
}

impl Gate {
    pub fn close(&self) {
        self.arrivals.store(0, SeqCst);
        self.is_closed.send_replace(true);
    }

    pub fn open(&self) {
        self.is_closed.send_replace(false);
    }

    /// How many calls have come since the gate was last closed.
    pub fn arrivals(&self) -> usize {
        self.arrivals.load(SeqCst)
    }

    pub async fn reached(&self) {
        super::eventually("a call reaches the gate", async || self.arrivals() > 0).await;
    }

    async fn pass(&self) {
        self.arrivals.fetch_add(1, SeqCst);
        self.is_closed.subscribe().wait_for(|is_closed| !is_closed).await.unwrap();
    }
}

pub struct Hooked<T> {
    pub inner: T,
    pub hooks: Arc<Hooks>,
}

fn injected() -> StoreError {
    StoreError::Unavailable("injected".into())
}

#[async_trait]
impl Store for Hooked<SqlStore> {
    fn max_readers(&self) -> usize {
        self.inner.max_readers()
    }

    fn max_writers(&self) -> usize {
        self.inner.max_writers()
    }

    async fn catalog(&self, known_version: Option<u64>) -> Result<Option<Catalog>> {
        self.inner.catalog(known_version).await
    }

    async fn read(&self, catalog: &Catalog, queries: &[Query]) -> Result<Vec<Reading>> {
        self.hooks.queries.fetch_add(queries.len(), SeqCst);
        let readings = self.inner.read(catalog, queries).await;
        self.hooks.reads.pass().await;
        if self.hooks.fail_reads.load(SeqCst) { Err(injected()) } else { readings }
    }

    async fn heads(&self) -> Result<Vec<Update>> {
        self.inner.heads().await
    }

    async fn tail(&self, marks: &[Mark]) -> Result<Vec<Update>> {
        self.inner.tail(marks).await
    }

    async fn begin(&self, shards: &BTreeSet<Shard>) -> Result<Box<dyn Transaction>> {
        Ok(Box::new(Hooked {
            inner: self.inner.begin(shards).await?,
            hooks: Arc::clone(&self.hooks),
        }))
    }

    async fn start_epoch(&self, now_us: u64) -> Result<()> {
        self.inner.start_epoch(now_us).await
    }

    async fn trim(
        &self,
        shard: Shard,
        log_before_ms: i64,
        receipts_before_ms: i64,
    ) -> Result<bool> {
        self.inner.trim(shard, log_before_ms, receipts_before_ms).await
    }
}

#[async_trait]
impl Transaction for Hooked<Box<dyn Transaction>> {
    fn marks(&self) -> &[Mark] {
        self.inner.marks()
    }

    async fn load(&mut self, catalog: &Catalog, needs: &Needs) -> Result<Rows> {
        self.inner.load(catalog, needs).await
    }

    async fn commit_id_at(&mut self, mark: Mark) -> Result<Option<u64>> {
        self.inner.commit_id_at(mark).await
    }

    async fn apply(&mut self, catalog: &Catalog, effects: &Effects) -> Result<()> {
        self.inner.apply(catalog, effects).await
    }

    async fn commit(self: Box<Self>) -> Result<()> {
        self.hooks.commits.pass().await;
        let fault = self.hooks.next_commit.lock().take();
        match fault {
            None => self.inner.commit().await,
            Some(CommitFault::LoseReply) => self.inner.commit().await.and(Err(injected())),
            Some(CommitFault::LoseRequest) => Err(injected()),
        }
    }
}
