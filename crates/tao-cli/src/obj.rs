//! `tao obj`: the calls on objects.

use serde_json::json;
use tao_client::{Client, DeleteObject, NewObject, Object, Patch};
use tao_files::json_out::integer;
use tao_files::{time, value};
use tao_model::{Error, Id};

use crate::arguments::{self, Assignments, Freshness, Retry};
use crate::exit;
use crate::output::{self, Format};
use crate::remote::{self, Connection};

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
    let client = target.client().await?;
    let record = match command {
        ObjCommand::Get(get) => return get.run(&client, format).await,
        ObjCommand::Add(add) => add.run(&client).await?,
        ObjCommand::Update(update) => update.run(&client).await?,
        ObjCommand::Delete(Delete { id, condition: Condition { if_version, retry } }) => {
            let delete = DeleteObject::new(id).request_id(&retry.request_id);
            let delete = if if_version == 0 { delete } else { delete.if_version(if_version) };
            let done = client.write(delete).await.map_err(exit::refused)?;
            json!({ "deleted": done.output, "token": done.token })
        }
    };
    format.record(&record)
}

impl Add {
    async fn run(self, client: &Client) -> anyhow::Result<serde_json::Value> {
        let schema = remote::schema(client).await?;
        let otype = schema.object_type_named(&self.otype).map_err(exit::failed)?;
        let fields = self.fields.parse(&otype.name, &otype.fields)?;
        let object = NewObject::new(&self.otype).set_all(fields).request_id(&self.retry.request_id);
        let object = self.near.into_iter().fold(object, NewObject::near);
        let object = self.id.into_iter().fold(object, NewObject::id);
        let object = self.created.into_iter().fold(object, NewObject::created_ms);
        let object = if self.replace { object.replace() } else { object };
        let done = client.write(object).await.map_err(exit::refused)?;
        let (id, version) = (integer(done.output.id), integer(done.output.version));
        Ok(json!({ "id": id, "version": version, "token": done.token }))
    }
}

impl Update {
    async fn run(self, client: &Client) -> anyhow::Result<serde_json::Value> {
        // Read the object first, because its type decides how the field values are parsed.
        let found = client.critical().obj_get(self.id).await.map_err(exit::refused)?;
        let found = found.ok_or_else(|| exit::failed(Error::no_object(Id(self.id))))?;
        let schema = remote::schema(client).await?;
        let otype = schema.object_type_named(&found.otype).map_err(exit::failed)?;
        let Condition { if_version, retry } = self.condition;
        let patch = Patch::new().set_all(self.fields.parse(&otype.name, &otype.fields)?);
        let patch = self.remove.iter().map(String::as_str).fold(patch, Patch::remove);
        let patch = if if_version == 0 { patch } else { patch.if_version(if_version) };
        let done = client
            .write(patch.of(self.id).request_id(&retry.request_id))
            .await
            .map_err(exit::refused)?;
        Ok(json!({ "version": integer(done.output), "token": done.token }))
    }
}

impl Get {
    /// Prints the objects that exist, and then fails if any does not.
    async fn run(self, client: &Client, format: Format) -> anyhow::Result<()> {
        let (client, mut objects, mut missing) =
            (self.freshness.apply(client)?, Vec::new(), Vec::new());
        for id in self.ids {
            match client.obj_get(id).await.map_err(exit::refused)? {
                Some(object) => objects.push(std::sync::Arc::unwrap_or_clone(object)),
                None => missing.push(id.to_string()),
            }
        }
        if format.json {
            output::lines(objects.into_iter().map(|object| {
                let (version, mut json) = (object.version, output::object_json(object));
                json["version"] = integer(version);
                json
            }))?;
        } else if !objects.is_empty() {
            let row = |it: Object| {
                let created = time::show_ms(it.created_ms);
                (vec![it.id.to_string(), it.otype, it.version.to_string(), created], it.fields)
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
