//! Fills a cache at start, from its snapshot or else from peers, and saves snapshots from then on.

use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use tao_model::{Address, Shard, parse_period};
use tao_rpc::Network;
use tokio::task::JoinSet;

use super::peers;
use super::snapshot::Snapshots;
use crate::ReadThrough;

/// The default keeps nothing warm, unlike those of the flags.
#[derive(Clone, Default, clap::Args)]
pub struct WarmSettings {
    /// Folder in which the cache is saved, on SIGTERM and from time to time, to be loaded at start
    #[arg(long, env = "TAO_SNAPSHOT_DIR", value_name = "DIR")]
    pub snapshot_dir: Option<PathBuf>,

    /// The time between two snapshots
    #[arg(long, env = "TAO_SNAPSHOT_INTERVAL", value_name = "TIME", default_value = "5m", value_parser = parse_period)]
    pub snapshot_interval: Duration,

    /// An older snapshot is not loaded. More than the leaders' --log-retention is of little use
    #[arg(long, env = "TAO_SNAPSHOT_MAX_AGE", value_name = "TIME", default_value = "1h", value_parser = parse_period)]
    pub snapshot_max_age: Duration,

    /// Servers whose caches fill this one at start, with commas between them [default: its peers in the cluster file]
    #[arg(long, env = "TAO_WARM_FROM", value_name = "ADDR", value_delimiter = ',')]
    pub warm_from: Vec<Address>,

    /// The most that is taken from peers in a second. 0 takes nothing
    #[arg(long, env = "TAO_WARM_RATE", value_name = "SIZE", default_value = "32MiB", value_parser = rate)]
    pub warm_rate: u64,

    /// How long warming may keep the server from being ready. It then goes on in the background
    #[arg(long, env = "TAO_WARM_TIMEOUT", value_name = "TIME", default_value = "30s", value_parser = parse_period)]
    pub warm_timeout: Duration,

    /// How long calls and the last snapshot have to finish after SIGTERM
    #[arg(long, env = "TAO_DRAIN_TIMEOUT", value_name = "TIME", default_value = "20s", value_parser = parse_period)]
    pub drain_timeout: Duration,
}

fn rate(text: &str) -> Result<u64, &'static str> {
    let bytes = text.parse::<bytesize::ByteSize>().ok().map(|size| size.0);
    bytes
        .filter(|bytes| *bytes == 0 || *bytes >= 1 << 10)
        .ok_or("write 0, or a size from 1KiB up with its unit, such as 32MiB")
}

/// Warms one cache, and saves it.
pub struct Warmer {
    cache: Arc<ReadThrough>,
    settings: WarmSettings,
    network: Network,
    snapshots: Option<Snapshots>,
}

impl Warmer {
    /// `role` names the snapshot's file.
    pub fn new(
        cache: &Arc<ReadThrough>,
        role: &str,
        settings: WarmSettings,
        network: Network,
    ) -> Arc<Self> {
        let snapshots = settings.snapshot_dir.as_ref().map(|dir| Snapshots::new(dir, role));
        Arc::new(Self { cache: Arc::clone(cache), settings, network, snapshots })
    }

    /// Warms the shards from the snapshot, or else from `peers`. Returns when warming ends or times
    /// out. The returned task finishes the warming, and then saves snapshots periodically.
    pub async fn start(self: &Arc<Self>, shards: Vec<Shard>, peers: Vec<Address>) -> JoinSet<()> {
        let (warmer, mut task, (warm, is_warm)) =
            (Arc::clone(self), JoinSet::new(), tokio::sync::oneshot::channel());
        task.spawn(async move {
            let Self { cache, settings, snapshots, .. } = &*warmer;
            let is_loaded = match snapshots {
                Some(snapshots) => snapshots.load(cache, &shards, settings.snapshot_max_age).await,
                None => false,
            };
            if !is_loaded {
                let peers =
                    if settings.warm_from.is_empty() { &peers } else { &settings.warm_from };
                warmer.warm_from_peers(&shards, peers).await;
            }
            _ = warm.send(());
            while let Some(snapshots) = snapshots {
                tokio::time::sleep(settings.snapshot_interval).await;
                snapshots.save(cache).await;
            }
        });
        if self.settings.warm_timeout > Duration::ZERO {
            _ = tokio::time::timeout(self.settings.warm_timeout, is_warm).await;
        }
        task
    }

    pub fn takes_from_peers(&self) -> bool {
        self.settings.warm_rate > 0
    }

    /// Fills the shards from the caches of `peers`.
    pub async fn warm_from_peers(&self, shards: &[Shard], peers: &[Address]) {
        if self.takes_from_peers() && !shards.is_empty() {
            peers::download(&self.cache, &self.network, peers, shards, self.settings.warm_rate)
                .await;
        }
    }

    pub async fn save(&self) {
        if let Some(snapshots) = &self.snapshots {
            snapshots.save(&self.cache).await;
        }
    }
}
