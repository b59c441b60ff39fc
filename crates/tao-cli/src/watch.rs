//! `tao watch`: prints changes, and carries on from its checkpoint when the stream breaks.

use std::path::PathBuf;
use std::time::Duration;

use futures_util::TryStreamExt;
use serde_json::{Value as Json, json};
use tao_client::{Change, ChangeKind, Watch};
use tao_files::json_out::{self, integer};
use tao_files::value;

use crate::arguments::Types;
use crate::dates::Dates;
use crate::output::{self, Format};
use crate::remote::Connection;
use crate::{checkpoint, exit};

/// How long the follower has to come back after the stream has broken.
const TIMEOUT: Duration = Duration::from_mins(1);

#[derive(clap::Args)]
#[command(after_help = "Examples:
  tao watch
  tao watch --atype liked_by --id 101
  tao watch --json --checkpoint index.checkpoint")]
pub struct WatchSettings {
    #[command(flatten)]
    types: Types,
    /// Only the objects and lists of these ids, with commas between them
    #[arg(long, value_delimiter = ',', value_parser = value::id)]
    id: Vec<u64>,
    /// Start from the checkpoint in this file, if there is one, and keep it up to date. A crash
    /// repeats at most the last lines printed
    #[arg(long, value_name = "FILE")]
    checkpoint: Option<PathBuf>,
    #[command(flatten)]
    format: Format,
}

pub async fn run(target: &Connection, settings: WatchSettings) -> anyhow::Result<()> {
    let WatchSettings { types, id: ids, checkpoint: path, format } = settings;
    let checkpoint = path.as_deref().map(checkpoint::load).transpose()?.unwrap_or_default();
    let (client, watch) =
        (target.client().await?, Watch::new(types.into()).ids(ids).after(&checkpoint));
    let dates = Dates::of(&client).await?;
    let (mut responses, mut is_first) =
        (client.timeout(TIMEOUT).watch(watch).await.map_err(exit::refused)?, true);
    while let Some(response) = responses.try_next().await.map_err(exit::refused)? {
        output::lines(response.changes.into_iter().map(|change| line(change, &dates, format)))?;
        path.iter().try_for_each(|path| checkpoint::save(path, &response.checkpoint))?;
        if std::mem::take(&mut is_first) {
            output::remark("watching");
        }
    }
    Ok(())
}

fn line(mut change: Change, dates: &Dates, format: Format) -> String {
    match change.kind {
        ChangeKind::ObjectWritten => dates.in_object(&change.type_name, &mut change.fields),
        _ => dates.in_assoc(&change.type_name, &mut change.fields),
    }
    let kind: &str = change.kind.into();
    if format.json {
        return json_of(kind, change).to_string();
    }
    let Change { id, id2, time, count, type_name: name, .. } = &change;
    let subject = match change.kind {
        ChangeKind::AssocAdded | ChangeKind::AssocReplaced | ChangeKind::AssocDeleted => {
            format!("{id} {name} {id2}, time {time}, count {count}")
        }
        ChangeKind::ListInvalidated => format!("{id} {name}, count {count}"),
        _ => format!("{name} {id}, version {}", change.position),
    };
    let subject =
        change.commit.iter().fold(subject, |subject, id| format!("{subject}, commit {id}"));
    format!("{:<18}  {subject}  {}", kind.replace('_', " "), output::assignments(change.fields))
        .trim_end()
        .to_owned()
}

fn json_of(kind: &str, change: Change) -> Json {
    let (id, time, count, name) =
        (integer(change.id), integer(change.time), change.count, &change.type_name);
    let fields = json_out::fields(output::field_map(change.fields));
    let mut json = match change.kind {
        ChangeKind::ObjectWritten => {
            json!({ "kind": kind, "id": id, "otype": name, "created": time, "fields": fields })
        }
        ChangeKind::AssocAdded | ChangeKind::AssocReplaced | ChangeKind::AssocDeleted => {
            let id2 = integer(change.id2);
            json!({ "kind": kind, "id1": id, "atype": name, "id2": id2, "time": time, "fields": fields, "count": count })
        }
        ChangeKind::ListInvalidated => {
            json!({ "kind": kind, "id1": id, "atype": name, "count": count })
        }
        _ => json!({ "kind": kind, "id": id, "otype": name }),
    };
    json["shard"] = json!(change.shard);
    json["position"] = integer(change.position);
    json["token"] = json!(change.token);
    if let Some(commit) = change.commit {
        json["commit"] = json!(commit);
    }
    json
}
