//! Clusters on loopback, with handles for the faults that tests inject.

pub mod calls;
mod certificates;
mod client;
mod cluster;
mod database;
mod hooks;
pub mod http;
pub mod manual;
mod node;
mod pair;
mod process;
mod proxy;
mod regions;
mod server;
mod services;
mod tiers;

use std::time::{Duration, SystemTime};

pub use certificates::Authority;
pub use client::Client;
pub use cluster::{Cluster, NO_CACHE, ROOMY, SCHEMA};
pub use database::{Backend, Database};
pub use hooks::{CommitFault, Hooks, Latch};
pub use node::{LONG_TIMEOUT, Node, long_timeout_options};
pub use pair::Pair;
pub use process::{Process, Ran, failure_of, outcome_of, output_of, run};
pub use proxy::{Proxy, Stream};
pub use regions::{EAST, Regions, WEST};
pub use server::{Server, Session};

pub use tiers::{Role, Shape, Tiers};

pub fn now_ms() -> i64 {
    SystemTime::UNIX_EPOCH.elapsed().unwrap().as_millis() as i64
}

/// Waits for something that must come true. The deadline only keeps a failure from hanging.
pub async fn eventually(what: &str, mut is_true: impl AsyncFnMut() -> bool) {
    let wait = async {
        while !is_true().await {
            tokio::time::sleep(Duration::from_millis(10)).await;
        }
    };
    tokio::time::timeout(Duration::from_mins(1), wait)
        .await
        .unwrap_or_else(|_| panic!("never came true: {what}"));
}
