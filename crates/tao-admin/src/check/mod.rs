//! Says whether a MySQL server's [settings](settings) and our user's [grants](grants) are fit for
//! serving and for promotion. It changes nothing.

mod grants;
mod settings;
mod shortfall;

use std::collections::BTreeMap;

use self::grants::{Grants, quote};
pub use self::shortfall::{Purpose, Shortfall};
use tao_store::sql::connection::Connection;
use tao_store::sql::pool::Pools;
use tao_store::{DatabaseUrl, Result};

/// How a cluster uses one copy of a database.
#[derive(Clone, Copy, Default)]
pub struct Usage {
    pub leaders: usize,
    pub is_replicated: bool,
    /// The cluster has other databases too.
    pub is_split: bool,
}

/// Checks the server at `url`, whether or not its database exists yet.
pub async fn check(
    url: &DatabaseUrl,
    Usage { leaders, is_replicated, is_split }: Usage,
) -> Result<Vec<Shortfall>> {
    let Some((server, database)) = url.server_and_database() else { return Ok(Vec::new()) };
    Pools::open_existing(&server).await?;
    let mut connection = Pools::lazy(&server).single_reads().await?;
    let connections = leaders.max(1) as u64 * u64::from(url.limits.connections());
    let mut found = for_serving(&mut connection, &database, connections).await?;
    if is_split {
        found.extend(of_pairs(&mut connection, &database).await?);
    }
    if is_replicated {
        found.extend(for_promotion(&mut connection, Some(url)).await?);
    }
    connection.commit().await.map(|()| found)
}

async fn variables(connection: &mut Connection) -> Result<BTreeMap<String, String>> {
    // The session's value of max_user_connections includes the account's own limit.
    let mut found = BTreeMap::new();
    for sql in ["SHOW GLOBAL VARIABLES", "SHOW SESSION VARIABLES LIKE 'max_user_connections'"] {
        let pair = |row: &tao_store::sql::row::Row| Ok(row.text(0)?.zip(row.text(1)?));
        found.extend(connection.select(sql, &[], pair).await?.into_iter().flatten());
    }
    Ok(found)
}

async fn for_serving(
    connection: &mut Connection,
    database: &str,
    connections: u64,
) -> Result<Vec<Shortfall>> {
    let mut found = settings::for_serving(&variables(connection).await?, connections);
    found.extend(Grants::read(connection).await?.for_serving(connection, database).await?);
    found.extend(of_tables(connection, database).await?);
    Ok(found)
}

/// The other copies will replicate as `user`.
pub(super) async fn for_promotion(
    connection: &mut Connection,
    user: Option<&DatabaseUrl>,
) -> Result<Vec<Shortfall>> {
    let password =
        user.and_then(DatabaseUrl::source).map(|[.., password]| password).unwrap_or_default();
    let mut found = settings::for_promotion(&variables(connection).await?, &password);
    found.extend(Grants::read(connection).await?.for_promotion(connection).await?);
    // Ignore an error: a missing grant on `performance_schema` was reported above.
    let sql = "SELECT CAST(MIN(processlist_id) AS CHAR) FROM performance_schema.metadata_locks \
               JOIN performance_schema.threads ON thread_id = owner_thread_id \
               WHERE object_type = 'BACKUP LOCK' AND lock_type = 'SHARED' AND lock_status = 'GRANTED'";
    let holder = connection.text(sql, &[]).await.unwrap_or_default();
    if !holder.is_empty() {
        found.push(Shortfall::new(
            Purpose::Promotion,
            format!("connection {holder} holds LOCK INSTANCE FOR BACKUP, so replication cannot be changed"),
            format!("KILL {holder}; -- or wait for the backup to end"),
        ));
    }
    Ok(found)
}

/// Checks tao's tables, which are named `tao_…` or have a primary key that starts with `shard`.
async fn of_tables(connection: &mut Connection, database: &str) -> Result<Vec<Shortfall>> {
    const IS_OURS: &str = "(t.table_name LIKE 'tao\\_%' OR EXISTS (SELECT 1 FROM information_schema.statistics s \
        WHERE s.table_schema = t.table_schema AND s.table_name = t.table_name AND s.index_name = 'PRIMARY' \
        AND s.column_name = 'shard' AND s.seq_in_index = 1))";
    let engines = format!(
        "SELECT t.table_name, t.engine FROM information_schema.tables t \
         WHERE t.table_schema = ? AND t.engine <> 'InnoDB' AND {IS_OURS}"
    );
    let cascades = format!(
        "SELECT t.table_name, k.constraint_name FROM information_schema.tables t \
         JOIN information_schema.referential_constraints k \
         ON k.constraint_schema = t.table_schema AND k.table_name = t.table_name \
         WHERE t.table_schema = ? AND {IS_OURS} \
         AND (k.delete_rule IN ('CASCADE', 'SET NULL') OR k.update_rule IN ('CASCADE', 'SET NULL'))"
    );
    let params = [tao_store::sql::param::Param::Text(database.into())];
    let pair = |row: &tao_store::sql::row::Row| {
        Ok((row.text(0)?.unwrap_or_default(), row.text(1)?.unwrap_or_default()))
    };
    let alter = |table: &str| format!("ALTER TABLE {}.{}", quote(database), quote(table));
    let mut found = Vec::new();
    for (table, engine) in connection.select(&engines, &params, pair).await? {
        let problem = format!("table {table} is in {engine}, which has no transactions");
        found.push(Shortfall::new(Purpose::Serving, problem, alter(&table) + " ENGINE = InnoDB;"));
    }
    for (table, key) in connection.select(&cascades, &params, pair).await? {
        let problem =
            format!("foreign key {key} changes rows of {table} without the caches' knowledge");
        let remedy = format!("{} DROP FOREIGN KEY {};", alter(&table), quote(&key));
        found.push(Shortfall::new(Purpose::Serving, problem, remedy));
    }
    Ok(found)
}

/// Finds constraints and triggers that could reject an inverse after another database has already
/// committed its association.
async fn of_pairs(connection: &mut Connection, database: &str) -> Result<Vec<Shortfall>> {
    let sql = "SELECT table_name, constraint_name FROM information_schema.table_constraints \
        WHERE table_schema = ? AND table_name IN ('tao_assocs', 'tao_counts') AND constraint_type <> 'PRIMARY KEY' \
        UNION ALL SELECT '', trigger_name FROM information_schema.triggers \
        WHERE event_object_schema = ? AND event_object_table IN ('tao_assocs', 'tao_counts')";
    let params = [(); 2].map(|()| tao_store::sql::param::Param::Text(database.into()));
    let found = connection.select(sql, &params, |row| {
        let (table, name) = (row.text(0)?.unwrap_or_default(), row.text(1)?.unwrap_or_default());
        let problem = format!(
            "{name} could refuse the inverse of an association that another database has taken"
        );
        let [database, name] = [database, &name].map(quote);
        let remedy = match table.is_empty() {
            true => format!("DROP TRIGGER {database}.{name};"),
            false => format!("ALTER TABLE {database}.{} DROP CONSTRAINT {name};", quote(&table)),
        };
        Ok(Shortfall::new(Purpose::Serving, problem, remedy))
    });
    found.await
}
