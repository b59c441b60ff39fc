//! Breaks a cluster of real processes under load, and says what its callers saw: `cargo xtask drills`.
//!
//! It fails if a promise is broken. Times and ratios are only reported.

mod cluster;
mod crowd;
mod load;
mod loss;
mod outage;
mod overload;

use clap::{Parser, ValueEnum};

use crate::cluster::{Cluster, SqlServers};
use crate::loss::Victim;

#[global_allocator]
static ALLOCATOR: mimalloc::MiMalloc = mimalloc::MiMalloc;

#[derive(Clone, Copy, Debug, ValueEnum)]
enum Drill {
    KillLeader,
    KillFollower,
    StopLeader,
    StopFollower,
    Stampede,
    HotObject,
    ColdStart,
    /// The last, since it kills a MySQL server.
    Database,
}

#[derive(Parser)]
#[command(name = "cargo xtask drills --")]
struct Settings {
    /// Run only these
    #[arg(long, value_delimiter = ',')]
    only: Vec<Drill>,

    #[command(flatten)]
    servers: SqlServers,
}

#[tokio::main(flavor = "current_thread")]
async fn main() -> anyhow::Result<()> {
    let Settings { only, servers } = Settings::parse();
    let mut cluster = Cluster::create(servers).await?;
    println!("| Event | Result |\n|---|---|");
    for drill in if only.is_empty() { Drill::value_variants() } else { &only } {
        cluster.restart().await?;
        let (event, result) = match drill {
            Drill::KillLeader => {
                ("`kill -9` one of two leaders", loss::run(&cluster, Victim::Leader, "KILL").await?)
            }
            Drill::KillFollower => (
                "`kill -9` one of three followers",
                loss::run(&cluster, Victim::Follower, "KILL").await?,
            ),
            Drill::StopLeader => {
                ("A leader hangs", loss::run(&cluster, Victim::Leader, "STOP").await?)
            }
            Drill::StopFollower => {
                ("A follower hangs", loss::run(&cluster, Victim::Follower, "STOP").await?)
            }
            Drill::Stampede => {
                ("1,000 readers on three followers miss one key", crowd::stampede(&cluster).await?)
            }
            Drill::HotObject => {
                ("One object takes half of all reads", crowd::hot_object(&cluster).await?)
            }
            Drill::ColdStart => (
                "All caches start cold, at ten times what the databases can serve",
                overload::run(&mut cluster).await?,
            ),
            Drill::Database => (
                "One of two databases hangs, comes back, and is killed",
                outage::run(&cluster).await?,
            ),
        };
        println!("| {event} | {result} |");
    }
    Ok(())
}
