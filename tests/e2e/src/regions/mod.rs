//! Two regions on real MySQL replication. Each test starts four servers, so it takes several steps.

mod far_copy;
mod moves;
mod promotion;
mod replicas;
mod schemas;
mod tls;

use tao_leader::LeaderOptions;

use crate::harness::calls::*;
use crate::harness::{Client, LONG_TIMEOUT, eventually, long_timeout_options};

const AS_PLANNED: [[&str; 2]; 2] = [["primary", "replica"], ["replica", "primary"]];

/// Replicas are never passed over for their lag.
fn tolerant(memory_bytes: usize) -> LeaderOptions {
    LeaderOptions { max_lag: LONG_TIMEOUT * 10, ..long_timeout_options(memory_bytes) }
}

async fn until_named(client: &Client, id: u64, name: &str) {
    let has_it = async || {
        let found = client.try_to(obj_get(id)).await;
        found.is_ok_and(|found| found.object.unwrap().fields == named(name))
    };
    eventually(&format!("object {id} is {name}"), has_it).await;
}
