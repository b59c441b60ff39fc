//! The storage trait and its back ends.

mod conformance;
mod sql;
mod statements;

use std::sync::Arc;

use tao_model::*;
use tao_store::*;

use crate::harness::{Backend, Database, SCHEMA};

const LIST: ListKey = ListKey { id1: Id(u64::MAX), atype: Atype(1) };

struct Fixture {
    store: Arc<dyn Store>,
    /// The same database, as another leader has it.
    rival: Arc<dyn Store>,
    catalog: Catalog,
    shard: Shard,
}

impl Fixture {
    async fn on(backend: Backend) -> (Self, Database) {
        let database = Database::new(backend);
        let store = Arc::new(database.open(Some(SCHEMA)).await.unwrap());
        let rival = Arc::new(SqlStore::lazy(&database.url.parse().unwrap()));
        let catalog = store.catalog(None).await.unwrap().unwrap();
        (Self { store, rival, shard: catalog.shard(LIST.id1), catalog }, database)
    }

    fn simulated() -> Self {
        let catalog = Catalog {
            cluster: ClusterId(uuid::Uuid::nil()),
            sharding: Sharding::default(),
            version: 1,
            schema: Schema::default().evolve(SCHEMA).unwrap(),
            layout: Layout::default(),
            level: tao_model::FeatureLevel::NEWEST,
        };
        let store = tao_sim::lone_store(&catalog).unwrap();
        Self { rival: Arc::clone(&store), store, shard: catalog.shard(LIST.id1), catalog }
    }

    fn mark(&self, position: u64) -> Mark {
        Mark { shard: self.shard, position: Position(position) }
    }

    /// Applies changes to the shard of [`LIST`], and leaves the commit to the caller.
    async fn stage(&self, changes: Vec<Change>, mut effects: Effects) -> Box<dyn Transaction> {
        let mut transaction = self.store.begin(&[self.shard].into()).await.unwrap();
        let next = transaction.marks()[0].position.0 + 1;
        effects.log = (next..).map(|position| self.mark(position)).zip(changes).collect();
        transaction.apply(&self.catalog, &effects).await.unwrap();
        transaction
    }

    /// Adds entries whose id2 is their number, at the wall-clock time `now_ms`.
    async fn append(&self, numbers: std::ops::Range<u64>, now_ms: i64) {
        let effects = Effects { now_ms, ..Effects::default() };
        self.stage(numbers.map(addition).collect(), effects).await.commit().await.unwrap();
    }

    async fn read(&self, query: Query) -> tao_store::Result<Answer> {
        Ok(self.store.read(&self.catalog, &[query]).await?.remove(0).answer)
    }

    async fn tail(&self, after: u64) -> Update {
        self.store.tail(&[self.mark(after)]).await.unwrap().remove(0)
    }
}

fn entry(number: u64) -> Assoc {
    Assoc { id2: Id(number), time: 0, fields: Fields::default() }
}

fn addition(number: u64) -> Change {
    let key = AssocKey { list: LIST, id2: Id(number) };
    Change::Assoc(AssocChange {
        key,
        old_time: None,
        new: Some(entry(number)),
        count: number + 1,
        commit: None,
    })
}
