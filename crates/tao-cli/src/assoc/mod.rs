//! `tao assoc`: the calls on associations.

mod read;

use serde_json::json;
use tao_files::json_out::integer;
use tao_files::value;
use tao_proto::v1;

use crate::arguments::{self, Assignments, Retry};
use crate::exit;
use crate::output::Format;
use crate::remote::{Connection, Remote, answer};

#[derive(clap::Args)]
pub struct AssocSettings {
    #[command(subcommand)]
    command: AssocCommand,
    #[command(flatten)]
    format: Format,
}

#[derive(clap::Subcommand)]
enum AssocCommand {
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
    #[command(flatten)]
    Read(read::ReadCommand),
}

#[derive(clap::Args)]
struct List {
    #[arg(value_parser = value::id)]
    id1: u64,
    atype: String,
}

/// The association that a write is for.
#[derive(clap::Args)]
struct Target {
    #[command(flatten)]
    list: List,
    #[arg(value_parser = value::id)]
    id2: u64,
    #[command(flatten)]
    retry: Retry,
}

impl Target {
    fn into_parts(self) -> (Option<u64>, String, Option<u64>, String) {
        (Some(self.list.id1), self.list.atype, Some(self.id2), self.retry.request_id)
    }
}

pub async fn run(
    target: &Connection,
    AssocSettings { command, format }: AssocSettings,
) -> anyhow::Result<()> {
    let remote = Remote::connect(target).await?;
    let record = match command {
        AssocCommand::Read(command) => return read::run(&remote, command, format).await,
        AssocCommand::Add { target, fields, time } => {
            let ((id1, atype, id2, request_id), schema) =
                (target.into_parts(), remote.schema().await?);
            let rules = &schema.assoc_type_named("atype", &atype).map_err(exit::failed)?.fields;
            let fields = fields.parse(&atype, rules)?;
            let request = v1::AssocAddRequest { id1, atype, id2, time, fields, request_id };
            let done = answer(remote.graph().assoc_add(request)).await?;
            json!({ "created": done.created, "time": integer(done.time), "token": done.token })
        }
        AssocCommand::Delete(target) => {
            let (id1, atype, id2, request_id) = target.into_parts();
            let request = v1::AssocDeleteRequest { id1, atype, id2, request_id };
            let done = answer(remote.graph().assoc_delete(request)).await?;
            json!({ "deleted": done.deleted, "token": done.token })
        }
        AssocCommand::ChangeType { target, new_atype } => {
            let (id1, atype, id2, request_id) = target.into_parts();
            let request = v1::AssocChangeTypeRequest { id1, atype, id2, new_atype, request_id };
            let done = answer(remote.graph().assoc_change_type(request)).await?;
            json!({ "changed": done.changed, "token": done.token })
        }
    };
    format.record(&record)
}
