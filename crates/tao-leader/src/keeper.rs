//! Keeps a leader in step with the catalog: opens the databases that the layout names, runs the
//! background work of each, and gives the cache's memory to the shards that this leader serves.

use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, bail};
use futures_util::future::join_all;
use tao_model::{Address, Catalog, Shard, owner};
use tao_node::Mirror;
use tao_node::warm::Warmer;
use tao_store::{Store, StoreError};
use tokio::sync::watch;
use tokio::task::JoinSet;

use crate::database::Database;
use crate::databases::{Databases, LeaderMirror, Placement};
use crate::regions::Regions;
use crate::tailer::Tailer;
use crate::{LeaderOptions, Unreachable, heartbeat, replication, restored, trimmer, write};

const INTERVAL: Duration = Duration::from_millis(100);
/// DDL that waits for a table holds up that table's writes, so it is not tried again at once.
pub const DDL_PAUSE: Duration = Duration::from_secs(3);
/// A leader that stood in for another keeps what it cached for this long afterwards.
const STAND_IN_MEMORY: Duration = Duration::from_secs(10);

pub struct Keeper {
    pub mirror: LeaderMirror,
    pub warmer: Arc<Warmer<Databases>>,
    warming: JoinSet<()>,
    opener: Opener,
    /// Each database of the layout, with its background work.
    tended: Vec<(Arc<Database>, JoinSet<()>)>,
    regions: Regions,
    cached_shards: Vec<Shard>,
}

struct Opener {
    options: LeaderOptions,
    /// The catalog's database.
    home: Arc<Database>,
    /// The catalog that reads go by.
    catalog: watch::Sender<Arc<Catalog>>,
}

impl Keeper {
    /// Returns once every database has answered or failed. One that is down can join later, but one
    /// that is not this cluster's is an error.
    pub async fn start(store: Arc<dyn Store>, options: LeaderOptions) -> anyhow::Result<Self> {
        let catalog = store
            .catalog(None)
            .await
            .map_err(|error| Unreachable::unless_lasting("the database", &error))?;
        let catalog = catalog.context("the database has no catalog")?;
        let current = watch::Sender::new(Arc::new(catalog.clone()));
        let home = Arc::new(Database::new(None, store, current.subscribe(), &options));
        let opener = Opener { options, home, catalog: current };
        let databases =
            Databases::new(opener.place(catalog.clone(), &[])?, opener.options.feed_bytes);
        let mirror = Mirror::start(databases, catalog, &[], opener.options.memory_bytes);

        let placement = Arc::clone(&mirror.source().placement());
        let cached_shards = placement.catalog.sharding.shards().collect();
        let LeaderOptions { warm, membership, .. } = opener.options.clone();
        let (warmer, warming) =
            (Warmer::new(&mirror, "leader", warm, membership.network), JoinSet::new());
        let mut keeper = Self {
            mirror,
            warmer,
            warming,
            opener,
            tended: Vec::new(),
            regions: Regions::default(),
            cached_shards,
        };
        keeper.regions.follow_layout(&keeper.mirror, &keeper.opener.options.membership);
        keeper.regions.tried().await;
        let mut tailers: Vec<_> = placement.databases.iter().map(|db| keeper.tailer(db)).collect();
        let polls = join_all(tailers.iter_mut().map(Tailer::poll)).await;
        for ((database, mut tailer), poll) in placement.databases.iter().zip(tailers).zip(polls) {
            let (restored, mut poll) = (keeper.opener.options.restored, poll);
            // A database that joined later would miss its epoch.
            while restored && poll.as_ref().is_err_and(StoreError::is_temporary) {
                tokio::time::sleep(INTERVAL).await;
                poll = tailer.poll().await;
            }
            let poll = match poll {
                // Only now is it known whether another region has replaced this primary.
                Ok(()) if restored && database.check_primary().is_ok() => {
                    restored::begin_epoch(database).await.and(tailer.poll().await)
                }
                poll => poll,
            };
            if let Err(error) = poll
                && (restored || matches!(error, StoreError::Refused(_)))
            {
                bail!("cannot use {}: {}", placement.title(database), error.cause());
            }
            keeper.tend(database, tailer);
        }
        keeper.apportion();
        Ok(keeper)
    }

    /// The shards that this leader owns by a catalog, and the other leaders of its region.
    pub fn share(&self, catalog: &Catalog) -> (Vec<Shard>, Vec<Address>) {
        let me = self.opener.options.membership.address.as_ref();
        let leaders = me
            .and_then(|me| catalog.layout.region_of(me))
            .map_or(&[][..], |region| &region.leaders);
        let owned = catalog
            .sharding
            .shards()
            .filter(|shard| leaders.is_empty() || owner(leaders, *shard) == me);
        (owned.collect(), leaders.iter().filter(|leader| Some(*leader) != me).cloned().collect())
    }

    /// Fills the shards that this leader has gained since `old` from those who had them.
    fn warm_up(&mut self, old: &Catalog) {
        let ((had, others), (mut arriving, _)) =
            (self.share(old), self.share(&self.mirror.catalog()));
        arriving.retain(|shard| had.binary_search(shard).is_err());
        let is_listed = self
            .opener
            .options
            .membership
            .address
            .as_ref()
            .is_some_and(|me| self.mirror.catalog().layout.region_of(me).is_some());
        if is_listed && !arriving.is_empty() {
            self.apportion();
            let warmer = Arc::clone(&self.warmer);
            while self.warming.try_join_next().is_some() {}
            self.warming.spawn(async move { warmer.take_over(&arriving, &others).await });
        }
    }

    fn tailer(&self, database: &Arc<Database>) -> Tailer {
        Tailer::new(&self.mirror, database, &self.opener.options.membership)
    }

    fn tend(&mut self, database: &Arc<Database>, tailer: Tailer) {
        let (mirror, mut tasks) = (&self.mirror, JoinSet::new());
        tasks.spawn(tailer.run());
        tasks.spawn(trimmer::run(
            Arc::clone(mirror),
            Arc::clone(database),
            self.opener.options.clone(),
        ));
        tasks.spawn(write::repair(Arc::clone(mirror), Arc::clone(database)));
        tasks.spawn(write::mend(
            Arc::clone(mirror),
            Arc::clone(database),
            self.opener.options.log_retention,
        ));
        tasks.spawn(replication::run(Arc::clone(mirror), Arc::clone(database)));
        tasks.spawn(heartbeat::run(Arc::clone(mirror), Arc::clone(database)));
        self.tended.push((Arc::clone(database), tasks));
    }

    pub async fn run(mut self) {
        let mut last_cause = String::new();
        loop {
            tokio::time::sleep(INTERVAL).await;
            let refreshed = self.refresh().await;
            match &refreshed {
                // The tailer reports outages.
                Ok(()) | Err(StoreError::Unavailable(_)) => {}
                Err(error) if error.cause() == last_cause => {}
                Err(error) => {
                    last_cause = error.cause();
                    tracing::warn!("cannot adopt the newest catalog: {last_cause}");
                }
            }
            self.apportion();
            if let Err(StoreError::Locked(_)) = refreshed {
                tokio::time::sleep(DDL_PAUSE).await;
            }
        }
    }

    async fn refresh(&mut self) -> Result<(), StoreError> {
        let old = Arc::clone(&self.mirror.source().placement());
        let Database { store, gate, .. } = &*self.opener.home;
        let Some(catalog) = gate.run(store.catalog(Some(old.catalog.version))).await? else {
            return Ok(());
        };
        if catalog.cluster != old.catalog.cluster {
            return Err(StoreError::Refused("it is another cluster's".into()));
        }
        let placement = self.opener.place(catalog.clone(), &old.databases)?;
        let databases = placement.databases.clone();
        // The schema's tables must exist everywhere before a write can need them. A new layout does
        // not wait for this, since calls to shards that have moved are waiting for it.
        let is_new_schema = catalog.schema_version() != old.catalog.schema_version();
        let siblings = databases.iter().filter(|db| db.url.is_some() && db.gate.check().is_ok());
        let joins = join_all(siblings.filter(|_| is_new_schema).map(async |database| {
            match database.gate.run(database.store.join(&catalog)).await {
                // The old schema serves until the table is free.
                Err(error @ StoreError::Locked(_)) => return Err(error),
                Err(error) => database.gate.set_outage(Some(error.cause())),
                Ok(()) => {}
            }
            Ok(())
        }));
        joins.await.into_iter().collect::<Result<(), _>>()?;

        if catalog.layout.version != old.catalog.layout.version {
            tracing::info!("adopted version {} of the cluster file", catalog.layout.version);
        }
        self.opener.catalog.send_replace(Arc::clone(&placement.catalog));
        self.mirror.source().set_placement(placement);
        self.mirror.set_catalog(catalog);
        self.regions.follow_layout(&self.mirror, &self.opener.options.membership);
        self.warm_up(&old.catalog);
        self.tended.retain(|(tended, _)| databases.iter().any(|db| Arc::ptr_eq(db, tended)));
        for database in &databases {
            if !old.databases.iter().any(|known| Arc::ptr_eq(known, database)) {
                self.tend(database, self.tailer(database));
            }
        }
        Ok(())
    }

    fn apportion(&mut self) {
        let (catalog, feed) = (self.mirror.catalog(), &self.mirror.source().feed);
        let (owned, _) = self.share(&catalog);
        let is_cached = |shard: &Shard| {
            owned.binary_search(shard).is_ok() || feed.was_wanted_within(*shard, STAND_IN_MEMORY)
        };
        let shards: Vec<_> = catalog.sharding.shards().filter(is_cached).collect();
        if shards != self.cached_shards {
            self.mirror.cache().apportion(&shards);
            self.cached_shards = shards;
        }
    }
}

impl Opener {
    /// The databases of a catalog: those of `known` where the URL is the same, and else new ones.
    fn place(&self, catalog: Catalog, known: &[Arc<Database>]) -> Result<Placement, StoreError> {
        let (layout, mut databases) = (&catalog.layout, Vec::new());
        let region = self.options.membership.address.as_ref().and_then(|me| layout.region_of(me));
        for plan in &layout.databases {
            let url = &plan.copy_for(region).url;
            let database = match known.iter().find(|db| db.url.as_ref() == Some(url)) {
                _ if plan.name == layout.catalog_database => Arc::clone(&self.home),
                Some(database) => Arc::clone(database),
                None => {
                    let (url, store) = (Some(url.clone()), self.home.store.sibling(url)?);
                    Arc::new(Database::new(url, store, self.catalog.subscribe(), &self.options))
                }
            };
            let users =
                layout.regions.iter().filter(|other| plan.copy_for(Some(other)).url == *url);
            let users = users.map(|region| region.leaders.len()).sum::<usize>().max(1);
            let share = plan.max_queries.map_or(usize::MAX, |max| max / users);
            database.knowledge.lock().is_replicated = plan.is_replicated();
            database.gate.set_cap(share.min(database.natural_cap()));
            databases.push(database);
        }
        if databases.is_empty() {
            self.home.gate.set_cap(self.home.natural_cap());
            databases.push(Arc::clone(&self.home));
        }
        Ok(Placement { catalog: Arc::new(catalog), databases })
    }
}
