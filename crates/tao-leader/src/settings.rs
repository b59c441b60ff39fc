//! The settings that `tao-leader` shares with `tao dev`.

use std::fmt::Display;
use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, anyhow};
use tao_model::{Schema, parse_timeout};
use tao_server::Membership;
use tao_server::read_file;
use tao_server::settings::memory;
use tao_store::{CatalogStore, DatabaseUrl, SqlLimits, SqlStore, Store, StoreError, within};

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

    /// How long a write's request id is remembered, so that a retry of it does nothing
    #[arg(long, env = "TAO_RECEIPT_RETENTION", value_name = "TIME", default_value = "15m", value_parser = receipt_retention)]
    pub receipt_retention: Duration,

    /// Memory for the latest changes. A follower that is further behind is served from the database
    #[arg(long, env = "TAO_FEED_MEMORY", value_name = "SIZE", default_value = "4MiB", value_parser = memory)]
    pub feed_memory: usize,

    /// How many reads may run at once on each database
    #[arg(long, env = "TAO_DB_READERS", value_name = "COUNT", default_value_t = 8, value_parser = clap::value_parser!(u32).range(1..=512))]
    pub db_readers: u32,

    /// How many write transactions may run at once on each database
    #[arg(long, env = "TAO_DB_WRITERS", value_name = "COUNT", default_value_t = 4, value_parser = clap::value_parser!(u32).range(1..=512))]
    pub db_writers: u32,

    /// The longest that a query or transaction may take
    #[arg(long, env = "TAO_DB_TIMEOUT", value_name = "TIME", default_value = "5s", value_parser = whole_seconds)]
    pub db_timeout: Duration,

    /// How long a write waits for a row or table that someone else has locked
    #[arg(long, env = "TAO_DB_LOCK_TIMEOUT", value_name = "TIME", default_value = "5s", value_parser = parse_timeout)]
    pub db_lock_timeout: Duration,

    /// The silence in a transaction after which MySQL drops this leader's connection, and frees its shards
    #[arg(long, env = "TAO_DB_SILENCE_TIMEOUT", value_name = "TIME", default_value = "3s", value_parser = whole_seconds)]
    pub db_silence_timeout: Duration,

    /// The longest that a miss waits for a permit to query a database, before it is refused
    #[arg(long, env = "TAO_MAX_WAIT", value_name = "TIME", default_value = "1s", value_parser = parse_timeout)]
    pub max_wait: Duration,

    /// How far a replica may fall behind before the region with the primary is used instead
    #[arg(long, env = "TAO_MAX_LAG", value_name = "TIME", default_value = "3s", value_parser = parse_timeout)]
    pub max_lag: Duration,

    /// Do at start what `tao cluster restore` does, unless that has been done since the last restore
    #[arg(long, env = "TAO_RESTORED")]
    pub restored: bool,
}

fn retention(text: &str) -> Result<Duration, &'static str> {
    let retention = humantime::parse_duration(text)
        .ok()
        .filter(|time| *time >= LeaderOptions::MIN_LOG_RETENTION);
    retention.ok_or("write a time of at least a minute, with its unit, such as 30m")
}

/// The API promises to remember a request id for at least ten minutes.
fn receipt_retention(text: &str) -> Result<Duration, &'static str> {
    let time = humantime::parse_duration(text).ok().filter(|time| *time >= Duration::from_mins(10));
    time.ok_or("write a time of at least ten minutes, with its unit, such as 1h")
}

fn whole_seconds(text: &str) -> Result<Duration, &'static str> {
    let time = parse_timeout(text).ok().filter(|time| time.subsec_nanos() == 0);
    time.ok_or("write whole seconds from 1s to 1m")
}

/// A database cannot be used yet, and a leader that is starting should wait for it.
#[derive(Debug, thiserror::Error)]
#[error("{0}")]
pub struct NotReady(String);

impl NotReady {
    /// Wraps a startup error: as `NotReady` if waiting may help, and as a plain error otherwise.
    pub(crate) fn if_retryable(database: impl Display, error: &StoreError) -> anyhow::Error {
        let message = format!("cannot use {database}: {}", error.cause());
        if error.is_retryable() { Self(message).into() } else { anyhow!(message) }
    }
}

pub fn parse_url(text: &str) -> anyhow::Result<DatabaseUrl> {
    text.parse().map_err(|problem| anyhow!("--db: {problem}"))
}

/// Call this before writing to the database, so that another cluster's database is left untouched.
pub async fn check_cluster(url: &DatabaseUrl, membership: &Membership) -> anyhow::Result<()> {
    let found = within(CONNECT_TIMEOUT, SqlStore::peek(url)).await;
    let found = found.map_err(|error| NotReady::if_retryable(url, &error))?;
    let Some(catalog) = found else {
        return membership.check_cluster(None).with_context(|| format!("cannot use {url}"));
    };
    membership.check_cluster(Some(catalog.cluster)).with_context(|| format!("cannot use {url}"))?;
    membership.check_named("leader", &catalog, |layout, me| layout.region_of(me).is_some())
}

impl LeaderSettings {
    pub fn options(&self, memory_bytes: usize, membership: Membership) -> LeaderOptions {
        let Self {
            log_retention, receipt_retention, db_timeout, max_wait, max_lag, restored, ..
        } = *self;
        let defaults = LeaderOptions::new(memory_bytes);
        LeaderOptions {
            receipt_retention,
            db_timeout,
            lock_timeout: self.db_lock_timeout,
            feed_bytes: self.feed_memory,
            trim_interval: defaults.trim_interval.min(log_retention / 4),
            log_retention,
            max_wait,
            max_lag,
            restored,
            membership,
            ..defaults
        }
    }

    /// Reads and validates `--schema` offline, so that a bad file never touches the database.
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
        let url = &url.clone().with_limits(SqlLimits {
            readers: self.db_readers,
            writers: self.db_writers,
            // MySQL must time out before the leader does, so that its error gives the reason.
            read_timeout: self.db_timeout * 4 / 5,
            silence_timeout: self.db_silence_timeout,
        });
        let open = SqlStore::open(url, schema.as_deref().or(fallback_schema));
        match (within(CONNECT_TIMEOUT, open).await, &self.schema) {
            (Ok(store), _) => {
                let stored = store.catalog(None).await.ok().flatten();
                if schema.zip(stored).is_some_and(|(given, stored)| given != stored.schema.source())
                {
                    tracing::warn!(
                        "--schema is not the schema in force; `tao schema show` prints that"
                    );
                }
                Ok(Arc::new(store))
            }
            (Err(StoreError::Schema(error)), Some(path)) => {
                Err(anyhow!("{}: {error}", path.display()))
            }
            (Err(error), _) => Err(NotReady::if_retryable(url, &error)),
        }
    }
}
