//! `tao obj`: the calls on objects.

use serde_json::json;
use tao_files::json_out::{self, integer};
use tao_files::{time, value};
use tao_model::Reason;
use tao_proto::v1;
use tao_proto::v1::obj_add_request::Placement;

use crate::arguments::{self, Assignments, Freshness, Retry};
use crate::exit;
use crate::output::{self, Format};
use crate::remote::{Connection, Remote, answer, try_answer};

#[derive(clap::Args)]
pub struct ObjSettings {
    #[command(subcommand)]
    command: ObjCommand,
    #[command(flatten)]
    format: Format,
}

#[derive(clap::Subcommand)]
enum ObjCommand {
    /// Add an object, and print its id
    #[command(after_help = "Examples:
  tao obj add user name=mink karma=3
  tao obj add post --id 105 'text=The ice has gone.'")]
    Add(Add),
    /// Print objects
    #[command(after_help = "Examples:
  tao obj get 1 2 3
  tao obj get 1 --critical --json")]
    Get(Get),
    /// Set or remove some fields of an object, and keep the others
    #[command(after_help = "Examples:
  tao obj update 1 karma=4
  tao obj update 1 --remove karma")]
    Update(Update),
    /// Delete an object. Associations that name it stay
    #[command(after_help = "Examples:
  tao obj delete 105")]
    Delete(Delete),
}

#[derive(clap::Args)]
struct Add {
    otype: String,
    #[command(flatten)]
    fields: Assignments,
    /// Use this id, and not a new one
    #[arg(long, value_parser = value::id)]
    id: Option<u64>,
    /// Choose a new id on the same shard as this one
    #[arg(long, value_name = "ID", value_parser = value::id, conflicts_with = "id")]
    near: Option<u64>,
    /// Replace an object of the same type that has the id
    #[arg(long, requires = "id")]
    replace: bool,
    /// When it was created, in Unix milliseconds or ISO 8601 [default: now]
    #[arg(long, value_name = "TIME", value_parser = arguments::time, allow_negative_numbers = true)]
    created: Option<i64>,
    #[command(flatten)]
    retry: Retry,
}

#[derive(clap::Args)]
struct Get {
    #[arg(value_name = "ID", required = true, value_parser = value::id)]
    ids: Vec<u64>,
    #[command(flatten)]
    freshness: Freshness,
}

#[derive(clap::Args)]
struct Update {
    #[arg(value_parser = value::id)]
    id: u64,
    #[command(flatten)]
    fields: Assignments,
    /// Fields to remove, with commas between them
    #[arg(long, value_name = "NAME", value_delimiter = ',', required_unless_present = "fields")]
    remove: Vec<String>,
    #[command(flatten)]
    condition: Condition,
}

#[derive(clap::Args)]
struct Delete {
    #[arg(value_parser = value::id)]
    id: u64,
    #[command(flatten)]
    condition: Condition,
}

#[derive(clap::Args)]
struct Condition {
    /// Only if the object is at this version
    #[arg(long, value_name = "VERSION", default_value_t = 0, hide_default_value = true)]
    if_version: u64,
    #[command(flatten)]
    retry: Retry,
}

pub async fn run(
    target: &Connection,
    ObjSettings { command, format }: ObjSettings,
) -> anyhow::Result<()> {
    let remote = Remote::connect(target).await?;
    let record = match command {
        ObjCommand::Get(get) => return get.run(&remote, format).await,
        ObjCommand::Add(add) => add.run(&remote).await?,
        ObjCommand::Update(update) => update.run(&remote).await?,
        ObjCommand::Delete(Delete { id, condition: Condition { if_version, retry } }) => {
            let request =
                v1::ObjDeleteRequest { id: Some(id), if_version, request_id: retry.request_id };
            let done = answer(remote.graph().obj_delete(request)).await?;
            json!({ "deleted": done.deleted, "token": done.token })
        }
    };
    format.record(&record)
}

impl Add {
    async fn run(self, remote: &Remote) -> anyhow::Result<serde_json::Value> {
        let schema = remote.schema().await?;
        let otype = schema.object_type_named(&self.otype).map_err(exit::failed)?;
        let request = v1::ObjAddRequest {
            fields: self.fields.parse(&otype.name, &otype.fields)?,
            otype: self.otype,
            placement: self.id.map(Placement::Id).or(self.near.map(Placement::Near)),
            request_id: self.retry.request_id,
            created: self.created,
            replace: self.replace,
        };
        let done = answer(remote.graph().obj_add(request)).await?;
        Ok(json!({ "id": integer(done.id), "version": integer(done.version), "token": done.token }))
    }
}

impl Update {
    async fn run(self, remote: &Remote) -> anyhow::Result<serde_json::Value> {
        // What the values mean depends on the object's type.
        let options = Some(v1::ReadOptions { critical: true, ..Default::default() });
        let found = answer(remote.graph().obj_get(v1::ObjGetRequest {
            id: Some(self.id),
            options,
            known_version: 0,
        }))
        .await?;
        let schema = remote.schema().await?;
        let otype = schema
            .object_type_named(&found.object.unwrap_or_default().otype)
            .map_err(exit::failed)?;
        let request = v1::ObjUpdateRequest {
            id: Some(self.id),
            fields: self.fields.parse(&otype.name, &otype.fields)?,
            remove: self.remove,
            if_version: self.condition.if_version,
            request_id: self.condition.retry.request_id,
        };
        let done = answer(remote.graph().obj_update(request)).await?;
        Ok(json!({ "version": integer(done.version), "token": done.token }))
    }
}

impl Get {
    /// Prints those that exist, and then fails if any does not.
    async fn run(self, remote: &Remote, format: Format) -> anyhow::Result<()> {
        let (mut objects, mut missing) = (Vec::new(), Vec::new());
        for id in self.ids {
            let request = v1::ObjGetRequest {
                id: Some(id),
                options: self.freshness.options(),
                known_version: 0,
            };
            match try_answer(remote.graph().obj_get(request)).await {
                Ok(found) => objects.extend(found.object),
                Err(error) if error.reason == Reason::NoObject => missing.push(id.to_string()),
                Err(error) => return Err(exit::failed(error)),
            }
        }
        if format.json {
            output::lines(objects.into_iter().map(|object| {
                let (version, mut json) = (object.version, json_out::object(object));
                json["version"] = integer(version);
                json
            }))?;
        } else if !objects.is_empty() {
            let row = |it: v1::Object| {
                (
                    vec![
                        it.id.to_string(),
                        it.otype,
                        it.version.to_string(),
                        time::show_ms(it.created),
                    ],
                    it.fields,
                )
            };
            output::table_with_fields(
                &["ID", "OTYPE", "VERSION", "CREATED"],
                objects.into_iter().map(row).collect(),
            )?;
        }
        match missing.as_slice() {
            [] => Ok(()),
            _ => {
                Err(exit::not_found(format!("there is no object with id {}", missing.join(" or "))))
            }
        }
    }
}
