//! P9: commits, unique fields, typed ends, association updates and increments, on two databases.

mod bad_input;
mod crashes;
mod lookups;
mod races;
mod rules;
mod services;

use tao_client::{Client, Commit, NewObject, Patch, UpdateObject};

use crate::harness::{Backend, LONG_TIMEOUT, Shape, Tiers, eventually};

pub const SCHEMA: &str = include_str!("schema.toml");

/// Users in the first database and in the second.
const NEAR: u64 = 1;
const FAR: u64 = 700;

/// A held transaction is not taken for a failed database.
fn shape(leaders: usize) -> Shape {
    let mut shape = Shape { leaders, followers: 2, schema: SCHEMA, ..Shape::default() };
    (shape.options.db_timeout, shape.options.lock_timeout) = (LONG_TIMEOUT, LONG_TIMEOUT);
    shape
}

pub async fn start(backend: Backend) -> (Tiers, Client) {
    let tiers = Tiers::start(backend, shape(1)).await;
    let client = tiers.library().await;
    client.commit(Commit::new().write(user(NEAR)).write(user(FAR))).await.unwrap();
    wait_until_settled(&tiers).await;
    (tiers, client)
}

fn user(id: u64) -> NewObject {
    NewObject::new("user").id(id)
}

fn pay(id: u64, coins: i64) -> UpdateObject {
    Patch::new().increment("coins", coins).of(id)
}

/// The database of `from` decides.
fn transfer(from: u64, to: u64) -> Commit {
    Commit::new().write(pay(from, -1)).write(pay(to, 1))
}

async fn coins<const N: usize>(client: &Client, ids: [u64; N]) -> Vec<i64> {
    let mut coins = Vec::new();
    for id in ids {
        coins.push(
            client.critical().obj_get(id).await.unwrap().unwrap().fields["coins"].as_int().unwrap(),
        );
    }
    coins
}

async fn wait_until_settled(tiers: &Tiers) {
    for database in &tiers.databases {
        for table in ["tao_locks", "tao_decisions"] {
            eventually(&format!("{table} is empty"), async || database.rows_in(table).await == 0)
                .await;
        }
    }
}
