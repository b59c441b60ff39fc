//! The `Store` of one process on one simulated server. Each call crosses the network both ways.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};
use std::time::Duration;

use async_trait::async_trait;
use rand::{random_bool, random_range};
use tao_model::{
    Attempt, Atype, Catalog, Change, Id, Intent, Item, ListKey, Mark, Position, Query, Reading,
    Route, Scan, Scanned, Schema, Sequence, Shard, Update, UpdateBody,
};
use tao_store::{
    CatalogStore, Effects, GraphStore, INTENT_PAGE, Needs, ReplicationStatus, ReplicationStore,
    Result, Rows, Skimmed, Store, StoreError, Tally, Term, Transaction, Unfinished,
};

use super::Fleet;
use super::server::{Server, Succession, unavailable};
use super::tables::{Event, Tables};
use super::transaction::{Locks, Open};
use crate::net::{Path, Process};

#[derive(Clone)]
pub struct Client {
    fleet: Arc<Fleet>,
    pub process: Arc<Process>,
    pub server: Arc<Server>,
    pub forth: Arc<Path>,
    pub back: Arc<Path>,
    under_way: Arc<AtomicUsize>,
}

/// Counts as a call or transaction under way until it is dropped.
pub struct Load(Arc<AtomicUsize>);

impl Drop for Load {
    fn drop(&mut self) {
        self.0.fetch_sub(1, Relaxed);
    }
}

impl Client {
    pub fn new(fleet: &Arc<Fleet>, process: &Arc<Process>, server: &Arc<Server>) -> Self {
        let (net, near, far) = (&process.net, &process.host, &server.host);
        Self {
            fleet: Arc::clone(fleet),
            process: Arc::clone(process),
            server: Arc::clone(server),
            forth: net.path(near, far),
            back: net.path(far, near),
            under_way: Arc::default(),
        }
    }

    fn enter(&self) -> Load {
        let under_way = self.under_way.fetch_add(1, Relaxed) + 1;
        if self.process.host.contains("leader") {
            self.fleet.peak_load.fetch_max(under_way, Relaxed);
        }
        Load(Arc::clone(&self.under_way))
    }

    /// Takes a path, and fails if the connection has been lost since the server's `boot`.
    pub async fn cross(&self, path: &Path, boot: u64) -> Result<()> {
        self.process.live().await;
        path.cross().await;
        let state = self.server.state();
        let is_dropped = state.ailments.drops_connections > 0 && random_bool(0.15);
        if !state.is_up() || state.boot != boot || is_dropped {
            return unavailable("the connection was lost");
        }
        Ok(())
    }

    pub async fn trip<T>(&self, boot: u64, work: impl Future<Output = Result<T>>) -> Result<T> {
        self.cross(&self.forth, boot).await?;
        let result = work.await;
        self.cross(&self.back, boot).await?;
        result
    }

    async fn call<T>(&self, work: impl Future<Output = Result<T>>) -> Result<T> {
        let (_load, boot) = (self.enter(), self.server.state().boot);
        self.trip(boot, work).await
    }

    fn is_cramped(&self) -> bool {
        self.server.state().ailments.is_cramped > 0
    }

    pub fn fit(&self, batch_len: usize) -> Result<()> {
        if batch_len > 1 && self.is_cramped() { Err(StoreError::TooLarge) } else { Ok(()) }
    }

    async fn look<T>(&self, look: impl FnOnce(&Tables) -> Result<T>) -> Result<T> {
        self.call(async { look(&self.server.state().tables) }).await
    }

    async fn write(&self, event: Event) -> Result<()> {
        self.call(async { self.server.check_writable().map(|()| self.server.commit(event)) }).await
    }

    async fn open(
        &self,
        shards: &BTreeSet<Shard>,
        wait: Option<Duration>,
    ) -> Result<Box<dyn Transaction>> {
        let (_load, boot) = (self.enter(), self.server.state().boot);
        let lock = async {
            self.server.check_writable()?;
            let held = match wait {
                Some(wait) => self.server.try_lock(shards, wait).await?,
                None => self.server.lock(shards).await?,
            };
            let locks = Locks { held, forth: Arc::clone(&self.forth) };
            let marks: Result<_> =
                shards.iter().map(|it| self.server.state().tables.mark(*it)).collect();
            Ok((locks, marks?))
        };
        let (locks, marks) = self.trip(boot, lock).await?;
        let (client, effects) = (self.clone(), Effects::default());
        Ok(Box::new(Open { client, boot, marks, effects, locks, _load }))
    }

    async fn succeed(&self, how: Succession, now_us: u64) -> Result<()> {
        self.call(async {
            self.server.check_writable()?;
            self.server.succeed(how, now_us).await
        })
        .await
    }
}

#[async_trait]
impl GraphStore for Client {
    fn max_readers(&self) -> usize {
        8
    }

    fn max_writers(&self) -> usize {
        4
    }

    async fn read(&self, _: &Catalog, queries: &[Query]) -> Result<Vec<Reading>> {
        self.fit(queries.len())?;
        self.call(async {
            let readings =
                queries.iter().map(|query| self.server.state().tables.read(query)).collect();
            if self.server.state().ailments.delays_reads > 0 {
                tokio::time::sleep(Duration::from_millis(random_range(0..300))).await;
            }
            readings
        })
        .await
    }

    /// The workload has no long lists, so a cramped server calls some queries heavy by chance.
    async fn skim(&self, catalog: &Catalog, queries: &[Query]) -> Result<Vec<Skimmed>> {
        let weigh = |reading| match self.is_cramped() && random_bool(0.3) {
            true => Skimmed::Heavy { rows: 1000, bytes: 0 },
            false => Skimmed::Answered(reading),
        };
        Ok(self.read(catalog, queries).await?.into_iter().map(weigh).collect())
    }

    async fn scan(&self, _: &Catalog, scan: Scan) -> Result<Scanned> {
        self.fit(scan.limit as usize)?;
        self.look(|tables| tables.scan(scan)).await
    }

    async fn items(&self, shard: Shard) -> Result<BTreeSet<Item>> {
        self.look(|tables| Ok(tables.items(shard))).await
    }

    async fn tallies(&self, _: &Catalog, lists: &[ListKey]) -> Result<Vec<Tally>> {
        self.look(|tables| {
            let tally = |list| Tally {
                count: tables.count(list),
                length: tables.entries(list).len() as u64,
            };
            Ok(lists.iter().copied().map(tally).collect())
        })
        .await
    }

    async fn lists_of(&self, _: &Catalog, ids: &[Id]) -> Result<BTreeMap<ListKey, u64>> {
        self.look(|tables| tables.lists_of(ids)).await
    }

    async fn begin(&self, shards: &BTreeSet<Shard>) -> Result<Box<dyn Transaction>> {
        self.open(shards, None).await
    }

    async fn try_begin(
        &self,
        catalog: &Catalog,
        (shards, wait): (&BTreeSet<Shard>, Duration),
        needs: &Needs,
    ) -> Result<(Box<dyn Transaction>, Rows)> {
        let mut transaction = self.open(shards, Some(wait)).await?;
        let rows = transaction.load(catalog, needs).await?;
        Ok((transaction, rows))
    }

    async fn heads(&self) -> Result<Vec<Update>> {
        self.look(|it| it.positions.keys().map(|shard| Ok(it.reset(it.mark(*shard)?))).collect())
            .await
    }

    async fn positions(&self) -> Result<Vec<Mark>> {
        self.look(|it| it.positions.keys().map(|shard| it.mark(*shard)).collect()).await
    }

    async fn tail(&self, marks: &[Mark]) -> Result<Vec<Update>> {
        let is_cramped = self.is_cramped();
        let tail = |tables: &Tables, (index, mark): (usize, &Mark)| {
            let body = UpdateBody::Changes { after: mark.position, changes: Vec::new() };
            tables
                .tail(*mark)
                .map(|whole| if index > 0 && is_cramped { Update { body, ..whole } } else { whole })
        };
        self.look(|tables| marks.iter().enumerate().map(|mark| tail(tables, mark)).collect()).await
    }

    async fn logged_since(&self, after: Mark, since_ms: i64) -> Result<Vec<(Position, Change)>> {
        self.look(|tables| {
            let recent = tables.log_after(after).filter(|(_, logged)| logged.at_ms >= since_ms);
            Ok(recent
                .take(100)
                .map(|(position, logged)| (position, logged.change.clone()))
                .collect())
        })
        .await
    }

    async fn shards_to_trim(
        &self,
        log_before_ms: i64,
        receipts_before_ms: i64,
    ) -> Result<Vec<Shard>> {
        self.look(|tables| Ok(tables.shards_to_trim(log_before_ms, receipts_before_ms))).await
    }

    async fn trim(
        &self,
        shards: &[Shard],
        log_before_ms: i64,
        receipts_before_ms: i64,
    ) -> Result<Vec<Shard>> {
        for &shard in shards {
            self.write(Event::Trim { shard, log_before_ms, receipts_before_ms }).await?;
        }
        Ok(Vec::new())
    }

    async fn intents(&self, route: Route, after: Sequence) -> Result<Vec<Intent>> {
        self.look(|tables| {
            let later = tables.intents.iter().filter(|((on, at), _)| *on == route && *at > after);
            Ok(later.take(INTENT_PAGE).map(|(_, (intent, _))| intent.clone()).collect())
        })
        .await
    }

    async fn stalled_routes(&self, before_ms: i64) -> Result<Vec<Route>> {
        self.look(|tables| {
            let old = tables.intents.iter().filter(|(_, (_, at_ms))| *at_ms < before_ms);
            Ok(old.map(|((route, _), _)| *route).collect::<BTreeSet<_>>().into_iter().collect())
        })
        .await
    }

    async fn unfinished(&self) -> Result<Unfinished> {
        self.look(|tables| {
            let locks = tables.locks.iter().map(|((shard, _), locks)| (*shard, locks.clone()));
            Ok(Unfinished {
                locks: locks.collect(),
                decisions: tables.decisions.keys().copied().collect(),
            })
        })
        .await
    }

    async fn delete_decisions(&self, attempts: &[Attempt]) -> Result<()> {
        self.write(Event::Finished(attempts.to_vec())).await
    }

    async fn delete_intents(&self, keys: &[(Route, Sequence)]) -> Result<()> {
        self.write(Event::Delivered(keys.to_vec())).await
    }
}

#[async_trait]
impl CatalogStore for Client {
    async fn catalog(&self, known_version: Option<u64>) -> Result<Option<Catalog>> {
        self.look(|it| Ok((Some(it.catalog.version) != known_version).then(|| it.catalog.clone())))
            .await
    }

    async fn save_schema(&self, old: &Catalog, schema: &Schema) -> Result<bool> {
        self.call(async {
            self.server.check_writable()?;
            let found = self.server.state().tables.catalog.clone();
            let is_next = found.schema_version() == old.schema_version();
            if is_next {
                let next = Catalog { version: found.version + 1, schema: schema.clone(), ..found };
                self.server.commit(Event::Catalog(Box::new(next)));
            }
            Ok(is_next)
        })
        .await
    }

    async fn prepare_tables(&self, _: &Schema, _: &Schema) -> Result<()> {
        self.call(async { self.server.check_writable() }).await
    }

    async fn raise_schema_barrier(&self, atypes: &[Atype], schema_version: u64) -> Result<()> {
        let shards = self.look(|tables| Ok(tables.positions.keys().copied().collect())).await?;
        let _locked = self.begin(&shards).await?;
        // The write is a statement of that transaction, so it does not count as another query.
        let barrier = Event::SchemaBarrier { atypes: atypes.to_vec(), schema_version };
        let write = async { self.server.check_writable().map(|()| self.server.commit(barrier)) };
        let boot = self.server.state().boot;
        self.trip(boot, write).await
    }

    async fn highest_schema_barrier(&self) -> Result<u64> {
        self.look(|it| {
            Ok(it.schema_barriers.iter().map(|(_, version)| *version).max().unwrap_or(0))
        })
        .await
    }

    /// Every simulated cluster is created at the newest level.
    async fn finalize(&self) -> Result<()> {
        self.call(async { self.server.check_writable() }).await
    }

    fn sibling(&self, url: &str) -> Result<Arc<dyn Store>> {
        self.fleet.store(&self.process, url.trim_start_matches("sim://"))
    }

    async fn verify_member(&self, _: &Catalog) -> Result<()> {
        self.look(|_| Ok(())).await
    }
}

#[async_trait]
impl ReplicationStore for Client {
    async fn replication_status(&self) -> Result<ReplicationStatus> {
        self.call(async { Ok(self.server.replication_status()) }).await
    }

    async fn take_over(&self, now_us: u64) -> Result<()> {
        self.succeed(Succession::Unknown, now_us).await
    }

    async fn start_epoch(&self, now_us: u64) -> Result<()> {
        self.succeed(Succession::Forked, now_us).await
    }

    async fn write_heartbeat(&self, now_ms: i64) -> Result<()> {
        self.write(Event::Beat(now_ms)).await
    }

    async fn fence(&self, term: Term) -> Result<bool> {
        self.call(async {
            self.server.change(|state| state.is_read_only |= state.tables.term == term);
            Ok(self.server.state().is_read_only)
        })
        .await
    }

    /// No simulated server is ever restored.
    async fn has_lost_history(&self) -> Result<bool> {
        self.look(|_| Ok(false)).await
    }

    async fn unrestored_for(&self) -> Result<Option<Duration>> {
        self.look(|_| Ok(None)).await
    }
}
