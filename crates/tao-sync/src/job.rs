//! What every command of the sync starts from.

use std::sync::atomic::{AtomicI64, AtomicU64, Ordering};

use tao_client::Client;
use tao_model::Schema;

use crate::checkpoint::{Checkpoint, now_ms};
use crate::config::Config;
use crate::definition;
use crate::mapping::Mapping;
use crate::source::{Source, SourceUrl, in_time};

pub struct Job {
    pub(crate) client: Client,
    pub(crate) url: SourceUrl,
    pub(crate) config: Config,
    /// From the checkpoint that this process has last read or written.
    synced_to_ms: AtomicI64,
    rows: AtomicU64,
}

impl Job {
    pub fn new(client: &Client, url: SourceUrl, config: Config) -> Self {
        Self {
            client: client.critical().no_fill(),
            url,
            config,
            synced_to_ms: now_ms().into(),
            rows: 0.into(),
        }
    }

    /// In Prometheus's text format.
    pub fn metrics(&self) -> String {
        let seen = Checkpoint {
            synced_to_ms: self.synced_to_ms.load(Ordering::Relaxed),
            ..Checkpoint::default()
        };
        format!(
            "# HELP tao_sync_lag_seconds How far the copy is behind the side that applications write.\n\
         # TYPE tao_sync_lag_seconds gauge\ntao_sync_lag_seconds {}\n\
         # HELP tao_sync_rows_total Rows copied or applied since the last copy began.\n\
         # TYPE tao_sync_rows_total counter\ntao_sync_rows_total {}\n",
            seen.lag_seconds(),
            self.rows.load(Ordering::Relaxed)
        )
    }

    pub(crate) fn observe(&self, checkpoint: &Checkpoint) {
        self.synced_to_ms.store(checkpoint.synced_to_ms, Ordering::Relaxed);
        self.rows.store(checkpoint.rows, Ordering::Relaxed);
    }

    pub(crate) async fn checkpoint(&self) -> anyhow::Result<Checkpoint> {
        let stored = Checkpoint::read(&self.client, self.config.checkpoint_id).await?;
        Ok(stored.inspect(|it| self.observe(it)).unwrap_or_default())
    }

    pub(crate) async fn source(&self) -> anyhow::Result<Source> {
        Source::connect(&self.url).await
    }

    pub(crate) async fn schema(&self) -> anyhow::Result<Schema> {
        Ok(Schema::default().evolve(&self.client.schema().await?.source)?)
    }

    /// By the present definitions of the tables and types.
    pub(crate) async fn mapping(&self, source: &mut Source) -> anyhow::Result<Mapping> {
        Mapping::new(
            &self.config,
            &in_time(definition::read(&mut source.connection)).await?,
            &self.schema().await?,
        )
    }
}
