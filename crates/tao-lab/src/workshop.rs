//! A folder with a schema and a cluster file, in which the binaries are run.

use std::net::SocketAddr;
use std::process::Command;

use anyhow::ensure;
use tao_proto::v1::stats_service_client::StatsServiceClient;
use tao_proto::v1::{GetStatsRequest, GetStatsResponse};
use tempfile::TempDir;
use tonic::transport::Channel;

use crate::{Process, tao_binary};

pub struct Workshop(TempDir);

pub fn database_url(server: SocketAddr) -> String {
    format!("mysql://tao:hunter2@{server}/drills")
}

pub fn db_flag(catalog: SocketAddr) -> String {
    format!("--db={}", database_url(catalog))
}

impl Workshop {
    pub fn new(schema: &str) -> anyhow::Result<Self> {
        let dir = tempfile::tempdir()?;
        std::fs::write(dir.path().join("schema.toml"), schema)?;
        Ok(Self(dir))
    }

    pub async fn apply(&self, catalog: SocketAddr, file: &str) -> anyhow::Result<()> {
        std::fs::write(self.0.path().join("cluster.toml"), file)?;
        let mut apply = Command::new(tao_binary("tao")?);
        apply.current_dir(&self.0).args(["cluster", "apply", "cluster.toml", &db_flag(catalog)]);
        // Off this thread, which may be relaying its connections.
        let applied = tokio::task::spawn_blocking(move || apply.output()).await??;
        ensure!(applied.status.success(), "{}", String::from_utf8_lossy(&applied.stderr));
        Ok(())
    }

    pub async fn leader(
        &self,
        address: SocketAddr,
        catalog: SocketAddr,
    ) -> anyhow::Result<Process> {
        self.start("tao-leader", address, &[&db_flag(catalog), "--schema=schema.toml"]).await
    }

    pub async fn follower(
        &self,
        address: SocketAddr,
        leader: SocketAddr,
    ) -> anyhow::Result<Process> {
        self.start("tao-follower", address, &[&format!("--leader={leader}")]).await
    }

    async fn start(
        &self,
        binary: &str,
        address: SocketAddr,
        args: &[&str],
    ) -> anyhow::Result<Process> {
        let mut process = Process::start(self.command(binary, address, args)?, address).await?;
        process.ready().await.map(|()| process)
    }

    pub fn command(
        &self,
        binary: &str,
        address: SocketAddr,
        args: &[&str],
    ) -> anyhow::Result<Command> {
        let mut command = Command::new(tao_binary(binary)?);
        command.current_dir(&self.0).arg(format!("--listen={address}")).args(args);
        Ok(command)
    }
}

pub fn channel(server: &Process) -> anyhow::Result<Channel> {
    Ok(tao_node::channel_to("", &server.address.to_string())?.connect_lazy())
}

pub async fn stats(servers: &[Process]) -> anyhow::Result<Vec<GetStatsResponse>> {
    let ask = async |server| {
        let stats = StatsServiceClient::new(channel(server)?).get_stats(GetStatsRequest {}).await;
        Ok(stats?.into_inner())
    };
    futures_util::future::try_join_all(servers.iter().map(ask)).await
}
