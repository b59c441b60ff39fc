//! Wires a leader's parts together.

use std::sync::Arc;
use std::time::Duration;

use anyhow::Context;
use tao_node::{Listeners, Mirror, Readiness, stats_service};
use tao_proto::PEER_MESSAGE_BYTES;
use tao_proto::peer::leader_service_server::{self, LeaderServiceServer};
use tao_store::Store;
use tonic::service::Routes;

use crate::database::Database;
use crate::feed::Feed;
use crate::service::Service;
use crate::write::Writer;
use crate::{tailer, trimmer};

#[derive(Clone, Copy)]
pub struct LeaderOptions {
    pub memory_bytes: usize,
    pub log_retention: Duration,
    /// The pause between two passes that trim the log and the receipts.
    pub trim_interval: Duration,
}

impl LeaderOptions {
    /// A writer that missed the reply to its commit must still find its records in the log.
    pub const MIN_LOG_RETENTION: Duration = Duration::from_mins(1);

    pub fn new(memory_bytes: usize) -> Self {
        Self {
            memory_bytes,
            log_retention: Duration::from_hours(1),
            trim_interval: Duration::from_mins(1),
        }
    }
}

pub struct Leader {
    pub(crate) mirror: Arc<Mirror<Database>>,
    pub(crate) writer: Arc<Writer>,
}

impl Leader {
    /// Starts the leader's background work, which runs until the runtime ends.
    pub async fn start(store: Arc<dyn Store>, options: LeaderOptions) -> anyhow::Result<Arc<Self>> {
        let catalog = store.catalog(None).await?.context("the database has no catalog")?;
        let heads = store.heads().await?;
        let feed = Feed::new(catalog.sharding, &heads);
        let database = Database::new(Arc::clone(&store), feed, catalog.clone());
        tokio::spawn(trimmer::run(store, catalog.sharding, options));
        let mirror = Mirror::start(database, catalog, &heads, options.memory_bytes);
        tokio::spawn(tailer::run(Arc::clone(&mirror)));
        Ok(Arc::new(Self { writer: Writer::new(Arc::clone(&mirror)), mirror }))
    }

    pub async fn serve(self: Arc<Self>, listeners: Listeners) -> anyhow::Result<()> {
        let readiness = Readiness::new(leader_service_server::SERVICE_NAME).await;
        readiness.set(true).await;
        let mirror = Arc::clone(&self.mirror);
        let service =
            LeaderServiceServer::new(Service(self)).max_decoding_message_size(PEER_MESSAGE_BYTES);
        let routes =
            Routes::new(service).add_service(stats_service(move || Ok(Arc::clone(&mirror))));
        listeners.serve(routes, readiness).await
    }
}
