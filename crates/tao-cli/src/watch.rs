//! `tao watch`: prints changes, and carries on from its checkpoint when the stream breaks.

use std::path::PathBuf;
use std::time::Duration;

use serde_json::{Value as Json, json};
use tao_files::json_out::{self, integer};
use tao_files::value;
use tao_link::{Backoff, Deadline};
use tao_model::{Error, Reason};
use tao_proto::v1::watch_service_client::WatchServiceClient;
use tao_proto::v1::{self, ChangeKind};

use crate::arguments::Types;
use crate::output::{self, Format};
use crate::remote::{Connection, Remote, error_of, try_answer};
use crate::{checkpoint, exit};

/// For a follower to come back.
const PATIENCE: Duration = Duration::from_mins(1);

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
    let mut request =
        v1::WatchRequest { otypes: types.otype, atypes: types.atype, ids, checkpoint };
    let mut service = WatchServiceClient::new(Remote::connect(target).await?.0);
    // Until the first response, a failure is final.
    let (mut deadline, mut backoff) = (Deadline::after(Duration::ZERO), Backoff::default());
    loop {
        let (mut stream, mut was_open) = (try_answer(service.watch(request.clone())).await, false);
        let error = loop {
            let response = match next(&mut stream).await {
                Ok(response) => response,
                Err(error) => break error,
            };
            output::lines(response.changes.into_iter().map(|change| line(change, format)))?;
            request.checkpoint = response.checkpoint;
            path.iter().try_for_each(|path| checkpoint::save(path, &request.checkpoint))?;
            if !std::mem::replace(&mut was_open, true) {
                output::remark("watching");
            }
        };
        if was_open {
            deadline = Deadline::after(PATIENCE);
        }
        if !exit::may_pass(error.reason) || deadline.has_passed() {
            return Err(exit::failed(error));
        }
        if was_open {
            output::remark(format!("trying again: {error}"));
        }
        tokio::time::sleep(backoff.pause(error.retry_after)).await;
    }
}

async fn next(
    stream: &mut Result<tonic::Streaming<v1::WatchResponse>, Error>,
) -> Result<v1::WatchResponse, Error> {
    let response =
        stream.as_mut().map_err(|error| error.clone())?.message().await.map_err(error_of)?;
    response.ok_or_else(|| Reason::Unreachable.because("the follower ended the stream"))
}

fn line(change: v1::Change, format: Format) -> String {
    let kind = change.kind().as_str_name().trim_start_matches("CHANGE_KIND_").to_lowercase();
    if format.json {
        return json_of(&kind, change).to_string();
    }
    let v1::Change { id, id2, time, count, r#type: name, .. } = &change;
    let subject = match change.kind() {
        ChangeKind::AssocAdded | ChangeKind::AssocReplaced | ChangeKind::AssocDeleted => {
            format!("{id} {name} {id2}, time {time}, count {count}")
        }
        ChangeKind::ListInvalidated => format!("{id} {name}, count {count}"),
        _ => format!("{name} {id}, version {}", change.position),
    };
    format!("{:<18}  {subject}  {}", kind.replace('_', " "), output::assignments(change.fields))
        .trim_end()
        .to_owned()
}

fn json_of(kind: &str, change: v1::Change) -> Json {
    let (id, time, count, name) =
        (integer(change.id), integer(change.time), change.count, &change.r#type);
    let fields = json_out::fields(change.fields.clone());
    let mut json = match change.kind() {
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
    json
}
