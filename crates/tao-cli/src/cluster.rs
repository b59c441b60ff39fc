//! `tao cluster`: the commands that go straight to the databases, and need no running server.

use std::io::Write;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, anyhow};
use tao_admin::audit::Primaries;
use tao_model::{Catalog, Layout, Sharding};
use tao_server::read_file;
use tao_store::{DatabaseUrl, SqlStore, StoreError, within};

use crate::remote::Connection;
use crate::{check, finalize, primaries, rebalance, restore};

const TIMEOUT: Duration = Duration::from_mins(1);

#[derive(clap::Subcommand)]
pub enum ClusterCommand {
    /// Check a cluster file, prepare its databases and store it. Running servers pick it up
    #[command(after_help = "Examples:
  tao cluster apply cluster.toml --db mysql://tao@db.example.com/tao")]
    Apply {
        /// TOML file that names the regions, databases and tiers
        file: PathBuf,
        #[command(flatten)]
        catalog: CatalogSettings,
    },
    /// Move shards between databases, while the cluster serves, until they are where a cluster file says
    #[command(
        after_help = "After an interruption, run it again: with the same file to finish, or with the old shards to go back.

Examples:
  tao cluster rebalance cluster.toml --dry-run
  tao cluster rebalance cluster.toml"
    )]
    Rebalance {
        /// The cluster file as it is to be. It must still list the databases that shards leave
        file: PathBuf,
        /// Print the plan, and change nothing
        #[arg(long)]
        dry_run: bool,
        #[command(flatten)]
        catalog: CatalogSettings,
    },
    /// Print the cluster's id and its file
    #[command(after_help = "Examples:
  tao cluster show > cluster.toml")]
    Show {
        #[command(flatten)]
        catalog: CatalogSettings,
    },
    /// Print where each database's primary is, and how far its replicas lag
    #[command(after_help = "Examples:
  tao cluster status --db mysql://tao@db.example.com/tao")]
    Status {
        #[command(flatten)]
        catalog: CatalogSettings,
    },
    /// Say whether each database's settings and grants are fit for serving and for promotion, and how to fix them
    #[command(after_help = "It changes nothing, and exits with 1 if a database is not fit.

Examples:
  tao cluster check               the databases of the file in force, or else that of --db
  tao cluster check cluster.toml  before that file is applied")]
    Check {
        /// A cluster file to check in place of the one in force
        file: Option<PathBuf>,
        #[command(flatten)]
        catalog: CatalogSettings,
    },
    /// Finish a restore, once the backup is loaded: check the replicas, and make every cache start afresh
    #[command(after_help = "Examples:
  tao cluster restore --db mysql://tao@db.example.com/tao")]
    Restore {
        #[command(flatten)]
        catalog: CatalogSettings,
    },
    /// Turn this release's features on, once every server runs it. Older releases are shut out for good
    #[command(after_help = "Examples:
  tao cluster finalize --db mysql://tao@db.example.com/tao")]
    Finalize {
        /// Do not ask the servers which release they run
        #[arg(long)]
        force: bool,
        #[command(flatten)]
        catalog: CatalogSettings,
    },
    /// Move a database's primary to its replica in another region. The user of --db must administer MySQL
    #[command(after_help = "Examples:
  tao cluster promote a --to west          planned: loses nothing
  tao cluster promote a --to west --force  the primary is lost")]
    Promote {
        /// The database's name in the cluster file
        database: String,
        /// The region that is to have the primary
        #[arg(long, value_name = "REGION")]
        to: String,
        /// The primary is lost: do without it, and without the writes that have not been replicated
        #[arg(long)]
        force: bool,
        #[command(flatten)]
        catalog: CatalogSettings,
    },
}

#[derive(clap::Args)]
pub struct CatalogSettings {
    /// The catalog's database, as the leaders have it: mysql://USER:PASSWORD@HOST:PORT/DATABASE
    #[arg(long, env = "TAO_DB", value_name = "URL", hide_env_values = true)]
    db: String,
}

impl CatalogSettings {
    pub async fn primaries(&self) -> anyhow::Result<Primaries> {
        let url = tao_leader::parse_url(&self.db)?;
        read_catalog(&url).await?;
        Primaries::find(Arc::new(SqlStore::lazy(&url))).await
    }
}

pub async fn run(target: &Connection, command: ClusterCommand) -> anyhow::Result<()> {
    use ClusterCommand::{Apply, Check, Finalize, Promote, Rebalance, Restore, Show, Status};
    let (Apply { catalog, .. }
    | Check { catalog, .. }
    | Restore { catalog }
    | Finalize { catalog, .. }
    | Show { catalog }
    | Status { catalog }
    | Promote { catalog, .. }
    | Rebalance { catalog, .. }) = &command;
    let url = tao_leader::parse_url(&catalog.db)?;
    let report = async {
        match &command {
            Apply { file, .. } => apply(file, &url).await,
            Rebalance { file, dry_run, .. } => {
                read_catalog(&url).await?;
                let wanted = read_layout(file, &url)?;
                if !dry_run {
                    check::before_rebalance(&url, &wanted).await?;
                }
                rebalance::run(&url, wanted, *dry_run)
                    .await
                    .with_context(|| file.display().to_string())
            }
            Check { file, .. } => {
                let layout = match file {
                    Some(file) => Some(read_layout(file, &url)?),
                    // If the catalog is unreadable, run the check anyway to name missing grants.
                    None => match SqlStore::peek(&url).await {
                        Ok(catalog) => catalog.map(|catalog| catalog.layout),
                        Err(error) => {
                            check::run(&url, None).await?;
                            return Err(cannot_use(&url, &error));
                        }
                    },
                };
                check::run(&url, layout.as_ref()).await.map(|()| String::new())
            }
            Restore { .. } => restore::run(&url, &read_catalog(&url).await?.layout).await,
            Finalize { force, catalog } => {
                finalize::run(target, &catalog.primaries().await?, *force).await
            }
            Show { .. } => Ok(show(read_catalog(&url).await?)),
            Status { .. } => Ok(primaries::status(&url, &read_catalog(&url).await?.layout).await),
            Promote { database, to, force, .. } => {
                primaries::promote(&url, &read_catalog(&url).await?.layout, database, to, *force)
                    .await
            }
        }
    };
    // Rebalance and promote time out each step themselves, and must not stop between steps.
    let timeout =
        if let Rebalance { .. } | Promote { .. } = command { Duration::MAX } else { TIMEOUT };
    let report = tokio::time::timeout(timeout, report).await;
    let report = report.map_err(|_| anyhow!("a database does not answer; run this again"))??;
    _ = std::io::stdout().write_all(report.as_bytes());
    Ok(())
}

fn cannot_use(url: &DatabaseUrl, error: &StoreError) -> anyhow::Error {
    anyhow!("cannot use {url}: {}", error.cause())
}

/// Parses and validates the file locally, so that a bad file never touches a database.
fn read_layout(file: &Path, url: &DatabaseUrl) -> anyhow::Result<Layout> {
    let (source, in_file) = (read_file("the cluster file", file)?, || file.display().to_string());
    let layout = Layout::parse(&source, Sharding::default()).with_context(in_file)?;
    url.check_siblings(&layout).with_context(in_file).map(|()| layout)
}

async fn apply(file: &Path, url: &DatabaseUrl) -> anyhow::Result<String> {
    let (source, in_file) =
        (read_layout(file, url)?.source().to_owned(), || file.display().to_string());
    let store = SqlStore::open(url, None).await.map_err(|error| cannot_use(url, &error))?;
    let (Catalog { cluster, layout, .. }, is_new) =
        match tao_admin::apply_layout(&store, &source).await {
            Ok(applied) => applied,
            Err(StoreError::Layout(error)) => return Err(error).with_context(in_file),
            Err(error) => return Err(cannot_use(url, &error)),
        };
    let verb = if is_new { "now has" } else { "already has" };
    Ok(format!("cluster {cluster} {verb} this file, as version {}\n", layout.version))
}

async fn read_catalog(url: &DatabaseUrl) -> anyhow::Result<Catalog> {
    let catalog =
        within(TIMEOUT / 2, SqlStore::peek(url)).await.map_err(|error| cannot_use(url, &error))?;
    catalog.with_context(|| format!("{url} holds no cluster's catalog"))
}

fn show(Catalog { cluster, layout, .. }: Catalog) -> String {
    match layout.version {
        0 => {
            format!("# Cluster {cluster} has no file: one database, and each follower by itself.\n")
        }
        version => {
            let source = layout.source().trim_start_matches('\u{feff}');
            format!("# Cluster {cluster}, version {version}\n{}\n", source.trim_end())
        }
    }
}
