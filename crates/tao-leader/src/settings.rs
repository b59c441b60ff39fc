//! The settings of `tao-leader` that `tao dev` has too.

use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, anyhow};
use tao_model::Schema;
use tao_node::Membership;
use tao_node::settings::{read_file, short_time};
use tao_store::{DatabaseUrl, SqlStore, Store, StoreError};

use crate::LeaderOptions;

const CONNECT_TIMEOUT: Duration = Duration::from_secs(40);

#[derive(clap::Args)]
pub struct LeaderSettings {
    /// TOML file with the graph's types. Without it, the database's last schema stays in force
    #[arg(long, env = "TAO_SCHEMA", value_name = "FILE")]
    pub schema: Option<PathBuf>,

    /// How long changes are kept for followers that have fallen behind
    #[arg(long, env = "TAO_LOG_RETENTION", value_name = "TIME", default_value = "1h", value_parser = retention)]
    pub log_retention: Duration,

    /// The longest that a miss waits for its turn at a database, before it is refused
    #[arg(long, env = "TAO_MAX_WAIT", value_name = "TIME", default_value = "1s", value_parser = short_time)]
    pub max_wait: Duration,

    /// How far a replica may fall behind before the region with the primary is used instead
    #[arg(long, env = "TAO_MAX_LAG", value_name = "TIME", default_value = "3s", value_parser = short_time)]
    pub max_lag: Duration,

    /// Say that a database was restored from a backup, so that every cache starts afresh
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

/// Before anything is written to the database, so that another cluster's is left as it was.
pub async fn check_cluster(url: &DatabaseUrl, membership: &Membership) -> anyhow::Result<()> {
    let found = tokio::time::timeout(CONNECT_TIMEOUT, SqlStore::peek(url)).await;
    let found = found.map_err(|_| anyhow!("cannot use {url}: it does not answer"))?;
    let found = found.map_err(|error| anyhow!("cannot use {url}: {}", error.cause()))?;
    let Some(catalog) = found else {
        return membership.check_cluster(None).with_context(|| format!("cannot use {url}"));
    };
    membership.check_cluster(Some(catalog.cluster)).with_context(|| format!("cannot use {url}"))?;
    membership.check_named("leader", &catalog, |layout, me| layout.region_of(me).is_some())
}

impl LeaderSettings {
    pub fn options(&self, memory_bytes: usize, membership: Membership) -> LeaderOptions {
        let Self { log_retention, max_wait, max_lag, restored, .. } = *self;
        LeaderOptions {
            log_retention,
            max_wait,
            max_lag,
            restored,
            membership,
            ..LeaderOptions::new(memory_bytes)
        }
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
        let open = SqlStore::open(url, schema.as_deref().or(fallback_schema));
        match (tokio::time::timeout(CONNECT_TIMEOUT, open).await, &self.schema) {
            (Ok(Ok(store)), _) => {
                let stored = store.catalog(None).await.ok().flatten();
                if schema.zip(stored).is_some_and(|(given, stored)| given != stored.schema.source())
                {
                    tracing::warn!(
                        "--schema is not the schema in force; `tao schema show` prints that"
                    );
                }
                Ok(Arc::new(store))
            }
            (Ok(Err(StoreError::Schema(error))), Some(path)) => {
                Err(anyhow!("{}: {error}", path.display()))
            }
            (Ok(Err(error)), _) => Err(anyhow!("cannot use {url}: {}", error.cause())),
            (Err(_), _) => Err(anyhow!("cannot use {url}: it does not answer")),
        }
    }
}
