//! Tests of tao as a whole, on real databases and over real gRPC. Run them with `cargo xtask test`.

#![cfg(test)]

/// Makes each named `async fn(Backend)` a test on SQLite and a test on the SQL server.
macro_rules! on_every_backend {
    ($($test:ident),* $(,)?) => {$(
        mod $test {
            use crate::harness::Backend;

            #[tokio::test]
            async fn sqlite() {
                super::$test(Backend::Sqlite).await;
            }

            #[tokio::test]
            async fn mysql() {
                super::$test(Backend::MySql).await;
            }
        }
    )*};
}

mod access;
mod api;
mod audit;
mod bad_input;
mod bench;
mod client;
mod command;
mod commits;
mod connect;
mod faults;
mod harness;
mod life_cycle;
mod lists;
mod memcached;
mod model;
mod operations;
mod processes;
mod query;
mod races;
mod rebalance;
mod regions;
mod released;
mod restarts;
mod schema;
mod store;
mod streams;
mod sync;
mod telemetry;
mod tiers;
mod watch;
