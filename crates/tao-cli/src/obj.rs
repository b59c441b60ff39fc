//! `tao obj`: the calls on objects.

use tao_client::{AnyWrite, Client, DeleteObject, NewObject, Object, Patch};
use tao_files::json_out::integer;
use tao_files::{time, value};

use crate::arguments::{self, Assignments, Changes, Freshness, Retry};
use crate::dates::Dates;
use crate::exit;
use crate::output::{self, Format};
use crate::remote::Connection;
use crate::write::{self, FieldParser};

#[derive(clap::Args)]
pub struct ObjSettings {
    #[command(subcommand)]
    command: ObjCommand,
    #[command(flatten)]
    format: Format,
}

#[derive(clap::Subcommand)]
enum ObjCommand {
    #[command(flatten)]
    Write(WriteCommand),
    /// Print objects
    #[command(after_help = "Examples:
  tao obj get 1 2 3
  tao obj get 1 --critical --json")]
    Get(Get),
    /// Print the object that has a value in a unique field
    #[command(after_help = "Examples:
  tao obj lookup user handle=mink")]
    Lookup(Lookup),
    /// Print all objects of a type, in no useful order
    #[command(
        after_help = "Examples:\n  tao obj list user --limit 10\n  tao obj list user --all --json"
    )]
    List(List),
    /// Draw ids for objects that a commit is to add
    #[command(after_help = "Examples:
  tao obj new-ids 2 --near 1")]
    NewIds {
        #[arg(default_value_t = 1)]
        count: u32,
        /// Put them on the same shard as this id
        #[arg(long, value_name = "ID", value_parser = value::id)]
        near: Option<u64>,
    },
}

#[derive(clap::Subcommand)]
pub enum WriteCommand {
    /// Add an object, and print its id
    #[command(after_help = "Examples:
  tao obj add user name=mink karma=3
  tao obj add post --id 105 'text=The ice has gone.'")]
    Add(Add),
    /// Set, remove or increment some fields of an object, and keep the others
    #[command(after_help = "Examples:
  tao obj update 1 karma=4
  tao obj update 1 --remove karma
  tao obj update 1 --increment karma=5")]
    Update(Update),
    /// Delete an object. Associations that name it stay, unless it is purged
    #[command(after_help = "Examples:
  tao obj delete 105\n  tao obj delete 105 --purge")]
    Delete(Delete),
}

#[derive(clap::Args)]
pub struct Add {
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
struct List {
    otype: String,
    /// The most objects to print
    #[arg(long, default_value_t = 100, value_parser = clap::value_parser!(u32).range(1..))]
    limit: u32,
    /// Print every object, a page after another
    #[arg(long, conflicts_with = "limit")]
    all: bool,
    /// Go on where an earlier call has stopped
    #[arg(long, value_name = "CURSOR")]
    after: Option<String>,
}

#[derive(clap::Args)]
struct Lookup {
    otype: String,
    #[arg(value_name = "NAME=VALUE")]
    field: String,
    #[command(flatten)]
    freshness: Freshness,
}

#[derive(clap::Args)]
#[command(group = clap::ArgGroup::new("change").args(["fields", "remove", "increment"]).required(true).multiple(true))]
pub struct Update {
    #[arg(value_parser = value::id)]
    id: u64,
    #[command(flatten)]
    fields: Assignments,
    #[command(flatten)]
    changes: Changes,
    #[command(flatten)]
    condition: Condition,
}

#[derive(clap::Args)]
pub struct Delete {
    #[arg(value_parser = value::id)]
    id: u64,
    /// Also delete its lists with their inverses, and what it owns, in the background
    #[arg(long)]
    purge: bool,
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
    match command {
        ObjCommand::Write(command) => {
            write::send(&client, command.parse(&mut FieldParser::new(&client)).await?, format).await
        }
        ObjCommand::Get(get) => get.run(&client, format).await,
        ObjCommand::Lookup(lookup) => lookup.run(&client, format).await,
        ObjCommand::List(list) => list.run(&client, format).await,
        ObjCommand::NewIds { count, near } => {
            let ids = client.new_ids(count, near).await.map_err(exit::refused)?;
            output::lines(
                ids.into_iter()
                    .map(|id| if format.json { integer(id).to_string() } else { id.to_string() }),
            )
        }
    }
}

impl WriteCommand {
    pub async fn parse(self, parser: &mut FieldParser<'_>) -> anyhow::Result<AnyWrite> {
        Ok(match self {
            Self::Add(Add { otype, fields, id, near, replace, created, retry }) => {
                let object =
                    NewObject::new(&otype).set_all(parser.of_otype(&otype, &fields).await?);
                let object =
                    near.into_iter().fold(object.request_id(&retry.request_id), NewObject::near);
                let object = id.into_iter().fold(object, NewObject::id);
                let object = created.into_iter().fold(object, NewObject::created_ms);
                parser.added.extend(id.map(|id| (id, otype)));
                if replace { object.replace() } else { object }.into()
            }
            Self::Update(Update {
                id,
                fields,
                changes,
                condition: Condition { if_version, retry },
            }) => {
                let patch = Patch::new().set_all(parser.of_object(id, &fields).await?);
                let patch = changes.remove.iter().map(String::as_str).fold(patch, Patch::remove);
                let patch = changes
                    .increments()?
                    .into_iter()
                    .fold(patch, |it, (name, by)| it.increment(name, by));
                let patch = if if_version == 0 { patch } else { patch.if_version(if_version) };
                patch.of(id).request_id(&retry.request_id).into()
            }
            Self::Delete(Delete { id, purge, condition: Condition { if_version, retry } }) => {
                let delete = DeleteObject::new(id).request_id(&retry.request_id);
                let delete = if purge { delete.purge() } else { delete };
                if if_version == 0 { delete } else { delete.if_version(if_version) }.into()
            }
        })
    }
}

impl Lookup {
    async fn run(self, client: &Client, format: Format) -> anyhow::Result<()> {
        let wanted = Assignments { fields: vec![self.field.clone()] };
        let (client, mut objects) = (self.freshness.apply(client)?, Vec::new());
        for (name, value) in FieldParser::new(&client).of_otype(&self.otype, &wanted).await? {
            objects
                .extend(client.obj_lookup(&self.otype, &name, value).await.map_err(exit::refused)?);
        }
        if objects.is_empty() {
            return Err(exit::not_found(format!(
                "no {} has {}",
                self.otype,
                tao_model::Excerpt(&self.field)
            )));
        }
        print(objects, &Dates::of(&client).await?, format)
    }
}

impl List {
    /// Reads pages until it has `limit` objects, since a page may be short. JSON is streamed.
    async fn run(self, client: &Client, format: Format) -> anyhow::Result<()> {
        let (Self { otype, mut limit, all, mut after }, mut held, dates) =
            (self, Vec::new(), Dates::of(client).await?);
        while limit > 0 {
            let wanted = if all { u32::MAX } else { limit };
            let page =
                client.obj_list(&otype, after.as_deref(), wanted).await.map_err(exit::refused)?;
            after = page.next;
            limit = after.as_ref().map_or(0, |_| wanted.saturating_sub(page.objects.len() as u32));
            if format.json {
                print(page.objects, &dates, format)?
            } else {
                held.extend(page.objects)
            }
        }
        print(held, &dates, format)?;
        after
            .into_iter()
            .for_each(|after| output::remark(format!("more follow: go on with --after={after}")));
        Ok(())
    }
}

fn print(mut objects: Vec<Object>, dates: &Dates, format: Format) -> anyhow::Result<()> {
    objects.iter_mut().for_each(|it| dates.in_object(&it.otype, &mut it.fields));
    if format.json || objects.is_empty() {
        return output::lines(objects.into_iter().map(|object| {
            let (version, mut json) = (object.version, output::object_json(object));
            json["version"] = integer(version);
            json
        }));
    }
    let row = |it: Object| {
        let created = time::show_ms(it.created_ms);
        (vec![it.id.to_string(), it.otype, it.version.to_string(), created], it.fields)
    };
    output::table_with_fields(
        &["ID", "OTYPE", "VERSION", "CREATED"],
        objects.into_iter().map(row).collect(),
    )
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
        print(objects, &Dates::of(&client).await?, format)?;
        match missing.as_slice() {
            [] => Ok(()),
            _ => {
                Err(exit::not_found(format!("there is no object with id {}", missing.join(" or "))))
            }
        }
    }
}
