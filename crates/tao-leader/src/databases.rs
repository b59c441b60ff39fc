//! The cluster's databases together, as the source of the leader's mirror.

use std::sync::Arc;
use std::sync::atomic::Ordering;

use arc_swap::{ArcSwap, Guard};
use tao_link::Deadline;
use tao_model::{Catalog, Mark, Position, Query, Reading, Result, Shard, Update};
use tao_node::{Mirror, Source};
use tao_proto::v1;

use crate::database::Database;
use crate::feed::Feed;
use crate::pending::Pending;

pub type LeaderMirror = Arc<Mirror<Databases>>;

pub struct Databases {
    /// Hears of every update before the cache does, so it is never behind a position that was shown.
    pub feed: Feed,
    pub pending_writes: Pending,
    pending_reads: Pending,
    placement: ArcSwap<Placement>,
}

/// A catalog, and the databases of its layout in their order.
pub struct Placement {
    pub catalog: Arc<Catalog>,
    pub databases: Vec<Arc<Database>>,
}

impl Placement {
    pub fn of(&self, shard: Shard) -> &Arc<Database> {
        &self.databases[self.catalog.layout.database_of(shard)]
    }

    pub fn holds(&self, database: &Arc<Database>, shard: Shard) -> bool {
        Arc::ptr_eq(self.of(shard), database)
    }

    pub fn name(&self, database: &Arc<Database>) -> &str {
        let mut plans = self.catalog.layout.databases.iter().zip(&self.databases);
        plans.find(|(_, found)| Arc::ptr_eq(found, database)).map_or("", |(plan, _)| &plan.name)
    }

    /// What the log calls a database.
    pub fn title(&self, database: &Arc<Database>) -> String {
        match self.name(database) {
            "" => "the database".into(),
            name => format!("database {name}"),
        }
    }

    pub fn down_databases(&self) -> Vec<u32> {
        let down = (0..).zip(&self.databases).filter(|(_, db)| db.gate.check().is_err());
        down.map(|(index, _)| index).collect()
    }

    pub fn stats(&self) -> Vec<v1::DatabaseStats> {
        let stats = |database: &Arc<Database>| v1::DatabaseStats {
            name: self.name(database).into(),
            up: database.gate.check().is_ok(),
            fills: database.fills.load(Ordering::Relaxed),
            max_queries: database.gate.cap() as u32,
            repaired_intents: database.outbox.repaired.load(Ordering::Relaxed),
        };
        self.databases.iter().map(stats).collect()
    }
}

impl Databases {
    pub fn new(placement: Placement) -> Self {
        let sharding = placement.catalog.sharding;
        Self {
            feed: Feed::new(sharding),
            pending_writes: Pending::new("writes", sharding),
            pending_reads: Pending::new("reads", sharding),
            placement: ArcSwap::from_pointee(placement),
        }
    }

    pub fn placement(&self) -> Guard<Arc<Placement>> {
        self.placement.load()
    }

    pub fn set_placement(&self, placement: Placement) {
        self.placement.store(Arc::new(placement));
    }

    pub fn of(&self, shard: Shard) -> Arc<Database> {
        Arc::clone(self.placement().of(shard))
    }

    /// The changes after a mark: from memory if they are recent, or else from the log.
    pub async fn changes_after(&self, mark: Mark) -> Result<Update> {
        match self.feed.after(mark) {
            Some(update) => Ok(update),
            None => self.pull(mark, None).await,
        }
    }
}

impl Source for Databases {
    async fn fetch(
        &self,
        query: &Query,
        _: Position,
        _: bool,
        deadline: Deadline,
    ) -> Result<Reading> {
        let shard = self.placement().catalog.shard(query.item().id());
        let _place = self.pending_reads.enter(shard)?;
        self.of(shard).read(query, deadline).await
    }

    async fn pull(&self, after: Mark, _: Option<Position>) -> Result<Update> {
        let update = self.of(after.shard).tail(after).await?;
        self.feed.record(std::slice::from_ref(&update));
        Ok(update)
    }
}
