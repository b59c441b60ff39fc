//! Wires a leader's parts together.

use std::sync::Arc;
use std::time::Duration;

use tao_model::{Catalog, Result};
use tao_node::warm::{WarmSettings, Warmer};
use tao_node::{
    Listeners, Membership, Readiness, Reporter, Stop, inspection_service, stats_service,
};
use tao_proto::peer::leader_service_server::{LeaderServiceServer, SERVICE_NAME};
use tao_proto::{PEER_MESSAGE_BYTES, v1};
use tao_store::Store;
use tokio::task::JoinSet;
use tonic::service::Routes;

use crate::Clock;
use crate::databases::{Databases, LeaderMirror};
use crate::keeper::Keeper;
use crate::service::Service;

#[derive(Clone)]
pub struct LeaderOptions {
    pub memory_bytes: usize,
    pub membership: Membership,
    pub clock: Clock,
    /// The longest that a miss waits for its turn at a database.
    pub max_wait: Duration,
    /// A replica that is further behind is passed over, if the primary's region can be reached.
    pub max_lag: Duration,
    /// For one query or transaction.
    pub db_timeout: Duration,
    /// How long a write waits for something that another session has locked.
    pub lock_timeout: Duration,
    pub feed_bytes: usize,
    pub log_retention: Duration,
    pub receipt_retention: Duration,
    /// The pause between two passes that trim the log and the receipts.
    pub trim_interval: Duration,
    /// Begins an epoch in every database whose primary is here, unless one has since its restore.
    pub restored: bool,
    pub warm: WarmSettings,
}

impl LeaderOptions {
    /// A writer that missed the reply to its commit must still find its records in the log.
    pub const MIN_LOG_RETENTION: Duration = Duration::from_mins(1);

    pub fn new(memory_bytes: usize) -> Self {
        Self {
            memory_bytes,
            membership: Membership::default(),
            clock: Clock::default(),
            max_wait: Duration::from_secs(1),
            max_lag: Duration::from_secs(3),
            db_timeout: Duration::from_secs(5),
            lock_timeout: Duration::from_secs(5),
            feed_bytes: 4 << 20,
            log_retention: Duration::from_hours(1),
            receipt_retention: Duration::from_mins(15),
            trim_interval: Duration::from_mins(1),
            restored: false,
            warm: WarmSettings::default(),
        }
    }
}

pub struct Leader {
    pub(crate) mirror: LeaderMirror,
    pub(crate) stop: Stop,
    membership: Membership,
    warmer: Arc<Warmer<Databases>>,
    _tasks: [JoinSet<()>; 2],
}

impl Leader {
    /// Starts the leader's background work, which runs until it is dropped. `store` is the
    /// database that holds the catalog.
    pub async fn start(store: Arc<dyn Store>, options: LeaderOptions) -> anyhow::Result<Arc<Self>> {
        let membership = options.membership.clone();
        let (keeper, mut keeping) = (Keeper::start(store, options).await?, JoinSet::new());
        let (mirror, warmer) = (Arc::clone(&keeper.mirror), Arc::clone(&keeper.warmer));
        let (owned, others) = keeper.share(&mirror.catalog());
        keeping.spawn(keeper.run());
        let warming = warmer.start(owned, others).await;
        Ok(Arc::new(Self {
            mirror,
            stop: Stop::default(),
            membership,
            warmer,
            _tasks: [keeping, warming],
        }))
    }

    /// Ends its streams, and saves its cache. [`Self::serve`] returns once the last call is answered.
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
        let inspected = Arc::clone(&self.mirror);
        let inspection =
            inspection_service(move || Ok(Arc::clone(&inspected)), |_| true, self.stop.clone());
        let stats = stats_service(Arc::clone(&self));
        let service =
            LeaderServiceServer::new(Service(self)).max_decoding_message_size(PEER_MESSAGE_BYTES);
        Routes::new(service).add_service(stats).add_service(inspection)
    }
}

impl Reporter for Leader {
    fn stats(&self) -> Result<v1::GetStatsResponse> {
        Ok(v1::GetStatsResponse {
            databases: self.mirror.source().placement().stats(),
            ..self.mirror.stats()
        })
    }

    fn place(&self) -> Result<(Arc<Catalog>, &Membership)> {
        Ok((Arc::clone(&self.mirror.catalog()), &self.membership))
    }
}
