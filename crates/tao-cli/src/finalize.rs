//! `tao cluster finalize`: ends an upgrade by turning the newest release's features on.

use anyhow::{anyhow, ensure};
use futures_util::future::try_join_all;
use tao_admin::audit::Primaries;
use tao_model::{Address, FeatureLevel};

use crate::remote::Connection;

pub async fn run(
    target: &Connection,
    primaries: &Primaries,
    force: bool,
) -> anyhow::Result<String> {
    let (cluster, level) = (primaries.catalog.cluster, FeatureLevel::NEWEST.0);
    let is_finalized = primaries.catalog.level >= FeatureLevel::NEWEST;
    if !force && !is_finalized {
        let remedy = "upgrade and start every server, or give --force to shut the others out";
        check_servers(target, primaries).await.map_err(|error| anyhow!("{error:#}; {remedy}"))?;
    }
    // Even then, a database may have been restored from an earlier backup.
    primaries.finalize().await?;
    let state = if is_finalized { "already" } else { "now" };
    Ok(format!("cluster {cluster} is {state} at feature level {level}\n"))
}

async fn check_servers(target: &Connection, primaries: &Primaries) -> anyhow::Result<()> {
    let check = async |server: Address| {
        let supported = FeatureLevel(target.stats(&server).await?.max_feature_level);
        ensure!(supported >= FeatureLevel::NEWEST, "the server at {server} runs an older release");
        Ok(())
    };
    try_join_all(target.servers(&primaries.catalog.layout).await?.into_iter().map(check))
        .await
        .map(drop)
}
