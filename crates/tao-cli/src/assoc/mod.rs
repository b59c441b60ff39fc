//! `tao assoc`: the calls on associations.

mod read;

use tao_client::{AnyWrite, ChangeAssocType, DeleteAssoc, NewAssoc, UpdateAssoc};
use tao_files::value;

pub use self::read::List;
use crate::arguments::{self, Assignments, Changes, Retry};
use crate::output::Format;
use crate::remote::Connection;
use crate::write::{self, FieldParser};

#[derive(clap::Args)]
pub struct AssocSettings {
    #[command(subcommand)]
    command: AssocCommand,
    #[command(flatten)]
    format: Format,
}

#[derive(clap::Subcommand)]
enum AssocCommand {
    #[command(flatten)]
    Write(WriteCommand),
    #[command(flatten)]
    Read(read::ReadCommand),
}

#[derive(clap::Subcommand)]
pub enum WriteCommand {
    /// Add or replace an association, and its inverse
    #[command(after_help = "Examples:
  tao assoc add 5 likes 101
  tao assoc add 1 friend 6 --time 2026-03-01T09:30:00Z met=upstream")]
    Add {
        #[command(flatten)]
        target: Target,
        #[command(flatten)]
        fields: Assignments,
        /// An integer in any unit, or ISO 8601 for Unix milliseconds [default: the time that it has, or now]
        #[arg(long, value_parser = arguments::time, allow_negative_numbers = true)]
        time: Option<i64>,
        /// Leave the association as it is if it exists
        #[arg(long)]
        if_absent: bool,
    },
    /// Set, remove or increment some fields of an association that exists, and of its inverse
    #[command(after_help = "Examples:
  tao assoc update 1 friend 2 met=downstream")]
    #[command(group = clap::ArgGroup::new("change").args(["fields", "remove", "increment", "time"]).required(true).multiple(true))]
    Update {
        #[command(flatten)]
        target: Target,
        #[command(flatten)]
        fields: Assignments,
        #[command(flatten)]
        changes: Changes,
        /// An integer in any unit, or ISO 8601 for Unix milliseconds [default: the time that it has]
        #[arg(long, value_parser = arguments::time, allow_negative_numbers = true)]
        time: Option<i64>,
    },
    /// Delete an association, and its inverse
    #[command(after_help = "Examples:
  tao assoc delete 5 likes 101")]
    Delete(Target),
    /// Move an association to another type, with its time and fields
    #[command(after_help = "Examples:
  tao assoc change-type 4 likes 103 authored")]
    ChangeType {
        #[command(flatten)]
        target: Target,
        new_atype: String,
    },
}

/// The association that a write is for.
#[derive(clap::Args)]
pub struct Target {
    #[command(flatten)]
    list: List,
    #[arg(value_parser = value::id)]
    id2: u64,
    #[command(flatten)]
    retry: Retry,
}

pub async fn run(
    target: &Connection,
    AssocSettings { command, format }: AssocSettings,
) -> anyhow::Result<()> {
    let client = target.client().await?;
    match command {
        AssocCommand::Read(command) => read::run(&client, command, format).await,
        AssocCommand::Write(command) => {
            write::send(&client, command.parse(&FieldParser::new(&client)).await?, format).await
        }
    }
}

impl WriteCommand {
    pub async fn parse(self, parser: &FieldParser<'_>) -> anyhow::Result<AnyWrite> {
        Ok(match self {
            Self::Add { target: Target { list, id2, retry }, fields, time, if_absent } => {
                let assoc = NewAssoc::new(list.id1, &list.atype, id2)
                    .set_all(parser.of_atype(&list.atype, &fields).await?);
                let assoc =
                    time.into_iter().fold(assoc, NewAssoc::time).request_id(&retry.request_id);
                if if_absent { assoc.if_absent() } else { assoc }.into()
            }
            Self::Update { target: Target { list, id2, retry }, fields, changes, time } => {
                let update = UpdateAssoc::new(list.id1, &list.atype, id2)
                    .set_all(parser.of_atype(&list.atype, &fields).await?);
                let update =
                    changes.remove.iter().map(String::as_str).fold(update, UpdateAssoc::remove);
                let update = changes
                    .increments()?
                    .into_iter()
                    .fold(update, |it, (name, by)| it.increment(name, by));
                time.into_iter()
                    .fold(update, UpdateAssoc::time)
                    .request_id(&retry.request_id)
                    .into()
            }
            Self::Delete(Target { list, id2, retry }) => {
                DeleteAssoc::new(list.id1, &list.atype, id2).request_id(&retry.request_id).into()
            }
            Self::ChangeType { target: Target { list, id2, retry }, new_atype } => {
                ChangeAssocType::new(list.id1, &list.atype, id2, &new_atype)
                    .request_id(&retry.request_id)
                    .into()
            }
        })
    }
}
