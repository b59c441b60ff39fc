//! Schema barriers: for each association type, the oldest schema under which it may be written.

use std::collections::{BTreeMap, BTreeSet};

use tao_model::Atype;

use super::connection::{Connection, Param};
use super::log;
use super::row::Row;
use super::table::{Suffix, Table};
use crate::Result;

const BARRIERS: Table =
    Table { name: "tao_fences", key: &["atype", "schema_version"], values: &[] };
const BY_TYPE: Table = Table { key: &["atype"], values: &["schema_version"], ..BARRIERS };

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

pub async fn load(
    connection: &mut Connection,
    atypes: &BTreeSet<Atype>,
) -> Result<BTreeMap<Atype, u64>> {
    let keys = atypes.iter().map(|atype| vec![(*atype).into()]).collect();
    let rows = BY_TYPE.select(connection, keys, Suffix::default(), |row| {
        Ok((Atype(row.small(0)?), row.unsigned(1)?))
    });
    // Sort the rows, so that the map keeps each type's highest version.
    Ok(BTreeSet::from_iter(rows.await?).into_iter().collect())
}
