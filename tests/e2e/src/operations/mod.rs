//! What DBAs, operators and careless callers do to a cluster, on real processes and MySQL 8.4.
//!
//! With `--nocapture`, the tests print what they have measured.

mod constraints;
mod heavy_reads;
mod idle;
mod locks;
mod memory;
mod outages;
mod promotion;
mod restore;
mod server_settings;
mod stock_clients;

use crate::harness::calls::*;
use crate::harness::{Client, Database, Process, eventually};

const ANY_PORT: &str = "--listen=127.0.0.1:0";

/// Writes a cluster file whose servers do not run, and returns its path.
fn two_databases(a: &Database, b: &Database) -> String {
    let file = format!(
        "regions.east.leaders = ['a:1']\ntiers.web = {{ region = 'east', followers = ['b:1'] }}\n\
         databases.a = {{ region = 'east', url = '{}', shards = '0-3' }}\n\
         databases.b = {{ region = 'east', url = '{}', shards = '4-1023' }}",
        a.url_without_user(),
        b.url_without_user()
    );
    a.write_file("cluster.toml", &file)
}

/// Sends a write until it is taken.
async fn until_written(client: &Client, write: AssocAddRequest) {
    let write = AssocAddRequest { request_id: uuid(), ..write };
    eventually("a write is taken", async || client.try_to(write.clone()).await.is_ok()).await;
}

async fn until_logged(server: &Process, line: &str) {
    eventually(line, async || server.output().contains(line)).await;
}

fn error_in(reply: &Reply) -> Option<&Error> {
    if let Reply::Error(error) = reply { Some(error) } else { None }
}
