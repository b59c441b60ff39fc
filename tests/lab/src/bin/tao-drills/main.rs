//! Breaks a cluster of real processes under load, and says what its callers saw: `cargo xtask drills`.
//!
//! It fails if a promise is broken. Times and ratios are only reported.

mod cluster;
mod commits;
mod crowd;
mod growth;
mod jobs;
mod load;
mod loss;
mod outage;
mod overload;
mod regions;
mod soak;
mod sync;
mod upgrade;

use std::path::PathBuf;

use clap::{Parser, ValueEnum};

use crate::cluster::Cluster;
use crate::loss::Victim;

#[global_allocator]
static ALLOCATOR: mimalloc::MiMalloc = mimalloc::MiMalloc;

#[derive(Clone, Copy, PartialEq, ValueEnum)]
enum Drill {
    KillLeader,
    KillFollower,
    StopLeader,
    StopFollower,
    KillCoordinator,
    StopCoordinator,
    Stampede,
    HotObject,
    ColdStart,
    Database,
    Regions,
    Growth,
    Inverse,
    Purge,
    Expiry,
    Sync,
}

#[derive(Parser)]
#[command(name = "cargo xtask drills --")]
struct Settings {
    /// Run only these
    #[arg(long, value_delimiter = ',')]
    only: Vec<Drill>,
    /// The length of the list in the drills inverse and purge
    #[arg(long, default_value_t = 1_000_000)]
    followers: u64,
    /// In place of the drills, write at full speed for twenty minutes
    #[arg(long, conflicts_with = "only")]
    soak: bool,
    /// In place of the drills, upgrade a cluster from the binaries in this folder
    #[arg(long, conflicts_with_all = ["only", "soak"])]
    upgrade_from: Option<PathBuf>,
}

#[tokio::main(flavor = "current_thread")]
async fn main() -> anyhow::Result<()> {
    let Settings { only, followers, soak, upgrade_from } = Settings::parse();
    println!("| Event | Result |\n|---|---|");
    if soak {
        return soak::run().await;
    }
    if let Some(release) = upgrade_from {
        return upgrade::run(&release.canonicalize()?).await;
    }
    let mut kept = None;
    for drill in if only.is_empty() { Drill::value_variants() } else { &only } {
        let mut cluster = match (drill, kept.take()) {
            (
                Drill::Regions
                | Drill::Growth
                | Drill::Inverse
                | Drill::Purge
                | Drill::Expiry
                | Drill::Sync,
                last,
            ) => {
                drop(last);
                match drill {
                    Drill::Regions => regions::run().await?,
                    Drill::Growth => growth::run().await?,
                    Drill::Inverse => jobs::inverse(followers).await?,
                    Drill::Purge => jobs::purge(followers).await?,
                    Drill::Expiry => jobs::expiry().await?,
                    _ => sync::run().await?,
                }
                continue;
            }
            (_, Some(cluster)) => cluster,
            (_, None) => Cluster::create().await?,
        };
        cluster.restart().await?;
        let (event, result) = drill.run(&mut cluster).await?;
        println!("| {event} | {result} |");
        // That one kills a MySQL server.
        kept = Some(cluster).filter(|_| *drill != Drill::Database);
    }
    Ok(())
}

impl Drill {
    async fn run(self, cluster: &mut Cluster) -> anyhow::Result<(&'static str, String)> {
        use Victim::{Follower, Leader};
        Ok(match self {
            Self::KillLeader => {
                ("`kill -9` one of two leaders", loss::run(cluster, Leader, "KILL").await?)
            }
            Self::KillFollower => {
                ("`kill -9` one of three followers", loss::run(cluster, Follower, "KILL").await?)
            }
            Self::StopLeader => ("A leader hangs", loss::run(cluster, Leader, "STOP").await?),
            Self::StopFollower => ("A follower hangs", loss::run(cluster, Follower, "STOP").await?),
            Self::KillCoordinator => (
                "`kill -9` a leader during commits over two databases",
                commits::run(cluster, "KILL").await?,
            ),
            Self::StopCoordinator => {
                ("A leader hangs during such commits", commits::run(cluster, "STOP").await?)
            }
            Self::Stampede => {
                ("1,000 readers on three followers miss one key", crowd::stampede(cluster).await?)
            }
            Self::HotObject => {
                ("One object takes half of all reads", crowd::hot_object(cluster).await?)
            }
            Self::ColdStart => (
                "A cold start at ten times what the databases serve",
                overload::run(cluster).await?,
            ),
            Self::Database => {
                ("One of two databases hangs, returns and is killed", outage::run(cluster).await?)
            }
            Self::Regions
            | Self::Growth
            | Self::Inverse
            | Self::Purge
            | Self::Expiry
            | Self::Sync => {
                anyhow::bail!("that has a cluster of its own")
            }
        })
    }
}
