//! Brings a database up to this release's format, from the files in `migrations/`.
//!
//! MySQL cannot roll DDL back, so every migration is written to be run again after a crash.
//!
//! A database's format is the highest number in `tao_migrations`, and a release refuses a format
//! that it does not know. So the format rises past the first release's only in [`finalize`].

use std::collections::BTreeMap;

use tao_model::FeatureLevel;

use super::connection::{Connection, Dialect};
use super::error_class::DUPLICATE_INDEX;
use super::param::Param;
use super::row::Row;
use crate::{Result, StoreError};

const MYSQL: &[&str] = &[
    include_str!("../../../../migrations/mysql/0001_graph.sql"),
    include_str!("../../../../migrations/mysql/0002_layout.sql"),
    include_str!("../../../../migrations/mysql/0003_primary.sql"),
    include_str!("../../../../migrations/mysql/0004_fences.sql"),
    include_str!("../../../../migrations/mysql/0005_moves.sql"),
    include_str!("../../../../migrations/mysql/0006_commits.sql"),
    include_str!("../../../../migrations/mysql/0007_finalize.sql"),
    include_str!("../../../../migrations/mysql/0008_jobs.sql"),
];
const SQLITE: &[&str] = &[
    include_str!("../../../../migrations/sqlite/0001_graph.sql"),
    include_str!("../../../../migrations/sqlite/0002_layout.sql"),
    include_str!("../../../../migrations/sqlite/0003_primary.sql"),
    include_str!("../../../../migrations/sqlite/0004_fences.sql"),
    include_str!("../../../../migrations/sqlite/0005_moves.sql"),
    include_str!("../../../../migrations/sqlite/0006_commits.sql"),
    include_str!("../../../../migrations/sqlite/0007_finalize.sql"),
    include_str!("../../../../migrations/sqlite/0008_jobs.sql"),
];

const FIRST_RELEASE: usize = 5;
const COMMITS: usize = 6;
const FINALIZED: usize = 7;
const JOBS: usize = 8;

fn migration(connection: &Connection, number: usize) -> &'static str {
    (if connection.dialect() == Dialect::MySql { MYSQL } else { SQLITE })[number - 1]
}

/// Makes every change that leaders of the first release can live with.
pub async fn run(connection: &mut Connection) -> Result<()> {
    let found = format_of(connection).await?;
    if found == 0 {
        let sql = "CREATE TABLE IF NOT EXISTS tao_migrations (version BIGINT NOT NULL PRIMARY KEY)";
        connection.script(sql).await?;
    }
    for number in found + 1..=FIRST_RELEASE {
        connection.script(migration(connection, number)).await?;
        record(connection, number).await?;
    }
    if !has_commit_tables(connection).await? {
        connection.script(migration(connection, COMMITS)).await?;
    }
    Ok(())
}

/// Shuts older leaders out. Returns false if that was done before. Call [`run`] first.
pub async fn finalize(connection: &mut Connection) -> Result<bool> {
    let found = format_of(connection).await?;
    if found == JOBS {
        return Ok(false);
    }
    for statement in migration(connection, JOBS).split_inclusive(";\n") {
        match connection.script(statement).await {
            // MySQL cannot skip an index that an interrupted run has added.
            Err(_) if connection.last_error == Some(DUPLICATE_INDEX) => {}
            result => result?,
        }
    }
    if !has_level_column(connection).await? {
        connection.script(migration(connection, FINALIZED)).await?;
    }
    for number in found + 1..=JOBS {
        record(connection, number).await?;
    }
    Ok(true)
}

pub async fn level_of(connection: &mut Connection) -> Result<FeatureLevel> {
    Ok(match recorded_format(connection).await? {
        JOBS.. => FeatureLevel::JOBS,
        FINALIZED => FeatureLevel::COMMITS,
        _ => FeatureLevel::FIRST,
    })
}

pub async fn has_level_column(connection: &mut Connection) -> Result<bool> {
    Ok(columns_of(connection, "tao_shards").await?.contains_key("feature_level"))
}

async fn has_commit_tables(connection: &mut Connection) -> Result<bool> {
    Ok(!columns_of(connection, "tao_decisions").await?.is_empty())
}

async fn record(connection: &mut Connection, number: usize) -> Result<()> {
    connection.execute("INSERT INTO tao_migrations VALUES (?)", &[Param::Int(number as i64)]).await
}

async fn recorded_format(connection: &mut Connection) -> Result<usize> {
    let numbers =
        connection.select("SELECT version FROM tao_migrations", &[], |row| row.unsigned(0));
    Ok(numbers.await?.into_iter().max().unwrap_or(0) as usize)
}

/// Fails if a migration is missing. A replica cannot migrate itself, and must wait for its primary.
pub async fn require_current(connection: &mut Connection) -> Result<()> {
    if format_of(connection).await? < FIRST_RELEASE || !has_commit_tables(connection).await? {
        let cause = "it is read-only, and lacks tables; start a leader where its primary is first";
        return Err(StoreError::Unavailable(cause.into()));
    }
    Ok(())
}

/// Zero for a database without our tables. A newer format than this release knows is an error.
pub async fn format_of(connection: &mut Connection) -> Result<usize> {
    if columns_of(connection, "tao_migrations").await?.is_empty() {
        return Ok(0);
    }
    let (found, known) = (recorded_format(connection).await?, MYSQL.len());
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
