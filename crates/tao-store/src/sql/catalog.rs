//! The catalog's tables: the cluster's identity, its schemas and layouts, and its types' numbers.

use tao_model::schema::Numbering;
use tao_model::{Catalog, ClusterId, FeatureLevel, Layout, Schema, Sharding, decode, encode};
use uuid::Uuid;

use super::connection::Connection;
use super::param::Param;
use super::row::Row;
use super::table::Table;
use super::{log, membership, migrate, objects};
use crate::{Result, StoreError};

const CLUSTER: Table = Table {
    name: "tao_cluster",
    key: &["singleton"],
    values: &["cluster_id", "shard_count", "hash_version"],
};
const SCHEMAS: Table = Table { name: "tao_schemas", key: &["version"], values: &["source"] };
const HISTORIES: Table =
    Table { name: "tao_schema_histories", key: &["version"], values: &["history"] };
const TYPES: Table = Table { name: "tao_types", key: &["kind", "number"], values: &["name"] };
const LAYOUTS: Table =
    Table { name: "tao_layouts", key: &["version"], values: &["source", "catalog_database"] };

/// The newest schema version plus the newest layout version, or zero if there is no catalog.
/// Neither version skips, so each new schema or layout adds one.
pub async fn version(connection: &mut Connection) -> Result<u64> {
    let sql =
        "SELECT (SELECT MAX(version) FROM tao_schemas), (SELECT MAX(version) FROM tao_layouts)";
    let newest =
        |row: &Row, column| if row.is_null(column)? { Ok(0) } else { row.unsigned(column) };
    let sums = connection.select(sql, &[], |row| Ok(newest(row, 0)? + newest(row, 1)?)).await?;
    Ok(sums.into_iter().sum())
}

/// `None` if there is no catalog yet.
pub async fn load(connection: &mut Connection) -> Result<Option<Catalog>> {
    let version = version(connection).await?;
    if version == 0 {
        return Ok(None);
    }
    let Some(catalog) = load_without_layout(connection).await? else { return Ok(None) };
    Ok(Some(Catalog {
        version,
        layout: load_layout(connection, catalog.sharding).await?,
        ..catalog
    }))
}

/// Loads the catalog without its layout, which a database of format 1 does not have.
pub async fn load_without_layout(connection: &mut Connection) -> Result<Option<Catalog>> {
    let newest = "SELECT version, source FROM tao_schemas ORDER BY version DESC LIMIT 1";
    let found = connection.select(newest, &[], |row| Ok((row.unsigned(0)?, row.text(1)?))).await?;
    let Some((version, source)) = found.into_iter().next() else { return Ok(None) };

    let identity = "SELECT cluster_id, shard_count, hash_version FROM tao_cluster";
    let identity = connection.select(identity, &[], |row| {
        let cluster = row.uuid(0).ok();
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
    let (layout, level) = (Layout::default(), migrate::level_of(connection).await?);
    if level >= FeatureLevel::JOBS {
        let sql = "SELECT history FROM tao_schema_histories ORDER BY version DESC LIMIT 1";
        let history = |row: &Row| Ok(decode(row.blob(0)?.unwrap_or_default())?);
        numbering.history = connection.select(sql, &[], history).await?.pop().unwrap_or_default();
    }
    let schema = Schema::parse(&source.unwrap_or_default(), &numbering)
        .map_err(|error| too_new("schema", error))?;
    Ok(Some(Catalog { cluster: ClusterId(cluster), sharding, version, schema, layout, level }))
}

pub async fn require(connection: &mut Connection) -> Result<Catalog> {
    let catalog = load(connection).await?;
    catalog.ok_or_else(|| StoreError::Refused("it has no catalog".into()))
}

fn too_new(what: &str, error: impl std::fmt::Display) -> StoreError {
    StoreError::Refused(format!("this release cannot read its {what} ({error}); use a newer tao"))
}

async fn load_layout(connection: &mut Connection, sharding: Sharding) -> Result<Layout> {
    let sql =
        "SELECT version, source, catalog_database FROM tao_layouts ORDER BY version DESC LIMIT 1";
    let newest = connection.select(sql, &[], |row| {
        let mut layout = Layout::parse(&row.text(1)?.unwrap_or_default(), sharding)
            .map_err(|error| too_new("cluster file", error))?;
        layout.version = row.unsigned(0)?;
        layout.catalog_database = row.text(2)?.unwrap_or_default();
        Ok(layout)
    });
    Ok(newest.await?.pop().unwrap_or_default())
}

pub async fn save_layout(connection: &mut Connection, layout: &Layout) -> Result<()> {
    let [source, name] = [layout.source(), &layout.catalog_database].map(|s| Param::Text(s.into()));
    LAYOUTS.insert(connection, vec![vec![Param::Unsigned(layout.version), source, name]]).await
}

/// Creates the catalog if there is none, and makes `source` its schema if that is safe.
pub async fn adopt(connection: &mut Connection, source: Option<&str>) -> Result<()> {
    let old = load(connection).await?;
    if old.as_ref().is_some_and(|old| source.is_none_or(|source| source == old.schema.source())) {
        return Ok(());
    }
    if old.is_none() && membership::load(connection).await?.is_some() {
        return Err(StoreError::Refused(
            "it holds shards of a cluster whose catalog is elsewhere; give --db the catalog's database".into(),
        ));
    }
    let (source, empty) = (source.unwrap_or_default(), Schema::default());
    if was_replaced_live(connection, source).await? {
        return Ok(());
    }
    let schema = old.as_ref().map_or(&empty, |old| &old.schema).evolve(source)?;
    match &old {
        Some(old) => {
            schema.check_level(old.level).map_err(|error| StoreError::Refused(error.message))?
        }
        None => _ = migrate::finalize(connection).await?,
    }
    save_schema(connection, old.as_ref(), &schema).await
}

/// Raises the database to the newest feature level. If it holds the catalog, the schema is stored
/// again as a new version, which makes every server load the catalog and see the level.
pub async fn finalize(connection: &mut Connection) -> Result<()> {
    migrate::run(connection).await?;
    if migrate::finalize(connection).await?
        && let Some(old) = load(connection).await?
    {
        let row = vec![
            Param::Unsigned(old.schema_version() + 1),
            Param::Text(old.schema.source().into()),
        ];
        SCHEMAS.insert(connection, vec![row]).await?;
    }
    Ok(())
}

/// Whether a schema was applied to the running cluster since `source` was last in force.
async fn was_replaced_live(connection: &mut Connection, source: &str) -> Result<bool> {
    let sql = "SELECT source FROM tao_schemas WHERE version < (SELECT MAX(schema_version) FROM tao_applied)";
    let is_it = |row: &Row| Ok(row.text(0)?.is_some_and(|stored| stored == source));
    Ok(connection.select(sql, &[], is_it).await?.contains(&true))
}

pub async fn apply_live(connection: &mut Connection, old: &Catalog, schema: &Schema) -> Result<()> {
    save_schema(connection, Some(old), schema).await?;
    connection
        .execute("INSERT INTO tao_applied VALUES (?)", &[Param::Unsigned(old.schema_version() + 1)])
        .await
}

/// Without `old`, it creates the catalog.
async fn save_schema(
    connection: &mut Connection,
    old: Option<&Catalog>,
    schema: &Schema,
) -> Result<()> {
    let (version, empty) = (old.map_or(0, Catalog::schema_version), Schema::default());

    // DDL first: MySQL commits around it, and the rows below must commit together.
    objects::create_tables(connection, old.map_or(&empty, |old| &old.schema), schema).await?;
    if version == 0 {
        create_cluster(connection).await?;
    }
    let Numbering { objects, assocs, history } = schema.numbering();
    if old.is_some_and(|old| {
        old.level >= FeatureLevel::JOBS && old.schema.numbering().history != history
    }) {
        let row = vec![Param::Unsigned(version + 1), Param::Blob(encode(&history).into())];
        HISTORIES.insert(connection, vec![row]).await?;
    }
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
        Uuid::new_v4().into(),
        Param::Unsigned(sharding.count() as u64),
        Param::Unsigned(Sharding::HASH_VERSION),
    ];
    CLUSTER.insert(connection, vec![row]).await?;
    log::add_shards(connection, sharding.shards().collect()).await
}
