//! Enforces caps, and keeps the timers of lists and objects exact, in the transaction that changes them.
//!
//! An add that takes a list past its cap evicts the oldest entry at once, if this database has both
//! sides of that pair and no commit has locked it. Everything else is left to the list's timer.

use std::collections::BTreeSet;

use tao_model::{
    AssocKey, Catalog, Cursor, Event, Fields, Footprint, Id, JobKind, ListKey, Route, Shard,
    SideWrite, Target, expiry_ms, memcached,
};
use tao_store::{Needs, Rows};

use super::locks;
use super::workspace::Workspace;

/// Adds the rows that [`enforce`] reads to those that the tasks need.
pub fn add_needs(catalog: &Catalog, needs: &mut Needs) {
    let (schema, sharding) = (&catalog.schema, catalog.sharding);
    let has_timers =
        |list: &&ListKey| schema.assoc_type(list.atype).is_ok_and(|it| it.has_timers());
    let mut lists: BTreeSet<_> = needs.counts.iter().filter(has_timers).copied().collect();
    for key in &needs.assocs {
        match JobKind::of(key.list.atype) {
            Some(JobKind::ListTimer(atype)) => _ = lists.insert(ListKey { id1: key.id2, atype }),
            // An item's expiry is among its fields.
            Some(JobKind::ObjectTimer) if memcached::is_item_id(key.id2) => {
                needs.bare_objects.remove(&key.id2);
                needs.objects.insert(key.id2);
            }
            Some(JobKind::ObjectTimer) if !needs.objects.contains(&key.id2) => {
                _ = needs.bare_objects.insert(key.id2)
            }
            Some(JobKind::ObjectTimer | JobKind::Purge | JobKind::Backfill) | None => {}
        }
    }
    let has_expiry = schema.object_types().iter().any(|otype| otype.expires_after.is_some());
    let may_expire = needs.objects.iter().filter(|id| has_expiry || memcached::is_item_id(**id));
    let mut timers = Vec::from_iter(may_expire.map(|id| JobKind::ObjectTimer.row(*id, sharding)));
    for list in lists {
        // Each entry that is named may delete or evict one of the oldest, and the next sets the timer.
        needs.oldest.insert(list, needs.assocs.range(list.keys()).count() + 1);
        needs.counts.insert(list);
        needs.locks.insert(catalog.shard(list.id1));
        timers.push(JobKind::ListTimer(list.atype).row(list.id1, sharding));
    }
    needs.counts.extend(timers.iter().map(|timer| timer.list));
    needs.assocs.extend(timers);
}

/// Adds the inverses of the entries that may be evicted, which only the loaded `rows` reveal. Returns
/// true if the transaction must begin again to get them.
pub fn widen(
    catalog: &Catalog,
    rows: &Rows,
    shards: &mut BTreeSet<Shard>,
    needs: &mut Needs,
) -> bool {
    let mut inverses = Vec::new();
    for (&list, oldest) in &rows.oldest {
        let Some(keep) = catalog.schema.assoc_type(list.atype).ok().and_then(|it| it.keep) else {
            continue;
        };
        let adds =
            needs.assocs.range(list.keys()).filter(|key| !rows.assocs.contains_key(key)).count();
        let excess =
            (rows.counts.get(&list).copied().unwrap_or(0) + adds as u64).saturating_sub(keep);
        let victims =
            oldest.iter().take(adds.min(excess as usize)).map(|it| AssocKey { list, id2: it.id2 });
        inverses.extend(victims.flat_map(|key| catalog.schema.sides(key).skip(1)));
    }
    let database = |shard| catalog.layout.database_of(shard);
    let route = |inverse: &AssocKey| Route::to_side(*inverse, catalog.sharding);
    inverses.retain(|it| {
        database(route(it).from) == database(route(it).to) && !has_inverse_rows(catalog, needs, *it)
    });
    for inverse in &inverses {
        shards.insert(route(inverse).to);
        needs.locks.insert(route(inverse).to);
        needs.routes.extend([route(inverse), route(inverse).reversed()]);
        needs.assocs.insert(*inverse);
        needs.counts.insert(inverse.list);
    }
    if !inverses.is_empty() {
        add_needs(catalog, needs);
    }
    !inverses.is_empty()
}

fn has_inverse_rows(catalog: &Catalog, needs: &Needs, inverse: AssocKey) -> bool {
    let route = Route::to_side(inverse, catalog.sharding);
    let has_routes = needs.routes.contains(&route) && needs.routes.contains(&route.reversed());
    needs.assocs.contains(&inverse)
        && needs.locks.contains(&route.to)
        && (has_routes || route.from == route.to)
}

/// Deals with the lists and objects that the last task has touched. Returns true if it evicted any entry.
pub fn enforce(workspace: &mut Workspace<'_>, needs: &Needs) -> bool {
    let mut has_evicted = false;
    while let Some((list, adds)) = workspace.touched_lists.pop_first() {
        if adds > 0 && evict(workspace, needs, list, adds) {
            tracing::debug!(name: Event::EvictedWithWrite.into_str(), "an add has evicted a list's oldest entry");
            has_evicted = true;
        }
        let timer = JobKind::ListTimer(list.atype).row(list.id1, workspace.catalog.sharding);
        if needs.oldest.contains_key(&list) {
            set_timer(workspace, timer, list_due_ms(workspace, needs, list, timer));
        }
    }
    while let Some(id) = workspace.touched_objects.pop_first() {
        let timer = JobKind::ObjectTimer.row(id, workspace.catalog.sharding);
        if needs.assocs.contains(&timer) {
            set_timer(workspace, timer, object_due_ms(workspace, id));
        }
    }
    has_evicted
}

fn set_timer(workspace: &mut Workspace<'_>, key: AssocKey, due_ms: Option<i64>) {
    workspace
        .store_side(SideWrite { key, state: due_ms.map(|due| (due, Fields::default())) }, None);
}

fn object_due_ms(workspace: &Workspace<'_>, id: Id) -> Option<i64> {
    workspace.catalog.schema.expiry_ms(workspace.rows.objects.get(&id)?)
}

fn list_due_ms(
    workspace: &Workspace<'_>,
    needs: &Needs,
    list: ListKey,
    timer: AssocKey,
) -> Option<i64> {
    let (atype, now_ms) =
        (workspace.catalog.schema.assoc_type(list.atype).ok()?, workspace.effects.now_ms);
    let count = workspace.rows.counts.get(&list).copied().filter(|count| *count > 0)?;
    if atype.keep.is_some_and(|keep| count > keep) {
        return Some(workspace.rows.assocs.get(&timer).map_or(now_ms, |old| old.time.min(now_ms)));
    }
    // If every loaded entry is gone, the last of them is still no younger than any that is left.
    let oldest = known_oldest(workspace, needs, list).min().or(boundary(workspace, needs, list))?;
    Some(expiry_ms(oldest.time, atype.expires_after?))
}

/// The last of the oldest entries that were loaded, or `None` if those are the whole list.
fn boundary(workspace: &Workspace<'_>, needs: &Needs, list: ListKey) -> Option<Cursor> {
    workspace.rows.oldest.get(&list)?.get(needs.oldest.get(&list)? - 1).copied()
}

/// The list's oldest entries as they are now, with none missing, in no order.
fn known_oldest(
    workspace: &Workspace<'_>,
    needs: &Needs,
    list: ListKey,
) -> impl Iterator<Item = Cursor> {
    let last = boundary(workspace, needs, list);
    let cursors = workspace.rows.assocs.range(list.keys()).map(|(_, assoc)| assoc.cursor());
    cursors.filter(move |cursor| last.is_none_or(|last| *cursor <= last))
}

/// Evicts no more entries than the task has added, which bounds the shards that a write can change.
fn evict(workspace: &mut Workspace<'_>, needs: &Needs, list: ListKey, adds: usize) -> bool {
    let catalog = workspace.catalog;
    let keep =
        catalog.schema.assoc_type(list.atype).ok().and_then(|it| it.keep).unwrap_or(u64::MAX);
    let excess = workspace.rows.counts.get(&list).map_or(0, |count| count.saturating_sub(keep));
    // A newer schema may have raised the cap.
    let is_outdated =
        workspace.rows.schema_barriers.get(&list.atype) > Some(&catalog.schema_version());
    if excess == 0 || is_outdated || !needs.oldest.contains_key(&list) {
        return false;
    }
    let mut oldest = Vec::from_iter(known_oldest(workspace, needs, list));
    oldest.sort_unstable();
    let victims = oldest.iter().take(excess as usize).map(|it| AssocKey { list, id2: it.id2 });
    let victims: Vec<_> =
        victims.filter(|key| is_evictable(workspace, needs, *key)).take(adds).collect();
    for key in victims.iter().flat_map(|key| catalog.schema.sides(*key)) {
        workspace.write_side(SideWrite { key, state: None }, None);
    }
    !victims.is_empty()
}

fn is_evictable(workspace: &Workspace<'_>, needs: &Needs, key: AssocKey) -> bool {
    let catalog = workspace.catalog;
    let is_at_hand = |inverse| {
        let route = Route::to_side(inverse, catalog.sharding);
        catalog.layout.database_of(route.from) == catalog.layout.database_of(route.to)
            && has_inverse_rows(catalog, needs, inverse)
            && !workspace.has_intents_under_way(route)
    };
    let mut footprint = Footprint::default();
    footprint.change(Target::Assoc(key), &catalog.schema);
    let shards = Vec::from_iter(footprint.shards(catalog));
    catalog.schema.sides(key).skip(1).all(is_at_hand)
        && locks::blockers(workspace, &shards, &footprint.locks, None).is_empty()
}
