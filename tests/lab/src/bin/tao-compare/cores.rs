//! Keeps the servers on one core, and the load on the other.

use std::ffi::OsStr;
use std::net::SocketAddr;
use std::process::Command;

use anyhow::ensure;
use tao_lab::{Process, free_address};

pub const SERVER_CORE: &str = "0";
pub const LOAD_CORE: &str = "1";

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

/// Moves only the calling thread.
pub fn pin_thread(core: &str) -> anyhow::Result<()> {
    let thread = std::fs::read_link("/proc/thread-self")?;
    let mut taskset = Command::new("taskset");
    taskset.args(["-p", "-c", core]).args(thread.file_name());
    ensure!(taskset.output()?.status.success(), "cannot move a thread to core {core}");
    Ok(())
}

/// `args` is given a free address.
pub async fn start_server(
    program: impl AsRef<OsStr>,
    args: impl FnOnce(SocketAddr) -> Vec<String>,
) -> anyhow::Result<Process> {
    let (address, mut command) = (free_address()?, Command::new("taskset"));
    command.args(["-c", SERVER_CORE]).arg(program).args(args(address));
    Process::start(command, address).await
}
