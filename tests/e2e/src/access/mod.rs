//! Keys, TLS and the limits on connections, on the real binaries.

mod keys;
mod limits;
mod routes;
mod tls;

use crate::harness::{Backend, Database, Pair};

/// Each key is its role's name and this.
const SECRET: &str = "-s3cret";
const KEYS: &str = "read read-s3cret\nwrite write-s3cret\nadmin admin-s3cret\npeer peer-s3cret\n";

async fn with_keys(backend: Backend, flags: &[&str]) -> (Pair, Database) {
    let database = Database::new(backend);
    let keys = database.write_file("keys", KEYS);
    (Pair::start(&database, &[&["--keys-file", &keys], flags].concat()).await, database)
}
