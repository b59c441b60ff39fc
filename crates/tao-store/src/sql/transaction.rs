//! A write transaction: lock the shards, load what the planner needs, store what it decided.

use std::collections::BTreeSet;
use std::time::Duration;

use async_trait::async_trait;
use tao_model::{Catalog, ListKey, Mark, Shard, TimeSpan};

use super::connection::{Connection, Dialect};
use super::pool::Pools;
use super::{assocs, intents, log, objects, read, receipts, schema_barriers};
use crate::{Effects, Needs, Result, Rows, Transaction};

pub struct SqlTransaction {
    connection: Connection,
    marks: Vec<Mark>,
    /// Whether loading a row that someone else has locked fails at once.
    uses_nowait: bool,
}

impl SqlTransaction {
    /// With `wait`, this behaves like [`crate::Store::try_begin`].
    pub async fn begin(
        pools: &Pools,
        shards: &BTreeSet<Shard>,
        wait: Option<Duration>,
    ) -> Result<Self> {
        let mut connection = pools.write_transaction(wait.is_some()).await?;
        connection.limit_reads(read::BATCH_BYTES);
        let locked = match wait {
            Some(wait) => log::try_lock(&mut connection, shards, wait).await,
            None => log::lock(&mut connection, shards).await,
        };
        let positions = connection.roll_back_after(locked).await?;
        let marks = positions.into_iter().map(|(shard, position)| Mark { shard, position });
        let uses_nowait = wait.is_some() && connection.dialect() == Dialect::MySql;
        Ok(Self { connection, marks: marks.collect(), uses_nowait })
    }

    async fn load_rows(&mut self, catalog: &Catalog, needs: &Needs) -> Result<Rows> {
        let connection = &mut self.connection;
        // Do not lock these rows: they are only read, and all shards share the schema barriers.
        connection.locks_rows = false;
        let receipts = receipts::load(connection, catalog, &needs.receipts).await?;
        let schema_barriers = schema_barriers::load(connection, &needs.schema_barriers).await?;
        connection.locks_rows = self.uses_nowait;
        Ok(Rows {
            objects: objects::load(connection, catalog, &needs.objects).await?,
            assocs: assocs::load(connection, catalog, &needs.assocs, TimeSpan::ALL).await?,
            counts: assocs::counts(connection, catalog, &needs.counts).await?,
            routes: intents::load_routes(connection, &needs.routes).await?,
            receipts,
            schema_barriers,
        })
    }

    async fn save(&mut self, catalog: &Catalog, effects: &Effects) -> Result<()> {
        objects::save(&mut self.connection, catalog, effects).await?;
        assocs::save(&mut self.connection, catalog, effects).await?;
        receipts::save(&mut self.connection, catalog, effects).await?;
        intents::save(&mut self.connection, effects).await?;
        log::append(&mut self.connection, effects).await
    }
}

#[async_trait]
impl Transaction for SqlTransaction {
    fn marks(&self) -> &[Mark] {
        &self.marks
    }

    async fn load(&mut self, catalog: &Catalog, needs: &Needs) -> Result<Rows> {
        let rows = self.load_rows(catalog, needs).await;
        self.connection.roll_back_after(rows).await
    }

    async fn length(&mut self, catalog: &Catalog, list: ListKey) -> Result<u64> {
        assocs::length(&mut self.connection, catalog, list).await
    }

    async fn commit_id_at(&mut self, mark: Mark) -> Result<Option<u64>> {
        log::commit_id_at(&mut self.connection, mark).await
    }

    async fn apply(&mut self, catalog: &Catalog, effects: &Effects) -> Result<()> {
        let saved = self.save(catalog, effects).await;
        self.connection.roll_back_after(saved).await
    }

    async fn commit(self: Box<Self>) -> Result<()> {
        self.connection.commit().await
    }
}
