//! The row that records a database's own id and the cluster that it belongs to.

use tao_model::{Catalog, ClusterId};
use uuid::Uuid;

use super::connection::Connection;
use super::param::Param;
use super::table::Table;
use super::{migrate, objects};
use crate::{Result, StoreError};

const MEMBERSHIP: Table =
    Table { name: "tao_membership", key: &["singleton"], values: &["cluster_id", "database_id"] };

#[derive(Clone, Copy, PartialEq, Eq)]
pub struct Membership {
    pub cluster: ClusterId,
    pub database: Uuid,
}

pub async fn load(connection: &mut Connection) -> Result<Option<Membership>> {
    if migrate::columns_of(connection, MEMBERSHIP.name).await?.is_empty() {
        return Ok(None);
    }
    let sql = "SELECT cluster_id, database_id FROM tao_membership";
    let rows = connection.select(sql, &[], |row| {
        Ok(Membership { cluster: ClusterId(row.uuid(0)?), database: row.uuid(1)? })
    });
    Ok(rows.await?.pop())
}

/// The cluster whose catalog the database holds, whatever its format.
async fn cluster_of(connection: &mut Connection) -> Result<Option<ClusterId>> {
    if migrate::columns_of(connection, "tao_cluster").await?.is_empty() {
        return Ok(None);
    }
    let ids = connection.select("SELECT cluster_id FROM tao_cluster", &[], |row| row.uuid(0));
    Ok(ids.await?.pop().map(ClusterId))
}

fn foreign() -> StoreError {
    StoreError::Refused("it belongs to another cluster".into())
}

/// Makes a database a member, unless it is another cluster's. Returns its id.
pub async fn enroll(connection: &mut Connection, catalog: &Catalog) -> Result<Uuid> {
    let found = load(connection).await?;
    let owner = found.map(|found| found.cluster).or(cluster_of(connection).await?);
    if owner.is_some_and(|owner| owner != catalog.cluster) {
        return Err(foreign());
    }
    if connection.is_read_only().await? {
        migrate::require_current(connection).await?;
        let stranger = || StoreError::Unavailable("it is read-only, and no member yet".into());
        return found.map(|found| found.database).ok_or_else(stranger);
    }
    migrate::run(connection).await?;
    if catalog.level > migrate::level_of(connection).await? {
        migrate::finalize(connection).await?;
    }
    // A new member has no typed tables yet, so an existing table with such a name is not ours.
    let empty = Default::default();
    let known = if owner.is_some() { &catalog.schema } else { &empty };
    objects::create_tables(connection, known, &catalog.schema).await?;
    if let Some(found) = found {
        return Ok(found.database);
    }
    let database = Uuid::new_v4();
    let row = vec![Param::Unsigned(1), catalog.cluster.0.into(), database.into()];
    MEMBERSHIP.insert(connection, vec![row]).await.map(|()| database)
}

/// Brings a member's format and tables up to date. Any other database is left untouched.
pub async fn verify(connection: &mut Connection, catalog: &Catalog) -> Result<()> {
    match load(connection).await? {
        Some(_) => enroll(connection, catalog).await.map(drop),
        None if cluster_of(connection).await?.is_some() => Err(foreign()),
        None if connection.is_read_only().await? => {
            Err(StoreError::Unavailable("it is a replica that has not caught up yet".into()))
        }
        None => Err(StoreError::Refused(
            "it is not the database that the cluster file was applied to".into(),
        )),
    }
}
