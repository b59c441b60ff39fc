//! Changes the schema of a running cluster. Other servers adopt it when they next read the catalog.
//!
//! An inverse may change only on a type without data. A barrier closes this race:
//!
//! 1. The type is found empty, and gets an inverse.
//! 2. A leader that still has the old schema adds an association of that type.
//! 3. That association has no inverse, and never gets one.
//!
//! So every database first refuses the type's writes under older schemas, and only then is the type
//! checked for data again. A barrier is never removed: writes under the next schema pass it.

use std::sync::Arc;
use std::time::Duration;

use futures_util::{StreamExt, TryStreamExt, stream};
use tao_model::{Atype, Catalog, Error, Reason, Result, Schema, Shard};
use tao_proto::peer::{relay, reply};
use tao_proto::v1;
use tao_rpc::Deadline;
use tao_store::{Needs, StoreError};

use super::databases::{Databases, Primary};
use super::placement::Placement;
use crate::topology::database::Database;

/// The pause before DDL is retried, because DDL that waits for a table blocks that table's writes.
pub const DDL_PAUSE: Duration = Duration::from_secs(3);

const SHARDS_AT_ONCE: usize = 4;

pub async fn apply(
    databases: Arc<Databases>,
    request: v1::ApplySchemaRequest,
    deadline: Deadline,
) -> Result<reply::Kind> {
    let placement = Arc::clone(&databases.placement());
    let catalog_database = placement.catalog_database();
    if let Primary::Remote(remote) = databases.primary_of(catalog_database, Shard(0))? {
        return remote.relay(relay::Kind::ApplySchema(request), Vec::new(), deadline).await;
    }
    let mut old = catalog_database
        .run(catalog_database.store.catalog(None))
        .await?
        .ok_or_else(changed_meanwhile)?;
    let mut version = old.schema_version();
    if request.if_version != 0 && request.if_version != version {
        return Err(Reason::VersionMismatch.because(format!(
            "if_version is {}, but the schema is at version {version}; compare them again",
            request.if_version
        )));
    }
    if !request.dry_run && has_stray_barrier(&placement, &old).await? {
        save(catalog_database, &old, &old.schema).await?;
        (old.version, version) = (old.version + 1, version + 1);
    }
    let (schema, rewired) = old.schema.evolve_with_inverses(&request.source).map_err(refused)?;
    if !rewired.is_empty() {
        check_primaries(&placement, &old)?;
        check_empty(&placement, &old.schema, &rewired).await?;
    }
    if !request.dry_run && request.source != old.schema.source() {
        // Prepare all tables before saving, so that a locked table leaves the old schema in force.
        for database in placement.databases.iter().filter(|it| it.check_primary().is_ok()) {
            database.store.prepare_tables(&old.schema, &schema).await.map_err(not_stored)?;
        }
        // A caller that has timed out must not find the schema applied later.
        if deadline.has_passed() {
            return Err(Error::expired());
        }
        let saved = async {
            raise_barriers(&placement, &old, &rewired).await?;
            save(catalog_database, &old, &schema).await
        };
        if let Err(error) = saved.await {
            if !rewired.is_empty() {
                _ = save(catalog_database, &old, &old.schema).await;
            }
            return Err(error);
        }
        version += 1;
        tracing::info!("stored version {version} of the schema");
    }
    let changes = old.schema.changes_to(&schema);
    Ok(reply::Kind::AppliedSchema(v1::ApplySchemaResponse { changes, version }))
}

fn refused(why: impl ToString) -> Error {
    Reason::SchemaRefused.because(why.to_string())
}

fn changed_meanwhile() -> Error {
    Reason::VersionMismatch.because("the catalog has changed meanwhile; compare the schemas again")
}

fn check_primaries(placement: &Placement, catalog: &Catalog) -> Result<()> {
    if placement.catalog.layout.version != catalog.layout.version {
        return Err(changed_meanwhile());
    }
    match placement.databases.iter().find(|database| database.check_primary().is_err()) {
        None => Ok(()),
        Some(database) => Err(refused(format!(
            "an inverse can change only while every primary is up and in one region, and that of {} is not",
            placement.title(database)
        ))),
    }
}

async fn check_empty(placement: &Placement, schema: &Schema, atypes: &[Atype]) -> Result<()> {
    for &atype in atypes {
        let name = &schema.assoc_type(atype)?.name;
        let check = |shard| async move {
            let database = placement.of(shard);
            if database.run(database.store.has_assocs(shard, atype)).await? {
                return Err(refused(format!(
                    "assocs.{name}: its inverse cannot change, as the type has data; \
                     add a new type, and export and import the data"
                )));
            }
            Ok(())
        };
        let checks = stream::iter(placement.catalog.sharding.shards()).map(check);
        checks.buffer_unordered(SHARDS_AT_ONCE).boxed().try_collect::<()>().await?;
    }
    Ok(())
}

/// Whether an interrupted apply has left a barrier behind, which blocks all writes of its type.
async fn has_stray_barrier(placement: &Placement, catalog: &Catalog) -> Result<bool> {
    let schema_barriers = catalog.schema.assoc_types().iter().map(|atype| atype.number).collect();
    let needs = Needs { schema_barriers, ..Needs::default() };
    for database in placement.databases.iter().filter(|database| database.check_primary().is_ok()) {
        let look = async {
            let mut transaction = database.store.begin(&Default::default()).await?;
            let rows = transaction.load(catalog, &needs).await?;
            transaction.commit().await.map(|()| rows.schema_barriers)
        };
        if database.run(look).await?.values().any(|barrier| *barrier > catalog.schema_version()) {
            return Ok(true);
        }
    }
    Ok(false)
}

async fn raise_barriers(placement: &Placement, old: &Catalog, atypes: &[Atype]) -> Result<()> {
    for database in placement.databases.iter().filter(|_| !atypes.is_empty()) {
        database.run(database.store.raise_schema_barrier(atypes, old.schema_version() + 1)).await?;
    }
    check_empty(placement, &old.schema, atypes).await
}

/// Bypasses the limiter, whose timeout is too short for creating tables.
async fn save(catalog_database: &Database, old: &Catalog, schema: &Schema) -> Result<()> {
    let is_saved = catalog_database.store.save_schema(old, schema).await.map_err(not_stored)?;
    is_saved.then_some(()).ok_or_else(changed_meanwhile)
}

fn not_stored(error: StoreError) -> Error {
    match error {
        StoreError::Refused(why) => refused(format!("the database cannot take it: {why}")),
        StoreError::Locked(_) => Error { retry_after: Some(DDL_PAUSE), ..Error::from(&error) },
        error => Error::from(&error),
    }
}
