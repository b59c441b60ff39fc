//! Wires a leader's parts together.

use std::sync::Arc;

use anyhow::Context;
use tao_coherence::{ReadThrough, Warmer, cache_stats, inspection_service};
use tao_model::{Catalog, Result};
use tao_proto::peer::leader_service_server::{LeaderServiceServer, SERVICE_NAME};
use tao_proto::{PEER_MESSAGE_BYTES, v1};
use tao_rpc::Stop;
use tao_server::{Listeners, Membership, Readiness, Reporter, stats_service};
use tao_store::Store;
use tokio::task::JoinSet;
use tonic::service::Routes;

use crate::api::exchange::Calls;
use crate::api::service::Service;
use crate::changelog::Changelog;
use crate::changelog::feed::Feed;
use crate::jobs::scheduler;
use crate::read::source::DatabaseSource;
use crate::topology::catalog_watcher::CatalogWatcher;
use crate::topology::databases::Databases;
use crate::topology::placement::Opener;
use crate::write::router::Router;
use crate::{LeaderOptions, NotReady};

pub struct Leader {
    databases: Arc<Databases>,
    changelog: Arc<Changelog>,
    router: Router,
    warmer: Arc<Warmer>,
    membership: Membership,
    stop: Stop,
    _tasks: [JoinSet<()>; 2],
}

impl Leader {
    /// Starts the leader's background work, which runs until the leader is dropped. `store` is the
    /// database that holds the catalog.
    pub async fn start(store: Arc<dyn Store>, options: LeaderOptions) -> anyhow::Result<Arc<Self>> {
        let catalog = store.catalog(None).await;
        let catalog = catalog.map_err(|error| NotReady::if_retryable("the database", &error))?;
        let catalog = catalog.context("the database has no catalog")?;
        let membership = options.membership.clone();

        let opener = Opener::new(store, &catalog, &options);
        let databases = Arc::new(Databases::new(opener.open(catalog.clone(), &[])?));
        let feed = Arc::new(Feed::new(catalog.sharding, options.feed_bytes));
        let source = Arc::new(DatabaseSource::new(&databases, &feed));
        let cache = ReadThrough::start(source.clone(), catalog, &[], options.memory_bytes);
        let warmer =
            Warmer::new(&cache, "leader", options.warm.clone(), membership.network.clone());
        let changelog = Arc::new(Changelog::new(feed, cache, source));
        let router = Router::new(&databases, &changelog);

        let mut watcher = CatalogWatcher::new(opener, &databases, &changelog, &router, &warmer);
        watcher.start().await?;
        let (owned, others) = watcher.owned_shards_and_peers(&changelog.cache.catalog());
        let mut watching = JoinSet::new();
        watching.spawn(watcher.run());
        let address = membership.address.clone();
        watching.spawn(scheduler::run(
            Arc::clone(&databases),
            Arc::clone(&changelog),
            router.clone(),
            address,
        ));
        let (_tasks, stop) = ([watching, warmer.start(owned, others).await], Stop::default());
        Ok(Arc::new(Self { databases, changelog, router, warmer, membership, stop, _tasks }))
    }

    /// Ends the streams and saves the cache. [`Self::serve`] returns after answering the last call.
    pub async fn stop(&self) {
        self.stop.request();
        self.warmer.save().await;
    }

    pub async fn serve(self: Arc<Self>, listeners: Listeners) -> anyhow::Result<()> {
        let readiness = Readiness::new(&[SERVICE_NAME]).await;
        readiness.set(true).await;
        let stop = self.stop.clone();
        listeners.serve(self.routes(), readiness, &stop).await
    }

    pub fn routes(self: Arc<Self>) -> Routes {
        let cache = Arc::clone(&self.changelog.cache);
        let inspection =
            inspection_service(move || Ok(Arc::clone(&cache)), |_| true, self.stop.clone());
        let calls = Arc::new(Calls {
            databases: Arc::clone(&self.databases),
            changelog: Arc::clone(&self.changelog),
            router: self.router.clone(),
        });
        let service =
            Service { changelog: Arc::clone(&self.changelog), calls, stop: self.stop.clone() };
        Routes::new(LeaderServiceServer::new(service).max_decoding_message_size(PEER_MESSAGE_BYTES))
            .add_service(inspection)
            .add_service(stats_service(self))
    }
}

impl Reporter for Leader {
    fn stats(&self) -> Result<v1::GetStatsResponse> {
        let databases = self.databases.placement().stats();
        Ok(v1::GetStatsResponse { databases, ..cache_stats(&self.changelog.cache) })
    }

    fn cluster(&self) -> Result<(Arc<Catalog>, &Membership)> {
        Ok((Arc::clone(&self.changelog.cache.catalog()), &self.membership))
    }
}

#[cfg(test)]
mod tests {
    use tao_model::{Attempt, Decision, Shard};
    use tao_rpc::Deadline;
    use tao_store::{DatabaseUrl, SqlStore};

    use super::*;
    use crate::write::commit::phase::Phase;

    #[tokio::test]
    async fn p9_the_decision_of_a_replaced_primary_is_not_applied() {
        let dir = tempfile::tempdir().unwrap();
        let store =
            SqlStore::open(&DatabaseUrl::sqlite(dir.path().join("tao.db")), None).await.unwrap();
        let leader = Leader::start(Arc::new(store), LeaderOptions::new(1 << 20)).await.unwrap();
        leader.databases.of(Shard(0)).status.lock().local.term.number = 5;
        let is_taken = |term| {
            let attempt = Attempt { home: Shard(0), id: uuid::Uuid::nil() };
            let part = Decision { shards: vec![Shard(1)], ..Decision::default() };
            leader
                .router
                .executor
                .run_here(Phase::Apply { attempt, part, term }, Deadline::NONE)
                .is_ok()
        };
        assert_eq!([4, 5].map(is_taken), [false, true]);
    }
}
