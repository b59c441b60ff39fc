//! The `tao` binary.

mod audit;
mod bench;
mod cache;
mod cluster;
mod dev;
mod primaries;
mod sample;

use std::process::ExitCode;

use clap::{Parser, Subcommand};

#[global_allocator]
static ALLOCATOR: mimalloc::MiMalloc = mimalloc::MiMalloc;

/// A graph cache over MySQL that understands objects and associations
#[derive(Parser)]
#[command(name = "tao", version)]
struct Settings {
    /// Address of the follower that commands talk to
    #[arg(long, global = true, env = "TAO_ADDR", value_name = "ADDR", default_value = dev::DEFAULT_LISTEN)]
    addr: String,

    #[command(subcommand)]
    command: Command,
}

#[derive(Subcommand)]
enum Command {
    /// Run a leader and a follower in one process, on SQLite unless told otherwise
    Dev(dev::DevSettings),
    /// Set or show where the databases, leaders and followers of a cluster are, or move a primary
    #[command(subcommand)]
    Cluster(cluster::ClusterCommand),
    /// Compare the caches with the databases, check counts and inverses, and mend what is wrong
    Audit(audit::AuditSettings),
    /// Act on every cache of a cluster
    #[command(subcommand)]
    Cache(cache::CacheCommand),
    /// Write the small sample graph of `tao dev` to a cluster that has its types
    Sample,
    /// Write a synthetic graph to a cluster, and measure a workload on it
    Bench(bench::BenchSettings),
}

fn main() -> ExitCode {
    tao_node::process::run(async |settings: Settings| match settings.command {
        Command::Dev(dev) => dev::run(dev).await,
        Command::Cluster(command) => cluster::run(command).await,
        Command::Audit(audit) => audit::run(&settings.addr, audit).await,
        Command::Cache(command) => cache::run(command).await,
        Command::Sample => sample::send(&settings.addr).await,
        Command::Bench(bench) => bench::run(&settings.addr, bench).await,
    })
}
