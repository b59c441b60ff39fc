//! The catalog's tables: the cluster's identity, its schemas and the numbers of its types.

use tao_model::schema::Numbering;
use tao_model::{Catalog, ClusterId, Position, Schema, Sharding};
use uuid::Uuid;

use super::connection::{Connection, Param};
use super::table::Table;
use super::{log, objects};
use crate::{Result, StoreError};

const CLUSTER: Table = Table {
    name: "tao_cluster",
    key: &["singleton"],
    values: &["cluster_id", "shard_count", "hash_version"],
};
const SCHEMAS: Table = Table { name: "tao_schemas", key: &["version"], values: &["source"] };
const TYPES: Table = Table { name: "tao_types", key: &["kind", "number"], values: &["name"] };

/// `None` if the catalog is at `known_version`, or if there is none yet.
pub async fn load(
    connection: &mut Connection,
    known_version: Option<u64>,
) -> Result<Option<Catalog>> {
    let newest =
        "SELECT version, source FROM tao_schemas WHERE version > ? ORDER BY version DESC LIMIT 1";
    let known = [Param::Unsigned(known_version.unwrap_or(0))];
    let found =
        connection.select(newest, &known, |row| Ok((row.unsigned(0)?, row.text(1)?))).await?;
    let Some((version, Some(source))) = found.into_iter().next() else { return Ok(None) };

    let identity = "SELECT cluster_id, shard_count, hash_version FROM tao_cluster";
    let identity = connection.select(identity, &[], |row| {
        let cluster = row.blob(0)?.and_then(|bytes| Uuid::from_slice(bytes).ok());
        let is_known_hash = row.unsigned(2)? == Sharding::HASH_VERSION;
        Ok(cluster.zip(Sharding::new(row.unsigned(1)?).filter(|_| is_known_hash)))
    });
    let Some((cluster, sharding)) = identity.await?.pop().flatten() else {
        return Err(StoreError::Refused(
            "this release cannot read its tao_cluster row; use a newer tao".into(),
        ));
    };

    let mut numbering = Numbering::default();
    for (kind, names) in [("object", &mut numbering.objects), ("assoc", &mut numbering.assocs)] {
        let sql = "SELECT name FROM tao_types WHERE kind = ? ORDER BY number";
        *names = connection.select(sql, &[Param::Text(kind.into())], |row| row.get(0)).await?;
    }
    let schema = Schema::parse(&source, &numbering).map_err(|error| {
        StoreError::Refused(format!(
            "this release cannot read its schema ({error}); use a newer tao"
        ))
    })?;
    Ok(Some(Catalog { cluster: ClusterId(cluster), sharding, version, schema }))
}

/// Creates the catalog if there is none, and makes `source` its schema if that is safe.
pub async fn adopt(connection: &mut Connection, source: Option<&str>) -> Result<()> {
    let old = load(connection, None).await?;
    if old.as_ref().is_some_and(|old| source.is_none_or(|source| source == old.schema.source())) {
        return Ok(());
    }
    let (version, old_schema) = old.map(|old| (old.version, old.schema)).unwrap_or_default();
    let schema = old_schema.evolve(source.unwrap_or_default())?;

    // DDL first: MySQL commits around it, and the rows below must commit together.
    objects::create_tables(connection, &old_schema, &schema).await?;
    if version == 0 {
        create_cluster(connection).await?;
    }
    let Numbering { objects, assocs } = schema.numbering();
    let types = [("object", objects), ("assoc", assocs)].into_iter().flat_map(|(kind, names)| {
        let row = move |(n, name): (u64, String)| {
            vec![Param::Text(kind.into()), Param::Unsigned(n), Param::Text(name.into())]
        };
        (0..).zip(names).map(row)
    });
    TYPES.upsert(connection, types.collect()).await?;
    let row = vec![Param::Unsigned(version + 1), Param::Text(schema.source().into())];
    SCHEMAS.insert(connection, vec![row]).await
}

async fn create_cluster(connection: &mut Connection) -> Result<()> {
    let sharding = Sharding::default();
    let row = vec![
        Param::Unsigned(1),
        Param::Blob(Uuid::new_v4().as_bytes().to_vec().into()),
        Param::Unsigned(sharding.count() as u64),
        Param::Unsigned(Sharding::HASH_VERSION),
    ];
    CLUSTER.insert(connection, vec![row]).await?;
    log::set_positions(connection, sharding.shards().map(|shard| (shard, Position(0))).collect())
        .await
}
