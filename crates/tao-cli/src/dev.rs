//! `tao dev`: a whole cluster in one process. Its two servers still speak gRPC to each other.

use std::io::Write;
use std::path::PathBuf;
use std::sync::Arc;

use anyhow::{Context, ensure};
use tao_follower::{Follower, FollowerOptions, MemcachedSettings};
use tao_leader::{Leader, LeaderSettings};
use tao_model::{FeatureLevel, Position};
use tao_server::settings::ServerSettings;
use tao_server::{Listeners, Membership};
use tao_store::{CatalogStore, DatabaseUrl, SqlStore, Store};

use crate::remote::{Connection, DEFAULT_ADDRESS};
use crate::sample;

const DEFAULT_ADMIN: &str = "127.0.0.1:7080";

#[derive(clap::Args)]
#[command(after_help = "Examples:
  tao dev                       with a small sample graph
  tao dev --schema schema.toml  with your own types")]
pub struct DevSettings {
    /// Address on which to serve applications
    #[arg(long, env = "TAO_LISTEN", value_name = "ADDR", default_value = DEFAULT_ADDRESS)]
    listen: String,

    /// Folder for the SQLite database
    #[arg(long, env = "TAO_DATA_DIR", value_name = "DIR", default_value = "tao-data")]
    data_dir: PathBuf,

    /// Delete the SQLite database in --data-dir, and start afresh
    #[arg(long, conflicts_with = "db")]
    reset: bool,
    /// Another database: mysql://USER:PASSWORD@HOST:PORT/DATABASE or sqlite://PATH
    #[arg(long, env = "TAO_DB", value_name = "URL", hide_env_values = true)]
    db: Option<String>,

    #[command(flatten)]
    memcached: MemcachedSettings,

    #[command(flatten)]
    leader: LeaderSettings,

    #[command(flatten)]
    pub server: ServerSettings,
}

pub async fn run(callers: &Connection, settings: DevSettings) -> anyhow::Result<()> {
    settings.leader.read_schema()?;
    let access = settings.server.access()?;
    // --tls and --key are client flags. Do not let a user think that they protect this server.
    ensure!(!callers.tls || access.has_tls(), "to serve TLS, give --tls-cert and --tls-key");
    if callers.key.is_some() && !access.has_keys() {
        tracing::warn!("this server takes no keys; for that, give --keys-file");
    }
    let mut front =
        Listeners::bind(&settings.listen, settings.server.admin.as_deref(), &access).await?;
    settings.memcached.bind(&mut front).await?;
    let inner = access.inner()?;
    let back = Listeners::bind("127.0.0.1:0", None, &inner).await?;
    let url = database_url(&settings)?;
    let membership = Membership { network: inner.network, ..Membership::default() };
    tao_leader::check_cluster(&url, &membership).await?;
    let (store, is_sample) = open(&settings.leader, &url).await?;
    url.warn_if_exposed();
    let is_unwritten = store.heads().await?.iter().all(|update| update.head == Position(0));
    if settings.server.admin.is_none()
        && let Err(error) = front.bind_admin(DEFAULT_ADMIN).await
    {
        tracing::warn!("running without an admin port: {error}");
    }

    // Nearly every read ends at the follower, so it gets most of the memory.
    let leader_bytes = settings.server.memory / 4;
    let leader =
        Leader::start(store, settings.leader.options(leader_bytes, membership.clone())).await?;
    front.report_on(Arc::clone(&leader).routes());
    let leaders = vec![back.address().to_string().parse().map_err(anyhow::Error::msg)?];
    let (follower, memory_bytes) = (Follower::new().await, settings.server.memory - leader_bytes);
    let serve_applications = async {
        follower
            .join(FollowerOptions { leaders, memory_bytes, membership, warm: Default::default() })
            .await?;
        // Load the sample before serving the port, so that no caller sees half of it.
        if is_sample && is_unwritten {
            sample::load(&follower).await.context("cannot load the sample graph")?;
        }
        let examples = sample::examples(&front, is_sample);
        // Print in one write, so that a script that has read the first line can read the rest.
        let greeting = format!("tao is serving {url}; {}\n\n{examples}\n", front.announcement());
        _ = std::io::stdout().write_all(greeting.as_bytes());
        Arc::clone(&follower).serve(front).await
    };
    tokio::try_join!(leader.serve(back), serve_applications).map(drop)
}

/// The sample has a file of its own, so that it is never in the way of a user's first schema.
fn database_url(settings: &DevSettings) -> anyhow::Result<DatabaseUrl> {
    if let Some(url) = &settings.db {
        return tao_leader::parse_url(url);
    }
    let dir = &settings.data_dir;
    std::fs::create_dir_all(dir)
        .with_context(|| format!("cannot create --data-dir {}", dir.display()))?;
    let own = dir.join("tao.db");
    let is_own = settings.leader.schema.is_some() || own.exists();
    let file = if is_own { own } else { dir.join("sample.db") };
    // SQLite keeps recent writes in two more files.
    for suffix in ["", "-wal", "-shm"].into_iter().filter(|_| settings.reset) {
        let mut path = file.clone().into_os_string();
        path.push(suffix);
        if std::fs::exists(&path)? {
            std::fs::remove_file(&path)
                .with_context(|| format!("cannot delete {}", path.display()))?;
        }
    }
    Ok(DatabaseUrl::sqlite(file))
}

/// Opens the store. A database without a schema gets the sample's, unless `--schema` is given. The
/// flag is true if the sample's schema is in use.
async fn open(
    settings: &LeaderSettings,
    url: &DatabaseUrl,
) -> anyhow::Result<(Arc<dyn Store>, bool)> {
    // This process is the whole cluster, so no server of an older release can be left.
    if let Ok(Some(catalog)) = SqlStore::peek(url).await
        && catalog.level < FeatureLevel::NEWEST
        && !catalog.layout.has_file()
    {
        SqlStore::open(url, None).await?.finalize().await?;
    }
    let store = settings.open_store(url, None).await?;
    let catalog = store.catalog(None).await?.context("the database has no catalog")?;
    let source = catalog.schema.source();

    let is_sample = source.is_empty() || source == sample::SCHEMA;
    if settings.schema.is_none() && is_sample {
        return Ok((settings.open_store(url, Some(sample::SCHEMA)).await?, true));
    }
    Ok((store, false))
}
