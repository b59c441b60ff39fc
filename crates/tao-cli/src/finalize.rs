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
    if primaries.catalog.level >= FeatureLevel::NEWEST {
        return Ok(format!("cluster {cluster} is already at feature level {level}\n"));
    }
    if !force {
        let remedy = "upgrade and start every server, or give --force to shut the others out";
        check_servers(target, primaries).await.map_err(|error| anyhow!("{error:#}; {remedy}"))?;
    }
    primaries.finalize().await?;
    Ok(format!("cluster {cluster} is now at feature level {level}\n"))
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
