//! Which database holds which shard, according to one version of the catalog.

use std::sync::Arc;
use std::sync::atomic::Ordering;

use tao_model::layout::{DatabasePlan, Region};
use tao_model::{Address, Catalog, Shard};
use tao_proto::{peer, v1};
use tao_store::{Store, StoreError};
use tokio::sync::watch;

use super::database::Database;
use crate::LeaderOptions;
use crate::replication::role::Role;

pub struct Placement {
    pub catalog: Arc<Catalog>,
    /// In the order of the catalog's layout.
    pub databases: Vec<Arc<Database>>,
    /// The databases of which this leader's region has no copy.
    far: Vec<Arc<Database>>,
}

/// Opens the databases that a catalog names.
pub struct Opener {
    pub options: LeaderOptions,
    pub catalog_database: Arc<Database>,
    /// The catalog that the databases' readers use to decode rows.
    pub catalog: watch::Sender<Arc<Catalog>>,
}

impl Placement {
    pub fn of(&self, shard: Shard) -> &Arc<Database> {
        &self.databases[self.catalog.layout.database_of(shard)]
    }

    pub fn catalog_database(&self) -> &Arc<Database> {
        self.databases.iter().find(|database| database.url.is_none()).unwrap_or(&self.databases[0])
    }

    pub fn holds(&self, database: &Arc<Database>, shard: Shard) -> bool {
        Arc::ptr_eq(self.of(shard), database)
    }

    /// Whether this leader's region has no copy of the database.
    pub fn is_far_from(&self, database: &Arc<Database>) -> bool {
        self.far.iter().any(|far| Arc::ptr_eq(far, database))
    }

    /// Whether a leader of another region has a copy of the database in its own region.
    pub fn is_beside(&self, leader: &Address, database: &Arc<Database>) -> bool {
        let region = self.catalog.layout.regions.iter().find(|it| it.wan_leaders.contains(leader));
        self.plan(database).zip(region).is_some_and(|(plan, region)| has_copy(region, plan))
    }

    fn plan(&self, database: &Arc<Database>) -> Option<&DatabasePlan> {
        let mut plans = self.catalog.layout.databases.iter().zip(&self.databases);
        plans.find(|(_, found)| Arc::ptr_eq(found, database)).map(|(plan, _)| plan)
    }

    /// The database's name in the cluster file, or an empty string if there is no file.
    pub fn name(&self, database: &Arc<Database>) -> &str {
        self.plan(database).map_or("", |plan| &plan.name)
    }

    /// How messages refer to a database.
    pub fn title(&self, database: &Arc<Database>) -> String {
        match self.name(database) {
            "" => "the database".into(),
            name => format!("database {name}"),
        }
    }

    pub fn named(&self, name: &str) -> Option<&Arc<Database>> {
        self.databases.iter().find(|database| self.name(database) == name)
    }

    pub fn shards_of(&self, database: &Arc<Database>) -> Vec<Shard> {
        self.catalog.sharding.shards().filter(|shard| self.holds(database, *shard)).collect()
    }

    /// The answer to a ping. It lists the databases that are down and the primaries in this region.
    pub fn pong(&self) -> peer::Pong {
        let down = (0..).zip(&self.databases).filter(|(_, db)| db.limiter.check().is_err());
        let primacy = |db: &Arc<Database>| {
            let (database, term) = (self.name(db).into(), db.term());
            peer::Primacy { database, term: term.number, forked_ms: term.forked_ms }
        };
        let primaries = self.databases.iter().filter(|db| db.role() == Role::Primary);
        // A region that was cut off for the whole of a lost primary's term must still hear of that
        // term. Otherwise it would take its own, older copy for the primary if someone opened it.
        let lost = down.clone().map(|(_, db)| db).filter(|db| db.status.lock().is_primary());
        peer::Pong {
            down_databases: down.map(|(index, _)| index).collect(),
            primaries: primaries.map(primacy).collect(),
            lost_primaries: lost.map(primacy).collect(),
            schema_version: self.catalog.schema_version(),
            ..Default::default()
        }
    }

    pub fn stats(&self) -> Vec<v1::DatabaseStats> {
        let stats = |database: &Arc<Database>| v1::DatabaseStats {
            name: self.name(database).into(),
            up: database.limiter.check().is_ok(),
            fills: database.readers.fills(),
            max_queries: database.limiter.cap() as u32,
            queries: database.limiter.load().0,
            running_queries: database.limiter.load().1 as u32,
            pending_repairs: database.outbox.overdue_routes.load(Ordering::Relaxed),
            repaired_intents: database.outbox.redelivered.load(Ordering::Relaxed),
            overdue_commits: database.outbox.overdue_commits.load(Ordering::Relaxed),
            recovered_commits: database.outbox.recovered_commits.load(Ordering::Relaxed),
            role: <&str>::from(database.role()).into(),
            lag_ms: match database.role() {
                Role::Primary | Role::Unusable => 0,
                Role::Replica | Role::Lagging => {
                    database.status.lock().lag(database.clock.unix_ms()).as_millis() as u64
                }
            },
            relayed_calls: database.relayed_calls.load(Ordering::Relaxed),
            write_fault: database.write_health.lock().fault().unwrap_or_default().into(),
        };
        self.databases.iter().map(stats).collect()
    }
}

impl Opener {
    pub fn new(store: Arc<dyn Store>, catalog: &Catalog, options: &LeaderOptions) -> Self {
        let catalog = watch::Sender::new(Arc::new(catalog.clone()));
        let catalog_database = Arc::new(Database::new(None, store, catalog.subscribe(), options));
        Self { options: options.clone(), catalog_database, catalog }
    }

    /// Reuses a database from `known` if its URL has not changed.
    pub fn open(&self, catalog: Catalog, known: &[Arc<Database>]) -> Result<Placement, StoreError> {
        let (layout, first, mut databases) = (&catalog.layout, &self.catalog_database, Vec::new());
        let region = self.options.membership.address.as_ref().and_then(|me| layout.region_of(me));
        let mut far = Vec::new();
        for plan in &layout.databases {
            let url = &plan.copy_for(region).url;
            let database = match known.iter().find(|db| db.url.as_ref() == Some(url)) {
                _ if plan.name == layout.catalog_database => Arc::clone(first),
                Some(database) => Arc::clone(database),
                None => {
                    let (url, store) = (Some(url.clone()), first.store.sibling(url)?);
                    Arc::new(Database::new(url, store, self.catalog.subscribe(), &self.options))
                }
            };
            // All the leaders that use this copy share its `max_queries` equally.
            let users =
                layout.regions.iter().filter(|other| plan.copy_for(Some(other)).url == *url);
            let users = users.map(|region| region.leaders.len()).sum::<usize>().max(1);
            let share = plan.max_queries.map_or(usize::MAX, |max| max / users);
            database.status.lock().is_replicated = plan.is_replicated();
            database.limiter.set_cap(share.min(database.natural_cap()));
            if region.is_some_and(|region| !has_copy(region, plan)) {
                far.push(Arc::clone(&database));
            }
            databases.push(database);
        }
        if databases.is_empty() {
            first.limiter.set_cap(first.natural_cap());
            databases.push(Arc::clone(first));
        }
        Ok(Placement { catalog: Arc::new(catalog), databases, far })
    }
}

fn has_copy(region: &Region, database: &DatabasePlan) -> bool {
    database.copy_for(Some(region)).region == region.name
}
