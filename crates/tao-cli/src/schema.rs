//! `tao schema`: shows, compares and replaces the schema of a running cluster.

use std::path::{Path, PathBuf};

use std::time::Duration;

use anyhow::Context;
use tao_client::{AppliedSchema, SchemaChange};
use tao_model::Schema;
use tao_server::read_file;

use crate::remote::{self, Connection};
use crate::{exit, output};

#[derive(clap::Subcommand)]
pub enum SchemaCommand {
    /// Print the schema in force, as the TOML file that it came from
    #[command(after_help = "Examples:
  tao schema show > schema.toml")]
    Show,
    /// Print what a file would change, or why it would be refused
    #[command(after_help = "Examples:
  tao schema diff schema.toml")]
    Diff { file: PathBuf },
    /// Make a file the cluster's schema, with no restart
    #[command(after_help = "Examples:
  tao schema apply schema.toml")]
    Apply {
        file: PathBuf,
        /// Only if the schema is at this version, as `diff` printed it
        #[arg(long, value_name = "VERSION", default_value_t = 0, hide_default_value = true)]
        if_version: u64,
        /// How long to go on trying while a query or transaction uses a table that must be altered
        #[arg(long, value_name = "TIME", default_value = "5m", value_parser = humantime::parse_duration)]
        wait: Duration,
    },
}

pub async fn run(target: &Connection, command: SchemaCommand) -> anyhow::Result<()> {
    match command {
        SchemaCommand::Show => output::write(
            target.client().await?.schema().await.map_err(exit::refused)?.source.as_bytes(),
        ),
        SchemaCommand::Diff { file } => send(target, &file, true, 0, Duration::ZERO).await,
        SchemaCommand::Apply { file, if_version, wait } => {
            send(target, &file, false, if_version, wait).await
        }
    }
}

async fn send(
    target: &Connection,
    file: &Path,
    dry_run: bool,
    if_version: u64,
    wait: Duration,
) -> anyhow::Result<()> {
    let in_file = || file.display().to_string();
    let source =
        read_file("the schema", file).map_err(|error| exit::invalid(format!("{error:#}")))?;
    Schema::default().evolve(&source).map_err(exit::invalid).with_context(in_file)?;
    let change = SchemaChange::new(source).if_version(if_version);
    let change = if dry_run { change.dry_run() } else { change };
    let client =
        target.client().await?.timeout(wait.saturating_add(remote::TIMEOUT)).retry_for(wait);
    let applied = client.apply_schema(change).await.map_err(exit::refused);
    let AppliedSchema { changes, version, .. } = applied.with_context(in_file)?;
    let verdict = match (changes.is_empty(), dry_run) {
        (true, _) => format!("no type or setting differs; the schema is at version {version}"),
        (false, true) => format!("this can be applied to version {version}"),
        (false, false) => format!("applied; the schema is at version {version}"),
    };
    output::lines(changes.into_iter().chain([verdict]))
}
