//! `tao query`: runs a query from a file, in protobuf's JSON form, as grpcurl takes it.

use std::path::PathBuf;

use anyhow::Context;
use prost_reflect::{DescriptorPool, DynamicMessage};
use tao_proto::v1::query_service_client::QueryServiceClient;
use tao_proto::{DESCRIPTORS, v1};
use tao_server::read_file;

use crate::remote::Connection;
use crate::{exit, output};

#[derive(clap::Args)]
#[command(after_help = r#"A file looks like this:
  {"steps": [
    {"name": "likers", "ids": [101], "range": {"atype": "liked_by", "limit": 20}},
    {"name": "users", "ids_from": ["likers"], "objects": {}}]}

Examples:
  tao query likers.json"#)]
pub struct QuerySettings {
    /// A QueryRequest as JSON
    file: PathBuf,
}

pub async fn run(target: &Connection, QuerySettings { file }: QuerySettings) -> anyhow::Result<()> {
    let text =
        read_file("the query", &file).map_err(|error| exit::invalid(format!("{error:#}")))?;
    let pool = DescriptorPool::decode(DESCRIPTORS)?;
    let message = |name| pool.get_message_by_name(name).context("a message type is missing");
    let mut json = serde_json::Deserializer::from_str(text.trim_start_matches('\u{feff}'));
    let request = DynamicMessage::deserialize(message("tao.v1.QueryRequest")?, &mut json)
        .and_then(|it| json.end().map(|()| it));
    let request: v1::QueryRequest = request
        .map_err(exit::invalid)
        .with_context(|| file.display().to_string())?
        .transcode_to()?;

    let results =
        target.answer(QueryServiceClient::new(target.channel().await?).query(request)).await?;
    let mut response = DynamicMessage::new(message("tao.v1.QueryResponse")?);
    response.transcode_from(&results)?;
    let mut json = serde_json::to_value(&response)?;
    json.sort_all_objects();
    output::lines([format!("{json:#}")])
}
