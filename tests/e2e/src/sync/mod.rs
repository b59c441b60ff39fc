//! `tao sync`, on a MySQL source of its own and with the grants that its guide lists.

mod columns;
mod cut_over;
mod following;
mod stops;

use tao_client::Client;

use crate::harness::{
    Backend, Database, Pair, Process, Ran, Server, Session, eventually, manual, run,
};

const SHOP: &str = include_str!("shop.sql");
/// The offsets that `init` gives the shop's tables.
const POSTS: u64 = 2_000_000_000_000;
const USERS: u64 = 3_000_000_000_000;

struct Site {
    server: Server,
    /// A session on the source.
    sql: Session,
    database: Database,
    _pair: Pair,
    /// The follower that the commands and `client` call.
    address: String,
    client: Client,
    url: String,
}

async fn critical_client(address: &str) -> Client {
    Client::connect([address]).await.unwrap().critical()
}

impl Site {
    /// The cluster has no types yet.
    async fn start(tables: &str) -> Self {
        let (server, database) = (Server::start(1, None).await, Database::new(Backend::MySql));
        let mut sql = server.session().await;
        for statements in
            ["CREATE DATABASE shop; USE shop", tables, &manual::blocks("sync.md", "sql")[0]]
        {
            sql.run(statements).await;
        }
        let pair = Pair::with_schema(&database, "", &[]).await;
        let address = pair.follower.address.to_string();
        let client = critical_client(&address).await;
        let url = format!("mysql://tao_sync:PASSWORD@{}/shop", server.wire.address);
        Self { server, sql, database, _pair: pair, address, client, url }
    }

    /// Syncs with another cluster than the site's own.
    async fn use_follower(&mut self, address: String) {
        (self.client, self.address) = (critical_client(&address).await, address);
    }

    fn path(&self, name: &str) -> String {
        self.database.dir.path().join(name).display().to_string()
    }

    fn args(&self, line: &str) -> Vec<String> {
        let words = line
            .split(' ')
            .map(|word| word.strip_prefix("./").map_or(word.into(), |name| self.path(name)));
        ["tao".into(), format!("TAO_ADDR={}", self.address), format!("TAO_SOURCE={}", self.url)]
            .into_iter()
            .chain(words)
            .collect()
    }

    async fn tao(&self, line: &str) -> Ran {
        run(&Vec::from_iter(self.args(line).iter().map(String::as_str)), b"").await
    }

    async fn ok(&self, line: &str) -> Ran {
        let ran = self.tao(line).await;
        assert_eq!(ran.code, Some(0), "{line}: {ran:?}");
        ran
    }

    /// Makes the files, lets `edit` change both, and applies the schema. Returns the notes.
    async fn init(&self, edit: impl Fn(String) -> String) -> String {
        let notes = self.ok("sync init --out ./made").await.err;
        for name in ["schema.toml", "sync.toml"] {
            let text = std::fs::read_to_string(self.path(&format!("made/{name}"))).unwrap();
            self.database.write_file(name, &edit(text));
        }
        self.ok("schema apply ./schema.toml").await;
        notes
    }

    fn spawn(&self, line: &str) -> Process {
        Process::spawn(&Vec::from_iter(self.args(line).iter().map(String::as_str)))
    }

    /// Starts `tao sync run`, and returns once it follows the log.
    async fn follow(&self, flags: &str) -> Process {
        let sync = self.spawn(format!("sync run ./sync.toml {flags}").trim_end());
        eventually("the sync follows the log", async || {
            let output = sync.output();
            assert!(!output.contains("error: "), "{output}");
            output.contains("following the log")
        })
        .await;
        sync
    }

    async fn verify(&self) {
        let ran = self.ok("sync verify ./sync.toml").await;
        assert!(
            ran.out.ends_with("differences found: 0\n") && !ran.err.contains("the sync has"),
            "{ran:?}"
        );
    }

    /// Waits until the graph has every transaction of the source.
    async fn catch_up(&mut self) {
        let wanted = self.sql.number("SELECT SUBSTRING_INDEX(@@gtid_executed, '-', -1)").await;
        eventually("the sync catches up", async || {
            self.ok("sync status ./sync.toml --json").await.out.contains(&format!(":1-{wanted}\""))
        })
        .await;
    }
}
