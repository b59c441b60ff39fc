//! A real store, wrapped so that a test can count, pause and break its calls.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering::SeqCst};

use std::time::Duration;

use async_trait::async_trait;
use parking_lot::Mutex;
use tao_model::{
    Attempt, Atype, Catalog, Change, Intent, Item, ListKey, Mark, Position, Query, Reading, Route,
    Scan, Scanned, Schema, Sequence, Shard, Update,
};
use tao_store::{
    CatalogStore, Effects, GraphStore, Needs, ReplicationStatus, ReplicationStore, Result, Rows,
    Skimmed, Store, StoreError, Tally, Term, Transaction, Unfinished,
};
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
    pub reads: Latch,
    /// Holds transactions just before they commit.
    pub commits: Latch,
    /// Holds the polls by which a leader hears of the other's writes.
    pub polls: Latch,
    /// Holds a change of schema between its first look for data and its fence.
    pub schema_barriers: Latch,
    /// Holds a leader that is about to adopt a new schema. It works on any database but the catalog's.
    pub adoptions: Latch,
    pub queries: AtomicUsize,
    pub catalog_reads: AtomicUsize,
    pub fail_reads: AtomicBool,
    pub next_commit: Mutex<Option<CommitFault>>,
    pub is_down: AtomicBool,
    pub stops_recovery: AtomicBool,
    /// Holds groups of writes before their transactions begin, so without any shard's lock.
    pub begins: Latch,
    /// Keeps running leaders at the catalog that they have.
    pub hide_catalog: AtomicBool,
    /// The most calls and transactions that were ever under way at once.
    pub peak_calls: AtomicUsize,
    calls: AtomicUsize,
    siblings: Mutex<BTreeMap<String, Arc<Self>>>,
}

/// Counts as a call under way until it is dropped.
struct Running(Arc<Hooks>);

impl Hooks {
    /// Those of another database, by its URL in the cluster file.
    pub fn sibling(&self, url: &str) -> Arc<Self> {
        Arc::clone(self.siblings.lock().entry(url.into()).or_default())
    }

    fn enter(self: &Arc<Self>) -> Result<Running> {
        self.peak_calls.fetch_max(self.calls.fetch_add(1, SeqCst) + 1, SeqCst);
        let running = Running(Arc::clone(self));
        if self.is_down.load(SeqCst) { Err(injected()) } else { Ok(running) }
    }
}

impl Drop for Running {
    fn drop(&mut self) {
        self.0.calls.fetch_sub(1, SeqCst);
    }
}

#[derive(Default)]
pub struct Latch(watch::Sender<LatchState>);

/// One value, so that a call which is counted after a closing is also held by it.
#[derive(Default)]
struct LatchState {
    is_closed: bool,
    arrivals: usize,
}

impl Latch {
    pub fn close(&self) {
        self.0.send_replace(LatchState { is_closed: true, arrivals: 0 });
    }

    pub fn open(&self) {
        self.0.send_modify(|state| state.is_closed = false);
    }

    /// How many calls have come since the latch was last closed.
    pub fn arrivals(&self) -> usize {
        self.0.borrow().arrivals
    }

    pub async fn reached(&self) {
        super::eventually("a call reaches the latch", async || self.arrivals() > 0).await;
    }

    async fn pass(&self) {
        let mut is_closed = false;
        self.0.send_modify(|state| {
            state.arrivals += 1;
            is_closed = state.is_closed;
        });
        if is_closed {
            self.0.subscribe().wait_for(|state| !state.is_closed).await.unwrap();
        }
    }
}

pub struct Hooked {
    inner: Arc<dyn Store>,
    hooks: Arc<Hooks>,
}

struct HookedTransaction {
    inner: Box<dyn Transaction>,
    running: Running,
}

impl Hooked {
    pub fn store(inner: Arc<dyn Store>, hooks: Arc<Hooks>) -> Arc<dyn Store> {
        Arc::new(Self { inner, hooks })
    }

    async fn run<T>(&self, call: impl Future<Output = Result<T>>) -> Result<T> {
        let _running = self.hooks.enter()?;
        call.await
    }

    async fn answer<T>(
        &self,
        read: impl Future<Output = Result<T>>,
        count: impl Fn(&T) -> usize,
    ) -> Result<T> {
        let _running = self.hooks.enter()?;
        let answers = read.await;
        self.hooks.queries.fetch_add(answers.as_ref().map_or(0, count), SeqCst);
        self.hooks.reads.pass().await;
        if self.hooks.fail_reads.load(SeqCst) { Err(injected()) } else { answers }
    }
}

fn injected() -> StoreError {
    StoreError::Unavailable("injected".into())
}

#[async_trait]
impl GraphStore for Hooked {
    fn max_readers(&self) -> usize {
        self.inner.max_readers()
    }

    fn max_writers(&self) -> usize {
        self.inner.max_writers()
    }

    async fn read(&self, catalog: &Catalog, queries: &[Query]) -> Result<Vec<Reading>> {
        self.answer(self.inner.read(catalog, queries), Vec::len).await
    }

    /// A heavy query is counted when it is read.
    async fn skim(&self, catalog: &Catalog, queries: &[Query]) -> Result<Vec<Skimmed>> {
        let answered =
            |all: &Vec<Skimmed>| all.iter().filter(|it| matches!(it, Skimmed::Answered(_))).count();
        self.answer(self.inner.skim(catalog, queries), answered).await
    }

    async fn scan(&self, catalog: &Catalog, scan: Scan) -> Result<Scanned> {
        self.run(self.inner.scan(catalog, scan)).await
    }

    async fn items(&self, shard: Shard) -> Result<BTreeSet<Item>> {
        self.run(self.inner.items(shard)).await
    }

    async fn tallies(&self, catalog: &Catalog, lists: &[ListKey]) -> Result<Vec<Tally>> {
        self.run(self.inner.tallies(catalog, lists)).await
    }

    async fn lists_of(
        &self,
        catalog: &Catalog,
        ids: &[tao_model::Id],
    ) -> Result<std::collections::BTreeMap<ListKey, u64>> {
        self.inner.lists_of(catalog, ids).await
    }

    /// Hides everything while recovery is switched off.
    async fn unfinished(&self) -> Result<Unfinished> {
        let found = self.run(self.inner.unfinished()).await?;
        Ok(if self.hooks.stops_recovery.load(SeqCst) { Unfinished::default() } else { found })
    }

    async fn delete_decisions(&self, attempts: &[Attempt]) -> Result<()> {
        self.run(self.inner.delete_decisions(attempts)).await
    }

    async fn begin(&self, shards: &BTreeSet<Shard>) -> Result<Box<dyn Transaction>> {
        let running = self.hooks.enter()?;
        Ok(Box::new(HookedTransaction { inner: self.inner.begin(shards).await?, running }))
    }

    async fn try_begin(
        &self,
        catalog: &Catalog,
        shards: (&BTreeSet<Shard>, Duration),
        needs: &Needs,
    ) -> Result<(Box<dyn Transaction>, Rows)> {
        self.hooks.begins.pass().await;
        let running = self.hooks.enter()?;
        let (inner, rows) = self.inner.try_begin(catalog, shards, needs).await?;
        Ok((Box::new(HookedTransaction { inner, running }), rows))
    }

    async fn heads(&self) -> Result<Vec<Update>> {
        self.run(self.inner.heads()).await
    }

    async fn positions(&self) -> Result<Vec<Mark>> {
        self.hooks.polls.pass().await;
        self.run(self.inner.positions()).await
    }

    async fn tail(&self, marks: &[Mark]) -> Result<Vec<Update>> {
        self.run(self.inner.tail(marks)).await
    }

    async fn logged_since(&self, after: Mark, since_ms: i64) -> Result<Vec<(Position, Change)>> {
        self.run(self.inner.logged_since(after, since_ms)).await
    }

    async fn shards_to_trim(
        &self,
        log_before_ms: i64,
        receipts_before_ms: i64,
    ) -> Result<Vec<Shard>> {
        self.run(self.inner.shards_to_trim(log_before_ms, receipts_before_ms)).await
    }

    async fn trim(
        &self,
        shards: &[Shard],
        log_before_ms: i64,
        receipts_before_ms: i64,
    ) -> Result<Vec<Shard>> {
        self.run(self.inner.trim(shards, log_before_ms, receipts_before_ms)).await
    }

    async fn intents(&self, route: Route, after: Sequence) -> Result<Vec<Intent>> {
        self.run(self.inner.intents(route, after)).await
    }

    async fn stalled_routes(&self, before_ms: i64) -> Result<Vec<Route>> {
        self.run(self.inner.stalled_routes(before_ms)).await
    }

    async fn delete_intents(&self, keys: &[(Route, Sequence)]) -> Result<()> {
        self.run(self.inner.delete_intents(keys)).await
    }
}

#[async_trait]
impl CatalogStore for Hooked {
    async fn catalog(&self, known_version: Option<u64>) -> Result<Option<Catalog>> {
        self.hooks.catalog_reads.fetch_add(1, SeqCst);
        let catalog = self.run(self.inner.catalog(known_version)).await?;
        Ok(catalog.filter(|_| known_version.is_none() || !self.hooks.hide_catalog.load(SeqCst)))
    }

    async fn save_schema(&self, old: &Catalog, schema: &Schema) -> Result<bool> {
        self.run(self.inner.save_schema(old, schema)).await
    }

    async fn prepare_tables(&self, old: &Schema, new: &Schema) -> Result<()> {
        self.run(self.inner.prepare_tables(old, new)).await
    }

    async fn raise_schema_barrier(&self, atypes: &[Atype], schema_version: u64) -> Result<()> {
        self.hooks.schema_barriers.pass().await;
        self.run(self.inner.raise_schema_barrier(atypes, schema_version)).await
    }

    async fn highest_schema_barrier(&self) -> Result<u64> {
        self.inner.highest_schema_barrier().await
    }

    async fn finalize(&self) -> Result<()> {
        self.run(self.inner.finalize()).await
    }

    fn sibling(&self, url: &str) -> Result<Arc<dyn Store>> {
        Ok(Self::store(self.inner.sibling(url)?, self.hooks.sibling(url)))
    }

    async fn verify_member(&self, catalog: &Catalog) -> Result<()> {
        self.hooks.adoptions.pass().await;
        self.run(self.inner.verify_member(catalog)).await
    }
}

#[async_trait]
impl ReplicationStore for Hooked {
    async fn replication_status(&self) -> Result<ReplicationStatus> {
        self.run(self.inner.replication_status()).await
    }

    async fn take_over(&self, now_us: u64) -> Result<()> {
        self.run(self.inner.take_over(now_us)).await
    }

    async fn start_epoch(&self, now_us: u64) -> Result<()> {
        self.run(self.inner.start_epoch(now_us)).await
    }

    async fn write_heartbeat(&self, now_ms: i64) -> Result<()> {
        self.run(self.inner.write_heartbeat(now_ms)).await
    }

    async fn fence(&self, term: Term) -> Result<bool> {
        self.run(self.inner.fence(term)).await
    }

    async fn has_lost_history(&self) -> Result<bool> {
        self.run(self.inner.has_lost_history()).await
    }

    async fn unrestored_for(&self) -> Result<Option<Duration>> {
        self.run(self.inner.unrestored_for()).await
    }
}

#[async_trait]
impl Transaction for HookedTransaction {
    fn marks(&self) -> &[Mark] {
        self.inner.marks()
    }

    async fn load(&mut self, catalog: &Catalog, needs: &Needs) -> Result<Rows> {
        self.inner.load(catalog, needs).await
    }

    async fn length(&mut self, catalog: &Catalog, list: ListKey) -> Result<u64> {
        self.inner.length(catalog, list).await
    }

    async fn commit_id_at(&mut self, mark: Mark) -> Result<Option<u64>> {
        self.inner.commit_id_at(mark).await
    }

    async fn apply(&mut self, catalog: &Catalog, effects: &Effects) -> Result<()> {
        self.inner.apply(catalog, effects).await
    }

    async fn commit(self: Box<Self>) -> Result<()> {
        let hooks = &self.running.0;
        hooks.commits.pass().await;
        let fault = hooks.next_commit.lock().take();
        match fault {
            None => self.inner.commit().await,
            Some(CommitFault::LoseReply) => self.inner.commit().await.and(Err(injected())),
            Some(CommitFault::LoseRequest) => Err(injected()),
        }
    }
}
