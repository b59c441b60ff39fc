//! Implements the store traits in SQL. Each method takes a connection and calls a sibling module.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;
use std::time::Duration;

use async_trait::async_trait;
use tao_model::{
    Attempt, Atype, Catalog, Change, Id, Intent, Item, ListKey, Mark, Position, Query, Reading,
    Route, Scan, Scanned, Schema, Sequence, Shard, Update,
};

use super::pool::Pools;
use super::primary::Succession;
use super::transaction::SqlTransaction;
use super::{
    assocs, catalog, commits, intents, items, log, membership, migrate, objects, primary, read,
    scan, schema_barriers, skim, trim,
};
use crate::{
    CatalogStore, DatabaseUrl, GraphStore, Needs, ReplicationStatus, ReplicationStore, Result,
    Rows, Skimmed, Store, StoreError, Tally, Term, Transaction, Unfinished,
};

pub struct SqlStore {
    pub url: DatabaseUrl,
    pub pools: Pools,
}

impl SqlStore {
    /// Opens a database, creating and migrating it as needed, and adopts `schema` if one is given.
    /// A read-only database is left unchanged, because it gets these changes from its primary.
    pub async fn open(url: &DatabaseUrl, schema: Option<&str>) -> Result<Self> {
        let pools = Pools::open(url).await?;
        let mut connection = pools.setup().await?;
        if connection.is_read_only().await? {
            migrate::require_current(&mut connection).await?;
        } else {
            migrate::run(&mut connection).await?;
            catalog::adopt(&mut connection, schema).await?;
        }
        connection.finish_setup().await?;
        Ok(Self { url: url.clone(), pools })
    }

    /// Creates a store that connects on first use, and neither creates nor migrates the database.
    pub fn lazy(url: &DatabaseUrl) -> Self {
        Self { url: url.clone(), pools: Pools::lazy(url) }
    }

    /// A database's catalog, if it has one. It changes nothing, and creates nothing.
    pub async fn peek(url: &DatabaseUrl) -> Result<Option<Catalog>> {
        let Some(pools) = Pools::open_existing(url).await? else { return Ok(None) };
        let mut snapshot = pools.snapshot().await?;
        let catalog = match migrate::format_of(&mut snapshot).await? {
            0 => None,
            1 => catalog::load_without_layout(&mut snapshot).await?,
            _ => catalog::load(&mut snapshot).await?,
        };
        snapshot.commit().await.map(|()| catalog)
    }

    async fn succeed(&self, how: Succession, now_us: u64) -> Result<()> {
        let mut connection = self.pools.transaction().await?;
        primary::record_term(&mut connection, how, now_us).await?;
        connection.commit().await
    }

    pub async fn require_catalog(&self) -> Result<Catalog> {
        let mut snapshot = self.pools.snapshot().await?;
        let catalog = catalog::require(&mut snapshot).await?;
        snapshot.commit().await.map(|()| catalog)
    }

    pub fn sibling_url(&self, url: &str) -> Result<DatabaseUrl> {
        self.url.sibling(url).map_err(|problem| StoreError::Refused(problem.into()))
    }
}

#[async_trait]
impl GraphStore for SqlStore {
    fn max_readers(&self) -> usize {
        self.url.limits.readers as usize
    }

    fn max_writers(&self) -> usize {
        match self.pools {
            Pools::MySql(_) => self.url.limits.writers as usize,
            Pools::Sqlite { .. } => 1,
        }
    }

    async fn read(&self, catalog: &Catalog, queries: &[Query]) -> Result<Vec<Reading>> {
        let mut snapshot = self.pools.snapshot().await?;
        let readings = read::answer(&mut snapshot, catalog, queries).await;
        snapshot.end_with(readings).await
    }

    async fn skim(&self, catalog: &Catalog, queries: &[Query]) -> Result<Vec<Skimmed>> {
        let mut connection = self.pools.single_reads().await?;
        let skimmed = skim::answer(&mut connection, catalog, queries).await;
        connection.end_with(skimmed).await
    }

    async fn scan(&self, catalog: &Catalog, scan: Scan) -> Result<Scanned> {
        let mut snapshot = self.pools.snapshot().await?;
        let page = scan::page(&mut snapshot, catalog, scan).await?;
        snapshot.commit().await.map(|()| page)
    }

    async fn items(&self, shard: Shard) -> Result<BTreeSet<Item>> {
        items::of(&self.pools, shard).await
    }

    async fn tallies(&self, catalog: &Catalog, lists: &[ListKey]) -> Result<Vec<Tally>> {
        let mut snapshot = self.pools.snapshot().await?;
        let shards = lists.iter().map(|list| catalog.shard(list.id1)).collect();
        log::positions(&mut snapshot, &shards).await?;
        let tallies = assocs::tallies(&mut snapshot, catalog, lists).await?;
        snapshot.commit().await.map(|()| tallies)
    }

    async fn lists_of(&self, catalog: &Catalog, ids: &[Id]) -> Result<BTreeMap<ListKey, u64>> {
        let mut snapshot = self.pools.snapshot().await?;
        let lists = async {
            log::positions(&mut snapshot, &ids.iter().map(|id| catalog.shard(*id)).collect())
                .await?;
            assocs::lists_of(&mut snapshot, catalog, ids).await
        };
        let lists = lists.await;
        snapshot.end_with(lists).await
    }

    async fn begin(&self, shards: &BTreeSet<Shard>) -> Result<Box<dyn Transaction>> {
        Ok(Box::new(SqlTransaction::begin(&self.pools, shards).await?))
    }

    async fn try_begin(
        &self,
        catalog: &Catalog,
        shards: (&BTreeSet<Shard>, Duration),
        needs: &Needs,
    ) -> Result<(Box<dyn Transaction>, Rows)> {
        let (transaction, rows) =
            SqlTransaction::try_begin(&self.pools, catalog, shards, needs).await?;
        Ok((Box::new(transaction), rows))
    }

    async fn heads(&self) -> Result<Vec<Update>> {
        let mut snapshot = self.pools.snapshot().await?;
        let heads = log::heads(&mut snapshot).await?;
        snapshot.commit().await.map(|()| heads)
    }

    async fn positions(&self) -> Result<Vec<Mark>> {
        let mut connection = self.pools.single_reads().await?;
        let positions = log::all_positions(&mut connection).await;
        let mark = |(shard, position)| Mark { shard, position };
        Ok(connection.end_with(positions).await?.into_iter().map(mark).collect())
    }

    async fn tail(&self, marks: &[Mark]) -> Result<Vec<Update>> {
        let mut snapshot = self.pools.snapshot().await?;
        let updates = log::tail(&mut snapshot, marks).await;
        snapshot.end_with(updates).await
    }

    async fn logged_since(&self, after: Mark, since_ms: i64) -> Result<Vec<(Position, Change)>> {
        let mut snapshot = self.pools.snapshot().await?;
        log::positions(&mut snapshot, &[after.shard].into()).await?;
        let changes = log::logged_since(&mut snapshot, after, since_ms).await?;
        snapshot.commit().await.map(|()| changes)
    }

    async fn shards_to_trim(
        &self,
        log_before_ms: i64,
        receipts_before_ms: i64,
    ) -> Result<Vec<Shard>> {
        let mut connection = self.pools.single_reads().await?;
        let shards = trim::shards(&mut connection, log_before_ms, receipts_before_ms).await;
        connection.end_with(shards).await
    }

    async fn trim(
        &self,
        shards: &[Shard],
        log_before_ms: i64,
        receipts_before_ms: i64,
    ) -> Result<Vec<Shard>> {
        let mut connection = self.pools.transaction().await?;
        let unfinished =
            trim::some(&mut connection, shards, log_before_ms, receipts_before_ms).await;
        connection.end_with(unfinished).await
    }

    async fn intents(&self, route: Route, after: Sequence) -> Result<Vec<Intent>> {
        let mut snapshot = self.pools.snapshot().await?;
        // Fail if the shard has moved: its missing intents would look delivered.
        log::positions(&mut snapshot, &[route.from].into()).await?;
        let intents = intents::after(&mut snapshot, route, after).await?;
        snapshot.commit().await.map(|()| intents)
    }

    async fn stalled_routes(&self, before_ms: i64) -> Result<Vec<Route>> {
        let mut connection = self.pools.single_reads().await?;
        let routes = intents::stalled_routes(&mut connection, before_ms).await;
        connection.end_with(routes).await
    }

    async fn unfinished(&self) -> Result<Unfinished> {
        let mut connection = self.pools.single_reads().await?;
        let unfinished = commits::unfinished(&mut connection).await;
        connection.end_with(unfinished).await
    }

    async fn delete_decisions(&self, attempts: &[Attempt]) -> Result<()> {
        let mut connection = self.pools.transaction().await?;
        let deleted = commits::delete_decisions(&mut connection, attempts).await;
        connection.end_with(deleted).await
    }

    async fn delete_intents(&self, keys: &[(Route, Sequence)]) -> Result<()> {
        let mut connection = self.pools.transaction().await?;
        intents::delete(&mut connection, keys).await?;
        connection.commit().await
    }
}

#[async_trait]
impl CatalogStore for SqlStore {
    async fn catalog(&self, known_version: Option<u64>) -> Result<Option<Catalog>> {
        // Leaders poll ten times a second, so check the version with one statement before loading.
        if known_version.is_some() {
            let mut connection = self.pools.single_reads().await?;
            let version = catalog::version(&mut connection).await;
            if Some(connection.end_with(version).await?) == known_version {
                return Ok(None);
            }
        }
        let mut snapshot = self.pools.snapshot().await?;
        let catalog = catalog::load(&mut snapshot).await?;
        snapshot.commit().await.map(|()| catalog)
    }

    async fn save_schema(&self, old: &Catalog, schema: &Schema) -> Result<bool> {
        let mut connection = self.pools.setup().await?;
        let found = catalog::require(&mut connection).await?;
        if found.schema_version() != old.schema_version() {
            return Ok(false);
        }
        catalog::apply_live(&mut connection, &found, schema).await?;
        connection.finish_setup().await.map(|()| true)
    }

    async fn prepare_tables(&self, old: &Schema, new: &Schema) -> Result<()> {
        let mut connection = self.pools.setup().await?;
        objects::prepare_tables(&mut connection, old, new).await?;
        connection.finish_setup().await
    }

    async fn raise_schema_barrier(&self, atypes: &[Atype], schema_version: u64) -> Result<()> {
        let mut connection = self.pools.transaction().await?;
        schema_barriers::raise(&mut connection, atypes, schema_version).await?;
        connection.commit().await
    }

    async fn highest_schema_barrier(&self) -> Result<u64> {
        let mut connection = self.pools.single_reads().await?;
        let highest = schema_barriers::highest(&mut connection).await;
        connection.end_with(highest).await
    }

    async fn finalize(&self) -> Result<()> {
        let mut connection = self.pools.setup().await?;
        catalog::finalize(&mut connection).await?;
        connection.finish_setup().await
    }

    fn sibling(&self, url: &str) -> Result<Arc<dyn Store>> {
        Ok(Arc::new(Self::lazy(&self.sibling_url(url).inspect(DatabaseUrl::warn_if_exposed)?)))
    }

    async fn verify_member(&self, catalog: &Catalog) -> Result<()> {
        let mut connection = self.pools.setup().await?;
        membership::verify(&mut connection, catalog).await?;
        connection.finish_setup().await
    }
}

#[async_trait]
impl ReplicationStore for SqlStore {
    async fn replication_status(&self) -> Result<ReplicationStatus> {
        let mut connection = self.pools.single_reads().await?;
        let status = primary::replication_status(&mut connection).await;
        connection.end_with(status).await
    }

    async fn take_over(&self, now_us: u64) -> Result<()> {
        self.succeed(Succession::Unknown, now_us).await
    }

    async fn start_epoch(&self, now_us: u64) -> Result<()> {
        self.succeed(Succession::Forked, now_us).await
    }

    async fn write_heartbeat(&self, now_ms: i64) -> Result<()> {
        let mut connection = self.pools.single_writes().await?;
        let written = primary::write_heartbeat(&mut connection, now_ms).await;
        connection.end_with(written).await
    }

    async fn fence(&self, term: Term) -> Result<bool> {
        primary::fence(&mut self.pools.single_writes().await?, term).await
    }

    async fn has_lost_history(&self) -> Result<bool> {
        let mut connection = self.pools.single_reads().await?;
        let found = log::has_lost_history(&mut connection).await;
        connection.end_with(found).await
    }

    async fn unrestored_for(&self) -> Result<Option<Duration>> {
        let mut connection = self.pools.single_reads().await?;
        let time = primary::unrestored_for(&mut connection).await;
        connection.end_with(time).await
    }
}
