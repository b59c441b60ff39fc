//! A write transaction: lock the shards, load what the planner needs, store what it decided.

use std::collections::BTreeSet;
use std::time::Duration;

use async_trait::async_trait;
use tao_model::{Catalog, ListKey, Mark, Shard, limits};

use super::connection::Connection;
use super::load::load;
use super::log::Positions;
use super::pool::Pools;
use super::script::Script;
use super::{assocs, commits, intents, log, objects, read, receipts};
use crate::{Effects, Needs, Result, Rows, Transaction};

/// A commit that has been decided must never be too large to apply. Its part loads both sides of
/// each pair, and those take twice the commit's limit.
const ONE_TASK_BYTES: usize = 8 * limits::COMMIT_BYTES;

pub struct SqlTransaction {
    connection: Connection,
    marks: Vec<Mark>,
}

impl SqlTransaction {
    pub async fn begin(pools: &Pools, shards: &BTreeSet<Shard>) -> Result<Self> {
        let mut connection = pools.transaction().await?;
        connection.limit_reads(read::BATCH_BYTES);
        let locked = log::lock(&mut connection, shards).await;
        let positions = connection.roll_back_after(locked).await?;
        Ok(Self::new(connection, positions))
    }

    /// See [`crate::GraphStore::try_begin`].
    pub async fn try_begin(
        pools: &Pools,
        catalog: &Catalog,
        (shards, wait): (&BTreeSet<Shard>, Duration),
        needs: &Needs,
    ) -> Result<(Self, Rows)> {
        let mut connection = pools.write_transaction(true).await?;
        connection.limit_reads(if needs.is_one_task { ONE_TASK_BYTES } else { read::BATCH_BYTES });
        let loaded = load(&mut connection, catalog, Some((shards, wait)), needs).await;
        let (positions, rows) = connection.roll_back_after(loaded).await?;
        Ok((Self::new(connection, positions), rows))
    }

    fn new(connection: Connection, positions: Positions) -> Self {
        let marks = positions.into_iter().map(|(shard, position)| Mark { shard, position });
        Self { connection, marks: marks.collect() }
    }

    async fn save(&mut self, catalog: &Catalog, effects: &Effects) -> Result<()> {
        let mut script = Script::new(&self.connection);
        objects::save(&mut script, catalog, effects)?;
        assocs::save(&mut script, catalog, effects);
        receipts::save(&mut script, catalog, effects);
        intents::save(&mut script, effects);
        commits::save(&mut script, effects);
        log::append(&mut script, effects);
        script.write(&mut self.connection).await
    }
}

#[async_trait]
impl Transaction for SqlTransaction {
    fn marks(&self) -> &[Mark] {
        &self.marks
    }

    async fn load(&mut self, catalog: &Catalog, needs: &Needs) -> Result<Rows> {
        let loaded = load(&mut self.connection, catalog, None, needs).await;
        Ok(self.connection.roll_back_after(loaded).await?.1)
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
