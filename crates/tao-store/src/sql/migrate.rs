//! Brings a database up to this release's format, from the files in `migrations/`.
//!
//! MySQL cannot roll DDL back, so every migration is written to be run again after a crash.

use std::collections::BTreeMap;

use super::connection::{Connection, Dialect};
use super::param::Param;
use super::row::Row;
use crate::{Result, StoreError};

const MYSQL: &[&str] = &[
    include_str!("../../../../migrations/mysql/0001_graph.sql"),
    include_str!("../../../../migrations/mysql/0002_layout.sql"),
    include_str!("../../../../migrations/mysql/0003_primary.sql"),
    include_str!("../../../../migrations/mysql/0004_fences.sql"),
    include_str!("../../../../migrations/mysql/0005_moves.sql"),
];
const SQLITE: &[&str] = &[
    include_str!("../../../../migrations/sqlite/0001_graph.sql"),
    include_str!("../../../../migrations/sqlite/0002_layout.sql"),
    include_str!("../../../../migrations/sqlite/0003_primary.sql"),
    include_str!("../../../../migrations/sqlite/0004_fences.sql"),
    include_str!("../../../../migrations/sqlite/0005_moves.sql"),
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

/// Fails if a migration is missing. A replica cannot migrate itself, and must wait for its primary.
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

/// A table's columns and their types, all in lower case. Empty if there is no such table.
pub async fn columns_of(
    connection: &mut Connection,
    table: &str,
) -> Result<BTreeMap<String, String>> {
    let sql = match connection.dialect() {
        Dialect::MySql => {
            "SELECT column_name, data_type FROM information_schema.columns \
             WHERE table_schema = DATABASE() AND table_name = ?"
        }
        Dialect::Sqlite => "SELECT name, type FROM pragma_table_info(?)",
    };
    let lower =
        |row: &Row, column| row.text(column).map(|text| text.unwrap_or_default().to_lowercase());
    let params = [Param::Text(table.into())];
    let columns = connection.select(sql, &params, |row| Ok((lower(row, 0)?, lower(row, 1)?)));
    Ok(columns.await?.into_iter().collect())
}
