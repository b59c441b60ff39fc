//! The settings of `tao-leader` that `tao dev` has too.

use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, anyhow};
use tao_model::Schema;
use tao_node::settings::read_file;
use tao_store::{DatabaseUrl, SqlStore, Store, StoreError};

use crate::{LeaderOptions, clock};

const CONNECT_TIMEOUT: Duration = Duration::from_secs(40);

#[derive(clap::Args)]
pub struct LeaderSettings {
    /// TOML file with the graph's types. Without it, the database's last schema stays in force
    #[arg(long, env = "TAO_SCHEMA", value_name = "FILE")]
    pub schema: Option<PathBuf>,

    /// How long changes are kept for followers that have fallen behind
    #[arg(long, env = "TAO_LOG_RETENTION", value_name = "TIME", default_value = "1h", value_parser = retention)]
    pub log_retention: Duration,

    /// Say that the database was restored from a backup, so that every cache starts afresh
    #[arg(long, env = "TAO_RESTORED")]
    pub restored: bool,
}

fn retention(text: &str) -> Result<Duration, &'static str> {
    let retention = humantime::parse_duration(text)
        .ok()
        .filter(|time| *time >= LeaderOptions::MIN_LOG_RETENTION);
    retention.ok_or("write a time of at least a minute, with its unit, such as 30m")
}

pub fn parse_url(text: &str) -> anyhow::Result<DatabaseUrl> {
    text.parse().map_err(|problem| anyhow!("--db: {problem}"))
}

impl LeaderSettings {
    pub fn options(&self, memory_bytes: usize) -> LeaderOptions {
        LeaderOptions { log_retention: self.log_retention, ..LeaderOptions::new(memory_bytes) }
    }

    /// The text of `--schema`, checked by itself so that a bad file never touches the database.
    pub fn read_schema(&self) -> anyhow::Result<Option<String>> {
        let Some(path) = &self.schema else { return Ok(None) };
        let source = read_file("--schema", path)?;
        Schema::default().evolve(&source).with_context(|| path.display().to_string())?;
        Ok(Some(source))
    }

    /// Opens the database with `--schema`, or else with `fallback_schema`.
    pub async fn open_store(
        &self,
        url: &DatabaseUrl,
        fallback_schema: Option<&str>,
    ) -> anyhow::Result<Arc<dyn Store>> {
        let schema = self.read_schema()?;
        let open = async {
            let store = SqlStore::open(url, schema.as_deref().or(fallback_schema)).await?;
            if self.restored {
                store.start_epoch(clock::unix_us()).await?;
            }
            Ok(store)
        };
        match (tokio::time::timeout(CONNECT_TIMEOUT, open).await, &self.schema) {
            (Ok(Ok(store)), _) => Ok(Arc::new(store)),
            (Ok(Err(StoreError::Schema(error))), Some(path)) => {
                Err(anyhow!("{}: {error}", path.display()))
            }
            (Ok(Err(error)), _) => Err(anyhow!("cannot use {url}: {}", error.cause())),
            (Err(_), _) => Err(anyhow!("cannot use {url}: it does not answer")),
        }
    }
}
