//! The SQL back ends. They share every statement; [`connection`] and [`table`] hold what differs.

mod assocs;
mod catalog;
mod connection;
#[cfg(test)]
mod cost_tests;
mod log;
mod migrate;
mod objects;
mod pool;
mod read;
mod receipts;
mod table;
mod transaction;

use std::collections::BTreeSet;

use async_trait::async_trait;
use tao_model::{Catalog, Mark, Query, Reading, Shard, Update};

use self::pool::Pools;
use self::transaction::SqlTransaction;
use crate::{DatabaseUrl, Result, Store, Transaction};

pub struct SqlStore {
    pools: Pools,
}

impl SqlStore {
    /// Opens a database, creating and migrating it as needed, and adopts `schema` if one is given.
    pub async fn open(url: &DatabaseUrl, schema: Option<&str>) -> Result<Self> {
        let pools = Pools::open(url).await?;
        let mut connection = pools.setup().await?;
        migrate::run(&mut connection).await?;
        catalog::adopt(&mut connection, schema).await?;
        connection.finish_setup().await?;
        Ok(Self { pools })
    }
}

#[async_trait]
impl Store for SqlStore {
    fn max_readers(&self) -> usize {
        self.pools.max_readers()
    }

    fn max_writers(&self) -> usize {
        self.pools.max_writers()
    }

    async fn catalog(&self, known_version: Option<u64>) -> Result<Option<Catalog>> {
        let mut snapshot = self.pools.snapshot().await?;
        let catalog = catalog::load(&mut snapshot, known_version).await?;
        snapshot.commit().await.map(|()| catalog)
    }

    async fn read(&self, catalog: &Catalog, queries: &[Query]) -> Result<Vec<Reading>> {
        let mut snapshot = self.pools.snapshot().await?;
        let readings = read::answer(&mut snapshot, catalog, queries).await?;
        snapshot.commit().await.map(|()| readings)
    }

    async fn heads(&self) -> Result<Vec<Update>> {
        let mut snapshot = self.pools.snapshot().await?;
        let heads = log::heads(&mut snapshot).await?;
        snapshot.commit().await.map(|()| heads)
    }

    async fn tail(&self, marks: &[Mark]) -> Result<Vec<Update>> {
        let mut snapshot = self.pools.snapshot().await?;
        let updates = log::tail(&mut snapshot, marks).await?;
        snapshot.commit().await.map(|()| updates)
    }

    async fn begin(&self, shards: &BTreeSet<Shard>) -> Result<Box<dyn Transaction>> {
        Ok(Box::new(SqlTransaction::begin(self.pools.transaction().await?, shards).await?))
    }

    async fn start_epoch(&self, now_us: u64) -> Result<()> {
        let mut connection = self.pools.transaction().await?;
        log::start_epoch(&mut connection, now_us).await?;
        connection.commit().await
    }

    async fn trim(
        &self,
        shard: Shard,
        log_before_ms: i64,
        receipts_before_ms: i64,
    ) -> Result<bool> {
        let mut connection = self.pools.transaction().await?;
        let more_log = log::trim(&mut connection, shard, log_before_ms).await?;
        let more_receipts = receipts::trim(&mut connection, shard, receipts_before_ms).await?;
        connection.commit().await.map(|()| more_log || more_receipts)
    }
}
