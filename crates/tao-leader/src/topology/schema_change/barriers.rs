//! Schema barriers, which close this race:
//!
//! 1. A type gets an inverse, and its rows are checked or filled.
//! 2. A leader that still has the old schema adds an association of that type.
//! 3. That association has no inverse, and never gets one.
//!
//! So every database first refuses the type's writes under older schemas. A barrier is never removed:
//! writes under the next schema pass it.

use std::collections::BTreeSet;
use std::sync::Arc;
use std::time::Duration;

use futures_util::future::try_join_all;
use futures_util::{StreamExt, TryStreamExt, stream};
use tao_model::schema::Type;
use tao_model::{Atype, Catalog, Cause, FeatureLevel, Result, Shard};
use tao_proto::peer::{self, relay};
use tao_rpc::Deadline;

use crate::topology::database::{Database, no_primary};
use crate::topology::databases::Primary;
use crate::topology::placement::Placement;
use crate::write::commit::executor::Executor;

const COMMIT_PAUSE: Duration = Duration::from_millis(50);
/// Longer than recovery takes to finish a commit that has lost its coordinator.
const COMMIT_TIMEOUT: Duration = Duration::from_secs(5);
const ROUTES_AT_ONCE: usize = 128;

/// Bars the types' writes under `old` and earlier schemas.
pub async fn raise_everywhere(
    executor: &Executor,
    old: &Catalog,
    types: &BTreeSet<Type>,
) -> Result<()> {
    let (placement, mut raises) = (Arc::clone(&executor.databases.placement()), Vec::new());
    // Find every primary first, so that a database which is down stops no writes in the others.
    for database in placement.databases.iter().filter(|_| !types.is_empty()) {
        let primary = executor.databases.primary_of(database, Shard(0))?;
        if let Primary::Remote(_) = primary {
            old.level.require(
                FeatureLevel::JOBS,
                "changing a type while primaries are in several regions",
            )?;
        }
        let keys = types.iter().map(|it| it.barrier_key().0.into()).collect();
        let barrier = peer::SchemaBarrier {
            database: placement.name(database).into(),
            keys,
            schema_version: old.schema_version() + 1,
        };
        raises.push(async move {
            let Primary::Remote(remote) = primary else { return raise(executor, barrier).await };
            remote
                .relay(relay::Kind::SchemaBarrier(barrier), Vec::new(), Deadline::NONE)
                .await
                .map(drop)
        });
    }
    try_join_all(raises).await.map(drop)
}

/// Raises a barrier in a database whose primary is here. Returns once the writes that it has taken
/// before have also reached the other databases.
pub async fn raise(executor: &Executor, barrier: peer::SchemaBarrier) -> Result<()> {
    let database =
        Arc::clone(executor.databases.placement().named(&barrier.database).ok_or_else(no_primary)?);
    database.check_primary()?;
    let keys: Vec<_> = barrier.keys.iter().map(|key| Atype(*key as u16)).collect();
    database.run(database.store.raise_schema_barrier(&keys, barrier.schema_version)).await?;
    wait_for_decisions(&database).await?;
    let routes = database.run(database.store.stalled_routes(i64::MAX)).await?;
    let flushes = stream::iter(routes).map(|route| executor.dispatcher.flush(route));
    flushes.buffer_unordered(ROUTES_AT_ONCE).boxed().map_ok(drop).try_collect().await
}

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

/// Whether an interrupted change has left a barrier behind, which blocks all writes of its type. A
/// replica shows its primary's barriers.
pub async fn has_stray(placement: &Placement, catalog: &Catalog) -> Result<bool> {
    for database in placement.databases.iter().filter(|database| database.limiter.check().is_ok()) {
        if database.run(database.store.highest_schema_barrier()).await? > catalog.schema_version() {
            return Ok(true);
        }
    }
    Ok(false)
}
