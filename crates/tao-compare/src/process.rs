//! Server processes on a core of their own, and what Linux has counted for them.

use std::ffi::OsStr;
use std::net::{SocketAddr, TcpListener};
use std::process::{Child, Command, Stdio};
use std::time::Duration;

use anyhow::{Context, ensure};

pub const SERVER_CORE: &str = "0";
pub const LOAD_CORE: &str = "1";
/// The unit of `/proc/PID/stat`, the same on every architecture that matters.
const TICK: Duration = Duration::from_millis(10);

pub fn pin(pid: u32, core: &str) -> anyhow::Result<()> {
    let mut taskset = Command::new("taskset");
    taskset.args(["-a", "-p", "-c", core, &pid.to_string()]);
    // It fails if one of the threads ends meanwhile.
    ensure!(
        (0..5).any(|_| taskset.output().is_ok_and(|output| output.status.success())),
        "the benchmark needs Linux, taskset and two cores"
    );
    Ok(())
}

/// User and system time of all the processes' threads.
pub fn cpu_time(pids: &[u32]) -> anyhow::Result<Duration> {
    let mut ticks = 0;
    for pid in pids {
        let stat = std::fs::read_to_string(format!("/proc/{pid}/stat"))?;
        for field in stat.rsplit(')').next().unwrap_or_default().split_whitespace().skip(11).take(2)
        {
            ticks += field.parse::<u32>()?;
        }
    }
    Ok(TICK * ticks)
}

pub struct Process {
    child: Child,
    pub address: SocketAddr,
}

impl Process {
    /// `args` is given a free address. Returns once the server accepts connections on it.
    pub async fn start(
        program: impl AsRef<OsStr>,
        args: impl FnOnce(SocketAddr) -> Vec<String>,
    ) -> anyhow::Result<Self> {
        let address = TcpListener::bind("127.0.0.1:0")?.local_addr()?;
        let mut command = Command::new("taskset");
        command.args(["-c", SERVER_CORE]).arg(program).args(args(address)).env("TAO_LOG", "error");
        let mut process = Self { child: command.stdout(Stdio::null()).spawn()?, address };
        while tokio::net::TcpStream::connect(address).await.is_err() {
            ensure!(process.child.try_wait()?.is_none(), "{command:?} ended at once");
            tokio::time::sleep(Duration::from_millis(20)).await;
        }
        Ok(process)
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
