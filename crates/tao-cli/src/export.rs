//! `tao export`.

use std::path::PathBuf;

use anyhow::Context;
use tao_files::json_out;
use tao_proto::v1;
use tao_proto::v1::export_service_client::ExportServiceClient;
use tao_proto::v1::watch_service_client::WatchServiceClient;

use crate::arguments::Types;
use crate::remote::{Connection, Remote, answer, error_of};
use crate::{checkpoint, exit, output};

#[derive(clap::Args)]
#[command(
    after_help = "It is no snapshot: what is written meanwhile may be in it as it was before or after.

Examples:
  tao export > graph.jsonl
  tao export --otype user --atype friend,likes
  tao export --checkpoint graph.checkpoint"
)]
pub struct ExportSettings {
    #[command(flatten)]
    types: Types,
    /// Once the export is whole, write to this file a checkpoint from which `tao watch` brings every
    /// change that it may lack
    #[arg(long, value_name = "FILE")]
    checkpoint: Option<PathBuf>,
}

pub async fn run(target: &Connection, settings: ExportSettings) -> anyhow::Result<()> {
    let remote = Remote::connect(target).await?;
    let start = match &settings.checkpoint {
        Some(path) => Some((path, present_checkpoint(&remote).await?)),
        None => None,
    };
    let request = v1::ExportRequest { otypes: settings.types.otype, atypes: settings.types.atype };
    let mut pages = answer(ExportServiceClient::new(remote.0).export(request)).await?;
    while let Some(page) = pages
        .message()
        .await
        .map_err(error_of)
        .map_err(exit::failed)
        .context("the export is not whole")?
    {
        let objects = page.objects.into_iter().map(json_out::object);
        output::lines(objects.chain(page.assocs.into_iter().map(json_out::association)))?;
    }
    start.map_or(Ok(()), |(path, start)| checkpoint::save(path, &start))
}

async fn present_checkpoint(remote: &Remote) -> anyhow::Result<String> {
    let mut changes =
        answer(WatchServiceClient::new(remote.0.clone()).watch(v1::WatchRequest::default()))
            .await?;
    let first = changes.message().await.map_err(error_of).map_err(exit::failed)?;
    Ok(first.context("the follower gave no checkpoint")?.checkpoint)
}
