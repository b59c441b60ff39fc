//! A write transaction: lock the shards, load what the planner needs, store what it decided.

use std::collections::BTreeSet;

use async_trait::async_trait;
use tao_model::{Catalog, ListKey, Mark, Shard, TimeSpan};

use super::connection::Connection;
use super::{assocs, fences, intents, log, objects, read, receipts};
use crate::{Effects, Needs, Result, Rows, Transaction};

pub struct SqlTransaction {
    connection: Connection,
    marks: Vec<Mark>,
}

impl SqlTransaction {
    pub async fn begin(mut connection: Connection, shards: &BTreeSet<Shard>) -> Result<Self> {
        connection.limit_reads(read::BATCH_BYTES);
        let positions = match log::lock(&mut connection, shards).await {
            Ok(positions) => positions,
            Err(error) => return connection.end_with(Err(error)).await,
        };
        let marks = positions.into_iter().map(|(shard, position)| Mark { shard, position });
        Ok(Self { connection, marks: marks.collect() })
    }
}

#[async_trait]
impl Transaction for SqlTransaction {
    fn marks(&self) -> &[Mark] {
        &self.marks
    }

    async fn load(&mut self, catalog: &Catalog, needs: &Needs) -> Result<Rows> {
        let connection = &mut self.connection;
        Ok(Rows {
            objects: objects::load(connection, catalog, &needs.objects).await?,
            assocs: assocs::load(connection, catalog, &needs.assocs, TimeSpan::ALL).await?,
            counts: assocs::counts(connection, catalog, &needs.counts).await?,
            receipts: receipts::load(connection, catalog, &needs.receipts).await?,
            routes: intents::load_routes(connection, &needs.routes).await?,
            fences: fences::load(connection, &needs.fences).await?,
        })
    }

    async fn length(&mut self, catalog: &Catalog, list: ListKey) -> Result<u64> {
        assocs::length(&mut self.connection, catalog, list).await
    }

    async fn commit_id_at(&mut self, mark: Mark) -> Result<Option<u64>> {
        log::commit_id_at(&mut self.connection, mark).await
    }

    async fn apply(&mut self, catalog: &Catalog, effects: &Effects) -> Result<()> {
        objects::save(&mut self.connection, catalog, effects).await?;
        assocs::save(&mut self.connection, catalog, effects).await?;
        receipts::save(&mut self.connection, catalog, effects).await?;
        intents::save(&mut self.connection, effects).await?;
        log::append(&mut self.connection, effects).await
    }

    async fn commit(self: Box<Self>) -> Result<()> {
        self.connection.commit().await
    }
}
