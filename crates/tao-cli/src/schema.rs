//! `tao schema`: shows, compares and replaces the schema of a running cluster.

use std::path::{Path, PathBuf};

use std::time::Duration;

use anyhow::Context;
use tao_client::{AppliedSchema, SchemaChange};
use tao_model::Schema;
use tao_server::read_file;

use crate::remote::{self, Connection};
use crate::views::{self, Dialect};
use crate::{exit, output};

#[derive(clap::Subcommand)]
pub enum SchemaCommand {
    /// Print the schema in force, as the TOML file that it came from
    #[command(after_help = "Examples:
  tao schema show > schema.toml")]
    Show,
    /// Print what a file would change and cost, or why it would be refused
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
        /// Allow dropping a type or field, and a cap or expiry that deletes stored rows
        #[arg(long)]
        allow_data_loss: bool,
    },
    /// Print SQL views that show each type's ids, times and typed columns under the type's name
    #[command(after_help = "Examples:\n  tao schema views | mysql graph")]
    Views {
        /// For the SQLite database of `tao dev`
        #[arg(long)]
        sqlite: bool,
    },
}

pub async fn run(target: &Connection, command: SchemaCommand) -> anyhow::Result<()> {
    match command {
        SchemaCommand::Show => output::write(
            target.client().await?.schema().await.map_err(exit::refused)?.source.as_bytes(),
        ),
        SchemaCommand::Diff { file } => {
            let applied =
                send(target, &file, |it| it.dry_run().allow_data_loss(), Duration::ZERO).await?;
            let flag = if applied.loses_data { ", with --allow-data-loss" } else { "" };
            report(format!("this can be applied to version {}{flag}", applied.version), applied)
        }
        SchemaCommand::Apply { file, if_version, wait, allow_data_loss } => {
            let options = |it: SchemaChange| {
                if allow_data_loss { it.allow_data_loss() } else { it }.if_version(if_version)
            };
            let applied = send(target, &file, options, wait).await?;
            let job = if applied.needs_backfill {
                ", and a backfill is running; `tao jobs wait` waits for it"
            } else {
                ""
            };
            report(format!("applied; the schema is at version {}{job}", applied.version), applied)
        }
        SchemaCommand::Views { sqlite } => {
            let schema = target.client().await?.schema().await.map_err(exit::refused)?;
            output::lines(views::statements(
                &schema,
                if sqlite { Dialect::Sqlite } else { Dialect::MySql },
            ))
        }
    }
}

async fn send(
    target: &Connection,
    file: &Path,
    options: impl FnOnce(SchemaChange) -> SchemaChange,
    wait: Duration,
) -> anyhow::Result<AppliedSchema> {
    let in_file = || file.display().to_string();
    let source =
        read_file("the schema", file).map_err(|error| exit::invalid(format!("{error:#}")))?;
    Schema::default().evolve(&source).map_err(exit::invalid).with_context(in_file)?;

    let client =
        target.client().await?.timeout(wait.saturating_add(remote::TIMEOUT)).retry_for(wait);
    client
        .apply_schema(options(SchemaChange::new(source)))
        .await
        .map_err(exit::refused)
        .with_context(in_file)
}

fn report(
    verdict: String,
    AppliedSchema { changes, costs, version, .. }: AppliedSchema,
) -> anyhow::Result<()> {
    let verdict = if changes.is_empty() {
        format!("no type or setting differs; the schema is at version {version}")
    } else {
        verdict
    };
    output::lines(
        changes
            .into_iter()
            .chain(costs.into_iter().map(|cost| format!("! {cost}")))
            .chain([verdict]),
    )
}
