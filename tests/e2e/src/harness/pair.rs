//! A leader and a follower as real processes, each with an admin port.

use super::{Client, Database, Process, SCHEMA, eventually};

pub struct Pair {
    pub leader: Process,
    pub follower: Process,
}

impl Pair {
    /// Both get `flags`. Returns once the follower is ready.
    pub async fn start(database: &Database, flags: &[&str]) -> Self {
        Self::with_schema(database, SCHEMA, flags).await
    }

    pub async fn with_schema(database: &Database, schema: &str, flags: &[&str]) -> Self {
        let (schema, ports) = (
            database.write_file("schema.toml", schema),
            ["--listen=127.0.0.1:0", "--admin=127.0.0.1:0"],
        );
        let leader = Process::start(
            &[&["tao-leader", "--db", &database.url, "--schema", &schema], &ports[..], flags]
                .concat(),
        )
        .await;
        let follower = Process::start(
            &[&["tao-follower", "--leader", &leader.address.to_string()], &ports[..], flags]
                .concat(),
        )
        .await;
        eventually("the follower is ready", async || follower.output().contains("ready to serve"))
            .await;
        Self { leader, follower }
    }

    /// With a connection of its own.
    pub fn client(&self) -> Client {
        Client::new(self.follower.address)
    }

    pub fn leader_client(&self) -> Client {
        Client::new(self.leader.address)
    }
}
