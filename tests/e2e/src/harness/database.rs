//! An empty database for one test.

use sqlx::{AssertSqlSafe, Connection, Executor, MySqlConnection, Row, SqliteConnection};
use tao_store::SqlStore;
use tempfile::TempDir;

#[derive(Clone, Copy, PartialEq)]
pub enum Backend {
    Sqlite,
    /// MySQL or MariaDB, whichever `cargo xtask test` started.
    MySql,
}

pub struct Database {
    pub backend: Backend,
    pub url: String,
    pub dir: TempDir,
}

impl Database {
    pub fn new(backend: Backend) -> Self {
        let dir = tempfile::tempdir().unwrap();
        let url = match backend {
            Backend::Sqlite => format!("sqlite://{}/tao.db", dir.path().display()),
            Backend::MySql => {
                let server = std::env::var("TAO_TEST_MYSQL_URL")
                    .expect("a SQL server: run `cargo xtask test`");
                format!("{server}/test_{}", uuid::Uuid::new_v4().simple())
            }
        };
        Self { backend, url, dir }
    }

    /// As a cluster file has it.
    pub fn url_without_user(&self) -> String {
        self.url.split_once('@').map_or(self.url.clone(), |(_, rest)| format!("mysql://{rest}"))
    }

    pub fn write_file(&self, name: &str, text: &str) -> String {
        let path = self.dir.path().join(name);
        std::fs::write(&path, text).unwrap();
        path.display().to_string()
    }

    pub async fn open(&self, schema: Option<&str>) -> tao_store::Result<SqlStore> {
        SqlStore::open(&self.url.parse().unwrap(), schema).await
    }

    /// Runs SQL behind tao's back, and returns the first column, which must hold integers.
    pub async fn sql(&self, sql: &str) -> Vec<i64> {
        let sql = AssertSqlSafe(sql);
        match self.backend {
            Backend::Sqlite => {
                let rows = SqliteConnection::connect(&self.url).await.unwrap().fetch_all(sql).await;
                rows.unwrap().iter().map(|row| row.get_unchecked(0)).collect()
            }
            Backend::MySql => {
                let rows = MySqlConnection::connect(&self.url).await.unwrap().fetch_all(sql).await;
                rows.unwrap().iter().map(|row| row.get_unchecked(0)).collect()
            }
        }
    }

    pub async fn rows_in(&self, table: &str) -> i64 {
        self.sql(&format!("SELECT COUNT(*) FROM `{table}`")).await[0]
    }
}
