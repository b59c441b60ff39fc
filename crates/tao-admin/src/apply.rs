//! Applies a cluster file: enrols its databases, puts the shards where it says, and stores it.
//!
//! A shard is added to its new database before it is taken from its old one, and leaders go by the
//! stored file alone. So after a crash at any step, applying the file again finishes the job.

use tao_model::layout::{DatabasePlan, LayoutError};
use tao_model::{Catalog, Layout, Position, Shard};
use uuid::Uuid;

use tao_store::sql::log::Positions;
use tao_store::sql::pool::Pools;
use tao_store::sql::{SqlStore, catalog, log, membership};
use tao_store::{Result, StoreError};

/// A database of the file, as it was found.
struct Member<'a> {
    plan: &'a DatabasePlan,
    pools: Pools,
    id: Uuid,
    shards: Positions,
}

/// Makes `source` the cluster file. Returns the resulting catalog, and whether it has changed.
pub async fn apply_layout(store: &SqlStore, source: &str) -> Result<(Catalog, bool)> {
    // A rebalance ends by storing its own file, which would undo this one.
    let _exclusive = store.pools.exclusive(&store.url).await?;
    store_layout(store, source).await
}

pub(crate) async fn store_layout(store: &SqlStore, source: &str) -> Result<(Catalog, bool)> {
    let mut connection = store.pools.setup().await?;
    let mut catalog = catalog::require(&mut connection).await?;
    if connection.is_read_only().await? {
        let refusal =
            StoreError::Refused("it is read-only; give --db the catalog's primary".into());
        return (source == catalog.layout.source()).then_some((catalog, false)).ok_or(refusal);
    }
    let own_id = membership::enroll(&mut connection, &catalog).await?;
    connection.finish_setup().await?;

    let mut layout = Layout::parse(source, catalog.sharding)?;
    let catalog_database = find_catalog_database(store, &layout, own_id).await?;
    let mut members: Vec<Member> = Vec::new();
    for plan in &layout.databases {
        let member = survey(store, plan, &catalog).await.map_err(|error| fault(plan, &error))?;
        if let Some(twin) = members.iter().find(|other| other.id == member.id) {
            let message =
                format!("url leads to the same database as line {}", twin.plan.first().line);
            return Err(LayoutError::at(plan.first().line, message).into());
        }
        members.push(member);
    }
    place_shards(&catalog, &layout, &members).await?;
    drop(members);
    if source == catalog.layout.source() {
        return Ok((catalog, false));
    }

    (layout.version, layout.catalog_database) = (catalog.layout.version + 1, catalog_database);
    let mut connection = store.pools.transaction().await?;
    catalog::save_layout(&mut connection, &layout).await?;
    connection.commit().await?;
    (catalog.version, catalog.layout) = (catalog.version + 1, layout);
    Ok((catalog, true))
}

/// The catalog database's name in the file. It only reads, so a wrong `--db` enrols no database.
pub(crate) async fn find_catalog_database(
    store: &SqlStore,
    layout: &Layout,
    own_id: Uuid,
) -> Result<String> {
    for plan in &layout.databases {
        let is_this = async {
            let url = store.sibling_url(&plan.first().url)?;
            let Some(pools) = Pools::open_existing(&url).await? else { return Ok(false) };
            let mut snapshot = pools.snapshot().await?;
            let found = membership::load(&mut snapshot).await?;
            snapshot.commit().await.map(|()| found.is_some_and(|it| it.database == own_id))
        };
        if is_this.await.map_err(|error| fault(plan, &error))? {
            return Ok(plan.name.clone());
        }
    }
    let message = format!("no database is {}, which holds the catalog; list it", store.url);
    Err(LayoutError(message).into())
}

async fn survey<'a>(
    store: &SqlStore,
    plan: &'a DatabasePlan,
    catalog: &Catalog,
) -> Result<Member<'a>> {
    let pools = Pools::open(&store.sibling_url(&plan.first().url)?).await?;
    let mut connection = pools.setup().await?;
    let id = membership::enroll(&mut connection, catalog).await?;
    let shards = log::all_positions(&mut connection).await?.into_iter().collect();
    connection.finish_setup().await?;
    Ok(Member { plan, pools, id, shards })
}

pub(crate) fn fault(plan: &DatabasePlan, error: &StoreError) -> LayoutError {
    LayoutError::at(
        plan.first().line,
        format!("cannot use database {}: {}", plan.name, error.cause()),
    )
}

fn is_written(shards: &Positions) -> bool {
    shards.values().any(|position| *position > Position(0))
}

fn cannot_move(shard: Shard, from: &Member<'_>) -> StoreError {
    let (shard, name) = (shard.0, &from.plan.name);
    let rule = "once the cluster has data, shards are moved by `tao cluster rebalance`";
    LayoutError::at(
        from.plan.first().line,
        format!("database {name} must keep shard {shard}: {rule}"),
    )
    .into()
}

async fn place_shards(catalog: &Catalog, layout: &Layout, members: &[Member<'_>]) -> Result<()> {
    let is_in_use = members.iter().any(|member| is_written(&member.shards));
    let mut arriving = vec![Vec::new(); members.len()];
    let mut leaving = vec![Vec::new(); members.len()];
    for shard in catalog.sharding.shards() {
        let target = layout.database_of(shard);
        let holders = members.iter().enumerate().filter(|(_, m)| m.shards.contains_key(&shard));
        if !members[target].shards.contains_key(&shard) {
            match holders.clone().next() {
                Some((_, holder)) if is_in_use => return Err(cannot_move(shard, holder)),
                Some(_) => arriving[target].push(shard),
                None => {
                    let message = format!(
                        "no listed database holds shard {}; list the one that does",
                        shard.0
                    );
                    return Err(LayoutError::at(members[target].plan.first().line, message).into());
                }
            }
        }
        for (index, holder) in holders.filter(|(index, _)| *index != target) {
            // An interrupted move left this row. It is harmless if the shard has no writes.
            if !is_in_use {
                leaving[index].push(shard);
            } else if holder.shards[&shard] > Position(0) {
                return Err(cannot_move(shard, holder));
            }
        }
    }

    for (member, shards) in members.iter().zip(arriving).filter(|(_, shards)| !shards.is_empty()) {
        let mut connection = member.pools.transaction().await?;
        log::add_shards(&mut connection, shards).await?;
        connection.commit().await?;
    }
    for (member, shards) in members.iter().zip(leaving).filter(|(_, shards)| !shards.is_empty()) {
        let mut connection = member.pools.transaction().await?;
        // A leader may have written since the survey.
        if is_written(&log::lock_all(&mut connection).await?) {
            return Err(cannot_move(shards[0], member));
        }
        log::delete_shards(&mut connection, &shards).await?;
        connection.commit().await?;
    }
    Ok(())
}
