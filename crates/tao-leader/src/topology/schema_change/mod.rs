//! Changes the schema of a running cluster. Other servers adopt it when they next read the catalog.
//!
//! 1. A [`survey`] of the stored rows decides whether the change is allowed, and what it [`costs`].
//! 2. The [`barriers`] stop writes to the types concerned under the old schema.
//! 3. The new schema is stored. If the types have data, it asks for a backfill job.
//! 4. Once every shard's backfill is done, the schema is stored again without that request.

pub mod barriers;
mod costs;
mod survey;

use std::collections::BTreeSet;
use std::sync::Arc;
use std::time::Duration;

use tao_model::schema::{Evolution, Type};
use tao_model::{Catalog, Error, FeatureLevel, Reason, Result, Schema, Shard};
use tao_proto::peer::{relay, reply};
use tao_proto::v1;
use tao_rpc::Deadline;
use tao_store::StoreError;

use super::database::Database;
use super::databases::Primary;
use crate::write::commit::executor::Executor;

/// The pause before DDL is retried, because DDL that waits for a table blocks that table's writes.
pub const DDL_PAUSE: Duration = Duration::from_secs(3);

pub async fn apply(
    executor: Arc<Executor>,
    request: v1::ApplySchemaRequest,
    deadline: Deadline,
) -> Result<reply::Kind> {
    let (databases, placement) = (&executor.databases, Arc::clone(&executor.databases.placement()));
    let catalog_database = placement.catalog_database();
    if let Primary::Remote(remote) = databases.primary_of(catalog_database, Shard(0))? {
        return remote.relay(relay::Kind::ApplySchema(request), Vec::new(), deadline).await;
    }
    let mut old = newest_catalog(catalog_database).await?;
    if request.if_version != 0 && request.if_version != old.schema_version() {
        return Err(Reason::VersionMismatch.because(format!(
            "if_version is {}, but the schema is at version {}; compare them again",
            request.if_version,
            old.schema_version()
        )));
    }
    if !request.dry_run && barriers::has_stray(&placement, &old).await? {
        save(catalog_database, &old, &old.schema).await?;
        old.version += 1;
    }
    let evolution = old.schema.evolve_live(&request.source).map_err(refused)?;
    evolution.schema.check_level(old.level)?;
    let judge = async || {
        let surveys = survey::run(databases, &evolution).await?;
        let verdict = costs::judge(&old.schema, &evolution, &surveys, request.allow_data_loss)
            .map_err(refused)?;
        if verdict.needs_backfill {
            old.level.require(FeatureLevel::JOBS, "changing a type that has data")?;
        }
        Ok::<_, Error>(verdict)
    };
    let mut verdict = judge().await?;
    verdict.version = old.schema_version();

    if !request.dry_run && request.source != old.schema.source() {
        let Evolution { schema, barriers: barred, .. } = &evolution;
        // Prepare all tables before saving, so that a locked table leaves the old schema in force.
        for database in placement.databases.iter().filter(|it| it.check_primary().is_ok()) {
            let _permit = database.limiter.acquire().await;
            database.store.prepare_tables(&old.schema, schema).await.map_err(not_stored)?;
        }
        // A caller that has timed out must not find the schema applied later.
        if deadline.has_passed() {
            return Err(Error::expired());
        }
        let next = async {
            // A type that was empty may have got a row before its barrier.
            if !verdict.needs_backfill {
                verdict = judge().await?;
            }
            Ok(if verdict.needs_backfill { schema.clone() } else { schema.backfilled() })
        };
        replace(&executor, &old, barred, next).await?;
        verdict.version = old.schema_version() + 1;
    }
    verdict.changes = old.schema.changes_to(&evolution.schema);
    Ok(reply::Kind::AppliedSchema(verdict))
}

/// Does nothing if the backfill's round is over already.
pub async fn finish_backfill(executor: &Executor, round: u64) -> Result<()> {
    let old =
        newest_catalog(&Arc::clone(executor.databases.placement().catalog_database())).await?;
    if old.schema.backfill().round != round || old.schema.backfill().types.is_empty() {
        return Ok(());
    }
    // A pair's far side is read while its inverse is filled, which is safe only if all its writers
    // know that. A leader that missed the backfill's end would also go on storing a removed default.
    let barred = old.schema.types_changing_after_backfill();
    replace(executor, &old, &barred, async { Ok(old.schema.backfilled()) }).await
}

/// Raises the barriers, and then stores the schema that `next` gives.
async fn replace(
    executor: &Executor,
    old: &Catalog,
    barred: &BTreeSet<Type>,
    next: impl Future<Output = Result<Schema>>,
) -> Result<()> {
    let placement = Arc::clone(&executor.databases.placement());
    if !barred.is_empty() && placement.catalog.layout.version != old.layout.version {
        return Err(changed_meanwhile());
    }
    let replaced = async {
        barriers::raise_everywhere(executor, old, barred).await?;
        save(placement.catalog_database(), old, &next.await?).await
    };
    let result = replaced.await;
    match result {
        Ok(()) => tracing::info!("stored version {} of the schema", old.schema_version() + 1),
        // Writes pass the barriers again under a copy of the old schema.
        Err(_) if !barred.is_empty() => {
            _ = save(placement.catalog_database(), old, &old.schema).await
        }
        Err(_) => {}
    }
    result
}

async fn newest_catalog(database: &Database) -> Result<Catalog> {
    database.run(database.store.catalog(None)).await?.ok_or_else(changed_meanwhile)
}

fn refused(why: impl ToString) -> Error {
    Reason::SchemaRefused.because(why.to_string())
}

fn changed_meanwhile() -> Error {
    Reason::VersionMismatch.because("the catalog has changed meanwhile; compare the schemas again")
}

/// Takes a permit, but not the limiter's timeout, which is too short for creating tables.
async fn save(catalog_database: &Database, old: &Catalog, schema: &Schema) -> Result<()> {
    let _permit = catalog_database.limiter.acquire().await;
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
