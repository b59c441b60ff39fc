//! A MySQL server that one test has to itself, behind a wire.

use std::net::SocketAddr;

use sqlx::{AssertSqlSafe, Connection, Executor, MySqlConnection, Row};
use xtask::SqlServer;

use super::proxy::Proxy;
use super::{Backend, Database, eventually};

pub struct Server {
    /// Its address in the cluster file.
    pub wire: Proxy,
    /// By which its first replica reaches it.
    pub replication: Proxy,
    pub process: SqlServer,
}

/// A connection that stays open, and so keeps its locks.
pub struct Session(MySqlConnection);

impl Session {
    pub async fn open(url: &str) -> Self {
        Self(MySqlConnection::connect(url).await.unwrap())
    }

    pub async fn run(&mut self, sql: &str) {
        self.try_run(sql).await.unwrap_or_else(|error| panic!("{sql}: {error}"));
    }

    pub async fn try_run(&mut self, sql: &str) -> sqlx::Result<()> {
        self.0.execute(AssertSqlSafe(sql)).await.map(drop)
    }

    /// The last column of the first row.
    pub async fn number(&mut self, sql: &str) -> i64 {
        let row = self.0.fetch_one(AssertSqlSafe(sql)).await.unwrap();
        row.get_unchecked::<&str, _>(row.len() - 1).parse().unwrap()
    }
}

impl Server {
    /// With GTIDs. With a `source`, it is a read-only replica.
    pub async fn start(server_id: u32, source: Option<SocketAddr>) -> Self {
        let start = move || SqlServer::start_replicable(server_id, source).unwrap();
        let process = tokio::task::spawn_blocking(start).await.unwrap();
        let (wire, replication) =
            (Proxy::start(process.address).await, Proxy::start(process.address).await);
        let connects = async || MySqlConnection::connect(process.url()).await.is_ok();
        eventually("MySQL takes its user", connects).await;
        Self { wire, replication, process }
    }

    /// A primary and its replica.
    pub async fn pair(first_id: u32) -> [Self; 2] {
        let primary = Self::start(first_id, None).await;
        let replica = Self::start(first_id + 1, Some(primary.replication.address)).await;
        [primary, replica]
    }

    pub fn url(&self) -> String {
        self.url_as("tao:hunter2")
    }

    pub fn url_as(&self, user_and_password: &str) -> String {
        format!("mysql://{user_and_password}@{}/graph", self.wire.address)
    }

    pub fn database(&self) -> Database {
        Database { url: self.url(), ..Database::new(Backend::MySql) }
    }

    /// Goes past the wire, as the other methods do.
    pub async fn session(&self) -> Session {
        Session::open(self.process.url()).await
    }

    pub async fn run(&self, sql: &str) {
        self.session().await.run(sql).await;
    }

    pub async fn number(&self, sql: &str) -> i64 {
        self.session().await.number(sql).await
    }

    pub async fn status(&self, counter: &str) -> i64 {
        self.number(&format!("SHOW GLOBAL STATUS LIKE '{counter}'")).await
    }

    pub async fn catch_up_with(&self, primary: &Self) {
        let row = primary.session().await.0.fetch_one("SELECT @@gtid_executed").await.unwrap();
        let executed: &str = row.get_unchecked(0);
        assert_eq!(
            self.number(&format!("SELECT WAIT_FOR_EXECUTED_GTID_SET('{executed}', 60)")).await,
            0
        );
    }
}
