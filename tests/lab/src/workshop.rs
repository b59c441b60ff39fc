//! A folder with a schema and a cluster file, in which the binaries are run.

use std::net::SocketAddr;
use std::path::PathBuf;
use std::process::Command;

use anyhow::ensure;
use tao_proto::v1::stats_service_client::StatsServiceClient;
use tao_proto::v1::{GetStatsRequest, GetStatsResponse};
use tao_rpc::Channel;
use tempfile::TempDir;

use crate::{Process, channel_to, tao_binary};

pub struct Workshop {
    dir: TempDir,
    /// The folder of the binaries, which are this build's at first.
    pub binaries: PathBuf,
}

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
        Ok(Self { dir, binaries: tao_binary("")? })
    }

    pub fn path(&self) -> &std::path::Path {
        self.dir.path()
    }

    pub async fn apply(&self, catalog: SocketAddr, file: &str) -> anyhow::Result<()> {
        self.with_file("apply", catalog, file).await.map(drop)
    }

    /// Runs `tao cluster apply` or `rebalance`.
    pub async fn with_file(
        &self,
        command: &str,
        catalog: SocketAddr,
        file: &str,
    ) -> anyhow::Result<String> {
        let name = format!("{command}.toml");
        std::fs::write(self.dir.path().join(&name), file)?;
        self.tao(&["cluster", command, &name, &db_flag(catalog)]).await
    }

    /// Returns what the command prints. Dropping the future kills it.
    pub async fn tao(&self, args: &[&str]) -> anyhow::Result<String> {
        let mut tao = tokio::process::Command::new(self.binaries.join("tao"));
        let output = tao.current_dir(&self.dir).args(args).kill_on_drop(true).output().await?;
        let [out, err] = [output.stdout, output.stderr]
            .map(|bytes| String::from_utf8_lossy(&bytes).into_owned());
        ensure!(output.status.success(), "{out}{err}");
        Ok(out)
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

    pub async fn start(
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
        let mut command = Command::new(self.binaries.join(binary));
        command.current_dir(&self.dir).arg(format!("--listen={address}")).args(args);
        Ok(command)
    }
}

pub fn channel(server: &Process) -> anyhow::Result<Channel> {
    channel_to(server.address)
}

pub async fn stats(servers: &[Process]) -> anyhow::Result<Vec<GetStatsResponse>> {
    let ask = async |server| {
        let stats = StatsServiceClient::new(channel(server)?).get_stats(GetStatsRequest {}).await;
        Ok(stats?.into_inner())
    };
    futures_util::future::try_join_all(servers.iter().map(ask)).await
}
