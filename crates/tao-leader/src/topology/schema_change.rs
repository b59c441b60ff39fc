//! Changes the schema of a running cluster. Other servers adopt it when they next read the catalog.
//!
//! Only a type without data may change its inverse or get a unique field. A barrier closes this race:
//!
//! 1. The type is found empty, and gets an inverse.
//! 2. A leader that still has the old schema adds an association of that type.
//! 3. That association has no inverse, and never gets one.
//!
//! So every database first refuses the type's writes under older schemas, and only then is the type
//! checked for data again. A barrier is never removed: writes under the next schema pass it.

use std::collections::BTreeSet;
use std::sync::Arc;
use std::time::Duration;

use futures_util::{StreamExt, TryStreamExt, stream};
use tao_model::schema::Restricted;
use tao_model::{Catalog, Cause, Error, Reason, Result, Schema, Shard};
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
const COMMIT_PAUSE: Duration = Duration::from_millis(50);
/// Longer than recovery takes to finish a commit that has lost its coordinator.
const COMMIT_TIMEOUT: Duration = Duration::from_secs(5);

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
    let (schema, restricted) = old.schema.evolve_live(&request.source).map_err(refused)?;
    schema.check_level(old.level)?;
    if !restricted.is_empty() {
        check_primaries(&placement, &old)?;
        check_empty(&placement, &old.schema, &restricted).await?;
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
            raise_barriers(&placement, &old, &restricted).await?;
            save(catalog_database, &old, &schema).await
        };
        if let Err(error) = saved.await {
            if !restricted.is_empty() {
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
            "an inverse or a unique field can change only while every primary is up and in one region, and that of {} is not",
            placement.title(database)
        ))),
    }
}

async fn check_empty(placement: &Placement, schema: &Schema, changes: &[Restricted]) -> Result<()> {
    for &change in changes {
        let check = |shard| async move {
            let database = placement.of(shard);
            let has_data = match change {
                Restricted::Inverse(atype) => database.store.has_assocs(shard, atype),
                Restricted::Unique(otype) => database.store.has_objects(shard, otype),
            };
            if database.run(has_data).await? {
                return Err(refused(format!(
                    "{}, as the type has data; add a new type, and export and import the data",
                    change.refusal(schema)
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
    let needs = Needs::default();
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

async fn raise_barriers(
    placement: &Placement,
    old: &Catalog,
    changes: &[Restricted],
) -> Result<()> {
    let keys: Vec<_> = changes.iter().map(|change| change.barrier_key()).collect();
    let databases = placement.databases.iter().filter(|_| !keys.is_empty());
    for database in databases.clone() {
        database.run(database.store.raise_schema_barrier(&keys, old.schema_version() + 1)).await?;
    }
    for database in databases {
        wait_for_decisions(database).await?;
    }
    check_empty(placement, &old.schema, changes).await
}

/// A commit that was decided before the barriers may still bring rows to another database.
async fn wait_for_decisions(database: &Database) -> Result<()> {
    let decisions = async || database.run(database.store.unfinished()).await.map(|it| it.decisions);
    let (earlier, deadline) =
        (BTreeSet::from_iter(decisions().await?), Deadline::after(COMMIT_TIMEOUT));
    while decisions().await?.iter().any(|attempt| earlier.contains(attempt)) {
        if deadline.has_passed() {
            return Err(
                Cause::DatabaseBusy.because("a commit over several databases is unfinished; retry")
            );
        }
        tokio::time::sleep(COMMIT_PAUSE).await;
    }
    Ok(())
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
