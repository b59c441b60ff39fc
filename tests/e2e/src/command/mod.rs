//! The `tao` commands that talk to a follower.

mod calls;
mod commits;
mod export;
mod import;
mod life_cycle;

use std::net::SocketAddr;

use crate::harness::{Cluster, Process, Ran, run};

/// A command is written as one line, with no spaces within its arguments.
struct Tao(String);

impl Tao {
    fn at(follower: SocketAddr) -> Self {
        Self(format!("--addr={follower}"))
    }

    fn of(cluster: &Cluster) -> Self {
        Self::at(cluster.followers[0].node.address)
    }

    fn args<'a>(&'a self, line: &'a str) -> Vec<&'a str> {
        ["tao", &self.0].into_iter().chain(line.split(' ')).collect()
    }

    async fn piped(&self, line: &str, input: &str) -> Ran {
        run(&self.args(line), input.as_bytes()).await
    }

    fn spawn(&self, line: &str) -> Process {
        Process::spawn(&self.args(line))
    }

    async fn ok(&self, line: &str) -> String {
        let ran = self.piped(line, "").await;
        assert_eq!(ran.code, Some(0), "{line}: {ran:?}");
        ran.out
    }

    async fn json(&self, line: &str) -> Vec<serde_json::Value> {
        self.ok(line).await.lines().map(|line| serde_json::from_str(line).unwrap()).collect()
    }

    async fn fails(&self, line: &str, code: i32, words: &str) -> Ran {
        let ran = self.piped(line, "").await;
        assert!(ran.code == Some(code) && ran.err.contains(words), "{line}: {ran:?}");
        ran
    }
}
