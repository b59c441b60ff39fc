//! Keeps a leader in step with the catalog. It opens the databases that the layout names, runs each
//! one's background jobs, and gives the cache's memory to the shards that this leader serves.

use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use anyhow::bail;
use futures_util::future::join_all;
use tao_coherence::Warmer;
use tao_model::{Address, Catalog, Shard, owner};
use tao_store::StoreError;
use tokio::task::JoinSet;

use super::database::Database;
use super::databases::Databases;
use super::placement::Opener;
use super::schema_change::DDL_PAUSE;
use crate::changelog::tailer::Tailer;
use crate::changelog::{Changelog, trimmer};
use crate::replication::remote_leaders::RemoteLeaders;
use crate::replication::{heartbeat, remote_tailer, restored};
use crate::write::commit::recovery;
use crate::write::router::Router;
use crate::write::{reconcile, redelivery};

const INTERVAL: Duration = Duration::from_millis(100);
/// After serving another leader's shard in a failover, this leader keeps its entries for this long.
const FAILOVER_MEMORY: Duration = Duration::from_secs(10);

pub struct CatalogWatcher {
    opener: Opener,
    databases: Arc<Databases>,
    changelog: Arc<Changelog>,
    router: Router,
    warmer: Arc<Warmer>,
    remote_leaders: RemoteLeaders,
    /// Each database of the layout, with its background jobs.
    jobs: Vec<(Arc<Database>, JoinSet<()>)>,
    warming: JoinSet<()>,
    cached_shards: Vec<Shard>,
}

impl CatalogWatcher {
    pub fn new(
        opener: Opener,
        databases: &Arc<Databases>,
        changelog: &Arc<Changelog>,
        router: &Router,
        warmer: &Arc<Warmer>,
    ) -> Self {
        Self {
            remote_leaders: RemoteLeaders::new(databases, &opener.options.membership),
            opener,
            databases: Arc::clone(databases),
            changelog: Arc::clone(changelog),
            router: router.clone(),
            warmer: Arc::clone(warmer),
            jobs: Vec::new(),
            warming: JoinSet::new(),
            cached_shards: databases.sharding().shards().collect(),
        }
    }

    /// Returns once every database has answered or failed. A database that is down may come up
    /// later, but a database that belongs to another cluster is an error.
    pub async fn start(&mut self) -> anyhow::Result<()> {
        self.remote_leaders.follow_layout();
        self.remote_leaders.wait_until_tried().await;
        let (placement, restored) =
            (Arc::clone(&self.databases.placement()), self.opener.options.restored);
        let mut tailers: Vec<_> = placement.databases.iter().map(|db| self.tailer(db)).collect();
        let polls = join_all(tailers.iter_mut().map(Tailer::poll)).await;
        for ((database, mut tailer), mut poll) in placement.databases.iter().zip(tailers).zip(polls)
        {
            // With `--restored`, wait: a database that came up later would miss its new epoch.
            while restored && poll.as_ref().is_err_and(StoreError::is_retryable) {
                tokio::time::sleep(INTERVAL).await;
                poll = tailer.poll().await;
            }
            // Poll first, to learn whether another region has replaced this primary.
            if restored && poll.is_ok() && database.check_primary().is_ok() {
                poll = restored::begin_epoch(database).await.and(tailer.poll().await);
            }
            if let Err(error) = poll
                && (restored || matches!(error, StoreError::Refused(_)))
            {
                bail!("cannot use {}: {}", placement.title(database), error.cause());
            }
            self.start_jobs(database, tailer);
        }
        self.apportion();
        Ok(())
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

    /// The shards that this leader owns under `catalog`, and the other leaders of its region.
    pub fn owned_shards_and_peers(&self, catalog: &Catalog) -> (Vec<Shard>, Vec<Address>) {
        let me = self.opener.options.membership.address.as_ref();
        let region = me.and_then(|me| catalog.layout.region_of(me));
        let leaders = region.map_or(&[][..], |region| &region.leaders);
        let is_owned = |shard: &Shard| leaders.is_empty() || owner(leaders, *shard) == me;
        let others = leaders.iter().filter(|leader| Some(*leader) != me).cloned();
        (catalog.sharding.shards().filter(is_owned).collect(), others.collect())
    }

    fn tailer(&self, database: &Arc<Database>) -> Tailer {
        Tailer::new(&self.databases, &self.changelog, database, &self.opener.options.membership)
    }

    fn start_jobs(&mut self, database: &Arc<Database>, tailer: Tailer) {
        let (options, mut jobs) = (&self.opener.options, JoinSet::new());
        let (all, this) = (|| Arc::clone(&self.databases), || Arc::clone(database));
        let (changelog, router) = (|| Arc::clone(&self.changelog), self.router.clone());
        jobs.spawn(tailer.run());
        jobs.spawn(trimmer::run(all(), this(), options.clone()));
        jobs.spawn(redelivery::run(all(), router.executor.dispatcher.clone(), this()));
        jobs.spawn(recovery::run((*router.executor).clone(), this()));
        jobs.spawn(reconcile::run(all(), changelog(), router, this(), options.log_retention));
        jobs.spawn(remote_tailer::run(all(), changelog(), this()));
        jobs.spawn(heartbeat::run(all(), this()));
        self.jobs.push((this(), jobs));
    }

    async fn refresh(&mut self) -> Result<(), StoreError> {
        let old = Arc::clone(&self.databases.placement());
        let Database { store, limiter, .. } = &*self.opener.catalog_database;
        let Some(catalog) = limiter.run(store.catalog(Some(old.catalog.version))).await? else {
            return Ok(());
        };
        if catalog.cluster != old.catalog.cluster {
            return Err(StoreError::Refused("it is another cluster's".into()));
        }
        let placement = self.opener.open(catalog.clone(), &old.databases)?;
        let databases = placement.databases.clone();
        // Skip this step if only the layout changed: calls to moved shards are waiting for it.
        if catalog.schema_version() != old.catalog.schema_version() {
            create_tables(&databases, &catalog).await?;
        }
        if catalog.layout.version != old.catalog.layout.version {
            tracing::info!("adopted version {} of the cluster file", catalog.layout.version);
        }
        self.opener.catalog.send_replace(Arc::clone(&placement.catalog));
        self.databases.set_placement(placement);
        self.changelog.cache.set_catalog(catalog);
        self.remote_leaders.follow_layout();
        self.warm_gained_shards(&old.catalog);
        self.jobs.retain(|(running, _)| databases.iter().any(|db| Arc::ptr_eq(db, running)));
        for database in &databases {
            if !old.databases.iter().any(|known| Arc::ptr_eq(known, database)) {
                self.start_jobs(database, self.tailer(database));
            }
        }
        Ok(())
    }

    /// Fills the shards that this leader has gained since `old` from the leaders that had them.
    fn warm_gained_shards(&mut self, old: &Catalog) {
        let new = Arc::clone(&self.changelog.cache.catalog());
        let ((had, others), (mut gained, _)) =
            (self.owned_shards_and_peers(old), self.owned_shards_and_peers(&new));
        gained.retain(|shard| had.binary_search(shard).is_err());
        let me = self.opener.options.membership.address.as_ref();
        if me.is_some_and(|me| new.layout.region_of(me).is_some()) && !gained.is_empty() {
            self.apportion();
            let warmer = Arc::clone(&self.warmer);
            while self.warming.try_join_next().is_some() {}
            self.warming.spawn(async move { warmer.warm_from_peers(&gained, &others).await });
        }
    }

    fn apportion(&mut self) {
        let Changelog { cache, feed, .. } = &*self.changelog;
        let catalog = cache.catalog();
        let (owned, _) = self.owned_shards_and_peers(&catalog);
        let is_cached = |shard: &Shard| {
            owned.binary_search(shard).is_ok() || feed.was_wanted_within(*shard, FAILOVER_MEMORY)
        };
        let shards: Vec<_> = catalog.sharding.shards().filter(is_cached).collect();
        if shards != self.cached_shards {
            cache.apportion(&shards);
            self.cached_shards = shards;
        }
    }
}

/// A new schema's tables must exist in every database before a write can need them. If a table is
/// locked, this fails, and the old schema stays in force until the table is free.
async fn create_tables(databases: &[Arc<Database>], catalog: &Catalog) -> Result<(), StoreError> {
    let siblings = databases.iter().filter(|db| db.url.is_some()).map(async |database| {
        if database.limiter.check().is_ok() {
            match database.limiter.run(database.store.verify_member(catalog)).await {
                Ok(()) => return Ok(()),
                Err(error @ StoreError::Locked(_)) => return Err(error),
                Err(error) => database.limiter.set_outage(Some(error.cause())),
            }
        }
        // The outage alone would not make the tailer create the tables later, since a poll that
        // began under the old schema may end it.
        database.missed_schema_version.store(catalog.schema_version(), Relaxed);
        Ok(())
    });
    join_all(siblings).await.into_iter().collect()
}
