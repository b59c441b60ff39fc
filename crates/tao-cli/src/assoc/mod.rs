//! `tao assoc`: the calls on associations.

mod read;

use serde_json::json;
use tao_client::{ChangeAssocType, DeleteAssoc, NewAssoc};
use tao_files::json_out::integer;
use tao_files::value;

use self::read::List;
use crate::arguments::{self, Assignments, Retry};
use crate::exit;
use crate::output::Format;
use crate::remote::{self, Connection};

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

pub async fn run(
    target: &Connection,
    AssocSettings { command, format }: AssocSettings,
) -> anyhow::Result<()> {
    let client = target.client().await?;
    let record = match command {
        AssocCommand::Read(command) => return read::run(&client, command, format).await,
        AssocCommand::Add { target: Target { list, id2, retry }, fields, time } => {
            let schema = remote::schema(&client).await?;
            let rules =
                &schema.assoc_type_named("atype", &list.atype).map_err(exit::failed)?.fields;
            let assoc = NewAssoc::new(list.id1, &list.atype, id2)
                .set_all(fields.parse(&list.atype, rules)?);
            let assoc = time.into_iter().fold(assoc, NewAssoc::time).request_id(&retry.request_id);
            let done = client.write(assoc).await.map_err(exit::refused)?;
            json!({ "created": done.output.created, "time": integer(done.output.time), "token": done.token })
        }
        AssocCommand::Delete(Target { list, id2, retry }) => {
            let delete = DeleteAssoc::new(list.id1, &list.atype, id2).request_id(&retry.request_id);
            let done = client.write(delete).await.map_err(exit::refused)?;
            json!({ "deleted": done.output, "token": done.token })
        }
        AssocCommand::ChangeType { target: Target { list, id2, retry }, new_atype } => {
            let change = ChangeAssocType::new(list.id1, &list.atype, id2, &new_atype);
            let done =
                client.write(change.request_id(&retry.request_id)).await.map_err(exit::refused)?;
            json!({ "changed": done.output, "token": done.token })
        }
    };
    format.record(&record)
}
