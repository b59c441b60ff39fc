//! The `tao` binary.

mod arguments;
mod assoc;
mod audit;
mod bench;
mod cache;
mod check;
mod checkpoint;
mod cluster;
mod commit;
mod dates;
mod dev;
mod exit;
mod export;
mod finalize;
mod import;
mod jobs;
mod obj;
mod output;
mod primaries;
mod query;
mod rebalance;
mod remote;
mod restore;
mod sample;
mod schema;
mod status;
mod sync;
mod views;
mod watch;
mod write;

use std::process::ExitCode;

use clap::{CommandFactory, Parser, Subcommand};
use tao_server::telemetry::TelemetrySettings;

#[global_allocator]
static ALLOCATOR: mimalloc::MiMalloc = mimalloc::MiMalloc;

/// A graph cache over MySQL that understands objects and associations
#[derive(Parser)]
#[command(name = "tao", version, after_help = exit::HELP)]
struct Settings {
    #[command(subcommand)]
    command: Command,

    #[command(flatten)]
    target: remote::Connection,
}

#[derive(Subcommand)]
enum Command {
    /// Run a leader and a follower in one process, on SQLite unless told otherwise
    Dev(Box<dev::DevSettings>),
    /// Add, read, update or delete an object
    Obj(obj::ObjSettings),
    /// Add, read, count or delete associations
    Assoc(assoc::AssocSettings),
    /// Make several writes together or not at all, if some conditions hold
    Commit(commit::CommitSettings),
    /// Run a query from a file: a page's dependent reads in one round trip
    Query(query::QuerySettings),
    /// Load objects or associations from CSV, TSV, an edge list or JSON Lines
    #[command(subcommand)]
    Import(import::ImportCommand),
    /// Follow an existing MySQL database, so that its graph can be read here, and then take it over
    #[command(subcommand)]
    Sync(sync::SyncCommand),
    /// Print the graph, or some of its types, as JSON Lines
    Export(export::ExportSettings),
    /// Show or change the graph's types while the cluster runs
    #[command(subcommand)]
    Schema(schema::SchemaCommand),
    /// List the purges and backfills that run in the background, or wait for them
    Jobs(jobs::JobsSettings),
    /// Print the graph's changes as they happen
    Watch(watch::WatchSettings),
    /// Show every server and database of the cluster, with its health, lag and hit rate
    Status(status::StatusSettings),
    /// Set or show where a cluster's servers are, check its databases, move a primary, or finish a restore or an upgrade
    #[command(subcommand)]
    Cluster(cluster::ClusterCommand),
    /// Compare the caches with the databases, check counts and inverses, and repair what is wrong
    Audit(audit::AuditSettings),
    /// Act on every cache of a cluster
    #[command(subcommand)]
    Cache(cache::CacheCommand),
    /// Write the small sample graph of `tao dev` to a cluster that has its types
    #[command(after_help = "Examples:
  tao sample --addr 127.0.0.1:7070")]
    Sample,
    /// Write a synthetic graph to a cluster, and measure a workload on it
    Bench(bench::BenchSettings),
    /// Print a script that completes this command's words in a shell
    #[command(after_help = "Examples:
  source <(tao completions bash)
  tao completions fish > ~/.config/fish/completions/tao.fish")]
    Completions { shell: clap_complete::Shell },
}

fn main() -> ExitCode {
    let is_endless = |settings: &Settings| {
        matches!(
            settings.command,
            Command::Dev(_)
                | Command::Watch(_)
                | Command::Sync(sync::SyncCommand::Run { .. } | sync::SyncCommand::Back(_))
        )
    };
    tao_server::process::run_command(is_endless, async |Settings { target, command }| {
        match &command {
            Command::Dev(dev) => dev.server.start("tao-dev")?,
            // Silence tao_rpc's warning: a failure to connect is in the command's error.
            _ => TelemetrySettings::default().start_with("tao", "warn,tao=info,tao_rpc=error")?,
        }
        let result = match command {
            Command::Dev(dev) => dev::run(&target, *dev).await,
            Command::Obj(obj) => obj::run(&target, obj).await,
            Command::Assoc(assoc) => assoc::run(&target, assoc).await,
            Command::Commit(commit) => commit::run(&target, commit).await,
            Command::Import(command) => import::run(&target, command).await,
            Command::Sync(command) => sync::run(&target, command).await,
            Command::Export(export) => export::run(&target, export).await,
            Command::Schema(command) => schema::run(&target, command).await,
            Command::Query(query) => query::run(&target, query).await,
            Command::Jobs(jobs) => jobs::run(&target, jobs).await,
            Command::Watch(watch) => watch::run(&target, watch).await,
            Command::Status(status) => status::run(&target, status).await,
            Command::Cluster(command) => cluster::run(&target, command).await,
            Command::Audit(audit) => audit::run(&target, audit).await,
            Command::Cache(command) => cache::run(command).await,
            Command::Sample => sample::send(&target).await,
            Command::Bench(bench) => bench::run(&target, bench).await,
            Command::Completions { shell } => {
                let mut script = Vec::new();
                clap_complete::generate(shell, &mut Settings::command(), "tao", &mut script);
                output::write(&script)
            }
        };
        output::ignore_broken_pipe(result)
    })
}
