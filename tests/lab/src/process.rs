//! Server processes, and what Linux has counted for them.

use std::net::SocketAddr;
use std::path::PathBuf;
use std::process::{Child, Command, ExitStatus, Stdio};
use std::time::Duration;

use anyhow::{Context, bail, ensure};
use tao_rpc::{Channel, Network};
use tonic_health::pb::HealthCheckRequest;
use tonic_health::pb::health_check_response::ServingStatus;
use tonic_health::pb::health_client::HealthClient;

/// The unit of `/proc/PID/stat`, the same on every architecture that matters.
const TICK: Duration = Duration::from_millis(10);

pub fn channel_to(server: SocketAddr) -> anyhow::Result<Channel> {
    let address = server.to_string().parse().map_err(anyhow::Error::msg)?;
    Ok(Network::default().connect_lazy(&address)?)
}

/// One of the binaries that were built with this one.
pub fn tao_binary(name: &str) -> anyhow::Result<PathBuf> {
    Ok(std::env::current_exe()?.with_file_name(name))
}

/// `name` is as `kill -s` takes it.
pub fn signal(pid: u32, name: &str) -> anyhow::Result<()> {
    let sent = Command::new("sh").args(["-c", &format!("kill -s {name} {pid}")]).status()?;
    ensure!(sent.success(), "cannot signal process {pid}");
    Ok(())
}

/// User and system time of all the processes' threads.
pub fn cpu_time(pids: &[u32]) -> anyhow::Result<Duration> {
    pids.iter().map(|pid| stat_time(*pid, 11)).sum()
}

/// User and system time of this process's children that have ended.
pub fn children_cpu_time() -> anyhow::Result<Duration> {
    stat_time(std::process::id(), 13)
}

/// The sum of two neighbouring fields of `/proc/PID/stat`, which are counted from the state.
fn stat_time(pid: u32, first_field: usize) -> anyhow::Result<Duration> {
    let stat = std::fs::read_to_string(format!("/proc/{pid}/stat"))?;
    let fields = stat.rsplit(')').next().unwrap_or_default().split_whitespace();
    fields.skip(first_field).take(2).map(|ticks| Ok(TICK * ticks.parse::<u32>()?)).sum()
}

pub struct Process {
    child: Child,
    pub address: SocketAddr,
}

impl Process {
    /// Returns once the server accepts connections on `address`.
    pub async fn start(mut command: Command, address: SocketAddr) -> anyhow::Result<Self> {
        if command.get_envs().all(|(name, _)| name != "TAO_LOG") {
            command.env("TAO_LOG", std::env::var_os("TAO_LOG").unwrap_or("error".into()));
        }
        let mut process = Self { child: command.stdout(Stdio::null()).spawn()?, address };
        while tokio::net::TcpStream::connect(address).await.is_err() {
            ensure!(process.child.try_wait()?.is_none(), "{command:?} ended at once");
            tokio::time::sleep(Duration::from_millis(20)).await;
        }
        Ok(process)
    }

    /// Waits until its gRPC health is SERVING.
    pub async fn ready(&mut self) -> anyhow::Result<()> {
        let channel = channel_to(self.address)?;
        for _ in 0..1000 {
            ensure!(self.child.try_wait()?.is_none(), "the server at {} has ended", self.address);
            let health =
                HealthClient::new(channel.clone()).check(HealthCheckRequest::default()).await;
            if health.is_ok_and(|health| health.get_ref().status() == ServingStatus::Serving) {
                return Ok(());
            }
            tokio::time::sleep(Duration::from_millis(20)).await;
        }
        bail!("the server at {} did not become ready", self.address)
    }

    /// Sends SIGTERM, and fails unless the process then exits with 0.
    pub async fn stop(&mut self) -> anyhow::Result<()> {
        signal(self.pid(), "TERM")?;
        let status = self.exit().await?;
        ensure!(status.success(), "the server at {} ended with {status}", self.address);
        Ok(())
    }

    async fn exit(&mut self) -> anyhow::Result<ExitStatus> {
        loop {
            if let Some(status) = self.child.try_wait()? {
                return Ok(status);
            }
            tokio::time::sleep(Duration::from_millis(10)).await;
        }
    }

    pub fn pid(&self) -> u32 {
        self.child.id()
    }

    pub fn resident_bytes(&self) -> anyhow::Result<f64> {
        self.status_bytes("VmRSS:")
    }

    pub fn peak_resident_bytes(&self) -> anyhow::Result<f64> {
        self.status_bytes("VmHWM:")
    }

    fn status_bytes(&self, label: &str) -> anyhow::Result<f64> {
        let status = std::fs::read_to_string(format!("/proc/{}/status", self.pid()))?;
        let kibibytes = status.split_whitespace().skip_while(|word| *word != label).nth(1);
        Ok(kibibytes.context("no memory figure")?.parse::<f64>()? * 1024.0)
    }
}

impl Drop for Process {
    fn drop(&mut self) {
        _ = self.child.kill();
        _ = self.child.wait();
    }
}
