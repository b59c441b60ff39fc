//! `tao export`.

use std::path::PathBuf;

use anyhow::Context;
use futures_util::TryStreamExt;
use tao_client::Association;
use tao_files::json_out;

use crate::arguments::Types;
use crate::dates::Dates;
use crate::remote::Connection;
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
    let client = target.client().await?;
    let start = match &settings.checkpoint {
        Some(path) => Some((path, client.checkpoint().await.map_err(exit::refused)?)),
        None => None,
    };
    let dates = Dates::of(&client).await?;
    let mut pages = client.export(settings.types.into()).await.map_err(exit::refused)?;
    while let Some(mut page) =
        pages.try_next().await.map_err(exit::refused).context("the export is not whole")?
    {
        page.objects.iter_mut().for_each(|it| dates.in_object(&it.otype, &mut it.fields));
        page.assocs.iter_mut().for_each(|it| dates.in_assoc(&it.atype, &mut it.fields));
        let assoc = |Association { id1, atype, id2, time, fields, .. }| {
            json_out::association(id1, &atype, id2, time, output::field_map(fields))
        };
        let objects = page.objects.into_iter().map(output::object_json);
        output::lines(objects.chain(page.assocs.into_iter().map(assoc)))?;
    }
    start.map_or(Ok(()), |(path, start)| checkpoint::save(path, &start))
}
