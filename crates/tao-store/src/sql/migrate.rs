//! Brings a database up to this release's format, from the files in `migrations/`.
//!
//! MySQL cannot roll DDL back, so every migration is written to be run again after a crash.

use super::connection::{Connection, Dialect, Param};
use crate::{Result, StoreError};

const MYSQL: &[&str] = &[
    include_str!("../../../../migrations/mysql/0001_graph.sql"),
    include_str!("../../../../migrations/mysql/0002_layout.sql"),
    include_str!("../../../../migrations/mysql/0003_primary.sql"),
];
const SQLITE: &[&str] = &[
    include_str!("../../../../migrations/sqlite/0001_graph.sql"),
    include_str!("../../../../migrations/sqlite/0002_layout.sql"),
    include_str!("../../../../migrations/sqlite/0003_primary.sql"),
];

pub async fn run(connection: &mut Connection) -> Result<()> {
    let migrations = if connection.dialect() == Dialect::MySql { MYSQL } else { SQLITE };
    let found = format_of(connection).await?;
    if found == 0 {
        let sql = "CREATE TABLE IF NOT EXISTS tao_migrations (version BIGINT NOT NULL PRIMARY KEY)";
        connection.script(sql).await?;
    }
    for (version, sql) in (1..).zip(migrations).filter(|(version, _)| *version > found) {
        connection.script(sql).await?;
        connection.execute("INSERT INTO tao_migrations VALUES (?)", &[Param::Int(version)]).await?;
    }
    Ok(())
}

/// For a replica, which gets its migrations from its primary.
pub async fn require_current(connection: &mut Connection) -> Result<()> {
    if format_of(connection).await? < MYSQL.len() as i64 {
        let cause = "it is read-only, and lacks tables; start a leader where its primary is first";
        return Err(StoreError::Unavailable(cause.into()));
    }
    Ok(())
}

/// Zero for a database without our tables. A newer format than this release knows is an error.
pub async fn format_of(connection: &mut Connection) -> Result<i64> {
    if columns_of(connection, "tao_migrations").await?.is_empty() {
        return Ok(0);
    }
    let applied =
        connection.select("SELECT version FROM tao_migrations", &[], |row| row.int(0)).await?;
    let (found, known) = (applied.into_iter().max().unwrap_or(0), MYSQL.len() as i64);
    if found > known {
        return Err(StoreError::Refused(format!(
            "it has format {found}, but this release knows formats up to {known}; use a newer tao"
        )));
    }
    Ok(found)
}

/// A table's column names in lower case. Empty if there is no such table.
pub async fn columns_of(connection: &mut Connection, table: &str) -> Result<Vec<String>> {
    let sql = match connection.dialect() {
        Dialect::MySql => {
            "SELECT column_name FROM information_schema.columns \
             WHERE table_schema = DATABASE() AND table_name = ?"
        }
        Dialect::Sqlite => "SELECT name FROM pragma_table_info(?)",
    };
    let name = |row: &super::connection::Row| Ok(row.text(0)?.unwrap_or_default().to_lowercase());
    connection.select(sql, &[Param::Text(table.into())], name).await
}
