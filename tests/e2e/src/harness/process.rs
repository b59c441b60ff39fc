//! The real binaries.

use std::net::SocketAddr;
use std::path::PathBuf;
use std::process::{Output, Stdio};

use tempfile::NamedTempFile;
use tokio::io::AsyncWriteExt;
use tokio::process::{Child, Command};

use super::eventually;

pub struct Process {
    child: Child,
    output: NamedTempFile,
    pub address: SocketAddr,
}

/// The folder of this build, or the one that `TAO_TEST_BINARIES` names, to test another release.
pub fn binaries() -> PathBuf {
    let ours = || std::env::current_exe().unwrap().ancestors().nth(2).unwrap().to_owned();
    std::env::var_os("TAO_TEST_BINARIES").map_or_else(ours, PathBuf::from)
}

/// `args[0]` names the binary. Arguments of the form `TAO_NAME=value` become its environment.
fn command(args: &[&str]) -> Command {
    let mut command = Command::new(binaries().join(args[0]));
    command.env_clear().stdin(Stdio::null()).kill_on_drop(true);
    // A busy machine is not a failure.
    command.env("TAO_PEER_TIMEOUT", "1m").env("TAO_MAX_WAIT", "1m");
    for arg in &args[1..] {
        match arg.split_once('=').filter(|(name, _)| name.starts_with("TAO_")) {
            Some((name, value)) => command.env(name, value),
            None => command.arg(arg),
        };
    }
    command
}

#[derive(Debug)]
pub struct Ran {
    pub code: Option<i32>,
    pub out: String,
    pub err: String,
}

impl From<Output> for Ran {
    fn from(output: Output) -> Self {
        let [out, err] =
            [output.stdout, output.stderr].map(|bytes| String::from_utf8(bytes).unwrap());
        Self { code: output.status.code(), out, err }
    }
}

/// Runs a command to its end, with `input` as its standard input.
pub async fn run(args: &[&str], input: &[u8]) -> Ran {
    let mut child = command(args)
        .stdin(Stdio::piped())
        .stdout(Stdio::piped())
        .stderr(Stdio::piped())
        .spawn()
        .unwrap();
    let mut stdin = child.stdin.take().unwrap();
    // It may end without having read all.
    let write = async move { _ = stdin.write_all(input).await };
    tokio::join!(write, child.wait_with_output()).1.unwrap().into()
}

/// The standard output of a command that succeeds.
pub async fn output_of(args: &[&str]) -> String {
    let output = command(args).output().await.unwrap();
    assert!(output.status.success(), "{args:?}: {}", String::from_utf8_lossy(&output.stderr));
    String::from_utf8(output.stdout).unwrap()
}

/// Whether a command succeeds, and all that it prints.
pub async fn outcome_of(args: &[&str]) -> (bool, String) {
    let output = command(args).output().await.unwrap();
    (output.status.success(), String::from_utf8([output.stdout, output.stderr].concat()).unwrap())
}

/// The one line with which a command fails.
pub async fn failure_of(args: &[&str]) -> String {
    let output = command(args).output().await.unwrap();
    let line = String::from_utf8(output.stderr).unwrap();
    assert!(
        matches!(output.status.code(), Some(1 | 2)) && output.stdout.is_empty(),
        "{args:?}: {line}"
    );
    assert_eq!(line.lines().count(), 1, "{args:?}: {line}");
    line
}

impl Process {
    pub fn spawn(args: &[&str]) -> Self {
        let output = NamedTempFile::new().unwrap();
        let file = || output.as_file().try_clone().unwrap();
        let child = command(args).stdout(file()).stderr(file()).spawn().unwrap();
        Self { child, output, address: ([0; 4], 0).into() }
    }

    /// Waits until the server says where it listens.
    pub async fn start(args: &[&str]) -> Self {
        let mut process = Self::spawn(args);
        let says_where = async || {
            let output = process.output();
            assert!(process.child.try_wait().unwrap().is_none(), "{args:?} ended: {output}");
            let line = output
                .split_once("listening on ")
                .and_then(|(_, rest)| rest.split_once(['\n', '"']));
            line.map(|(address, _)| process.address = address.parse().unwrap()).is_some()
        };
        eventually("the server listens", says_where).await;
        process
    }

    pub fn admin(&self) -> SocketAddr {
        let output = self.output();
        let url = output.split_once("admin port on ").unwrap().1.split(',').next().unwrap();
        url.split_once("://").unwrap().1.parse().unwrap()
    }

    pub fn memcached(&self) -> SocketAddr {
        let output = self.output();
        output
            .split_once("memcached port on ")
            .unwrap()
            .1
            .split(',')
            .next()
            .unwrap()
            .parse()
            .unwrap()
    }

    pub fn output(&self) -> String {
        std::fs::read_to_string(self.output.path()).unwrap()
    }

    /// Sends a signal, as `kill -s` names it.
    pub async fn signal(&self, signal: &str) {
        let kill = format!("kill -s {signal} {}", self.child.id().unwrap());
        assert!(Command::new("sh").args(["-c", &kill]).status().await.unwrap().success());
    }

    pub async fn exit_code(&mut self) -> Option<i32> {
        self.child.wait().await.unwrap().code()
    }

    pub async fn stop(&mut self, signal: &str) -> Option<i32> {
        self.signal(signal).await;
        self.exit_code().await
    }

    pub fn peak_resident_mib(&self) -> f64 {
        let status = std::fs::read_to_string(format!("/proc/{}/status", self.child.id().unwrap()));
        let status = status.unwrap();
        let kib = status.split_once("VmHWM:").unwrap().1.split_whitespace().next().unwrap();
        kib.parse::<f64>().unwrap() / 1024.0
    }

    pub async fn kill_9(mut self) {
        self.child.kill().await.unwrap();
    }
}
