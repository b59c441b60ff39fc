//! Schema barriers: for each type, the oldest schema under which it may be written.

use tao_model::Atype;

use super::connection::Connection;
use super::log;
use super::param::Param;
use super::row::Row;
use super::table::Table;
use crate::Result;

pub(super) const BARRIERS: Table =
    Table { name: "tao_fences", key: &["atype", "schema_version"], values: &[] };

pub async fn raise(
    connection: &mut Connection,
    atypes: &[Atype],
    schema_version: u64,
) -> Result<()> {
    log::lock_all(connection).await?;
    let rows = atypes.iter().map(|atype| vec![(*atype).into(), Param::Unsigned(schema_version)]);
    BARRIERS.upsert(connection, rows.collect()).await
}

pub async fn copy(from: &mut Connection, to: &mut Connection) -> Result<()> {
    let barrier =
        |row: &Row| Ok(vec![Param::Unsigned(row.unsigned(0)?), Param::Unsigned(row.unsigned(1)?)]);
    BARRIERS
        .upsert(
            to,
            from.select("SELECT atype, schema_version FROM tao_fences", &[], barrier).await?,
        )
        .await
}

pub async fn highest(connection: &mut Connection) -> Result<u64> {
    let versions =
        connection.select("SELECT schema_version FROM tao_fences", &[], |row| row.unsigned(0));
    Ok(versions.await?.into_iter().max().unwrap_or(0))
}
