//! Plans the phases of a commit in a database that does not decide it.

use std::collections::BTreeMap;

use tao_model::{
    Attempt, Decision, Fields, JobKind, LockMode, Lockable, Locks, Object, Route, RowWrite, Shard,
};

use super::workspace::Workspace;
use super::{locks, receipts};
use crate::write::commit::phase::Prepared;
use crate::write::outcome::{Applied, Obstacle, Outcome, Versions};

/// An attempt that only younger ones block stores its locks all the same, without being granted
/// them. That keeps newcomers out while it waits.
pub fn prepare(
    workspace: &mut Workspace<'_>,
    shards: &[Shard],
    wanted: &Locks,
    routes: &[Route],
) -> Outcome {
    let blockers = locks::blockers(workspace, shards, &wanted.held, Some(&wanted.owner));
    if blockers.iter().all(|(_, other)| wanted.owner.outranks(other)) {
        locks::acquire(workspace, shards, wanted);
    }
    if !blockers.is_empty() {
        return Outcome::Blocked(Obstacle::Locked(blockers));
    }
    let (rows, mut prepared) = (&workspace.rows, Prepared::default());
    let leaving = routes.iter().filter(|it| shards.contains(&it.from));
    let arriving = routes.iter().filter(|it| shards.contains(&it.to));
    let mut found = Prepared {
        positions: workspace.marks(shards).into_iter().map(|it| (it.shard, it.position)).collect(),
        sent: leaving.map(|&route| (route, workspace.route(route).sent)).collect(),
        received: arriving.map(|&it| (it, workspace.route(it.reversed()).received)).collect(),
        bytes: field_bytes(workspace, shards, &wanted.held),
        ..Prepared::default()
    };
    for (what, mode) in &wanted.held {
        if let Lockable::Object(id) = *what {
            let purge = JobKind::Purge.row(id, workspace.catalog.sharding);
            found.assocs.extend(rows.assocs.get(&purge).map(|it| (purge, it.clone())));
        }
        match *what {
            Lockable::Object(id) => found.objects.extend(rows.objects.get(&id).map(|object| {
                let fields = if *mode == LockMode::Shared {
                    Fields::default()
                } else {
                    object.fields.clone()
                };
                (id, Object { fields, ..*object })
            })),
            Lockable::Assoc(key) | Lockable::FarSide(key) => {
                found.assocs.extend(rows.assocs.get(&key).map(|it| (key, it.clone())))
            }
            Lockable::Count(list) => {
                found.counts.extend(rows.counts.get(&list).map(|it| (list, *it)))
            }
        }
    }
    prepared.merge(found);
    Outcome::Prepared(prepared)
}

/// For each of the shards, the size of the fields that a write with these locks looks at.
pub fn field_bytes(
    workspace: &Workspace<'_>,
    shards: &[Shard],
    locks: &BTreeMap<Lockable, LockMode>,
) -> BTreeMap<Shard, usize> {
    let mut bytes: BTreeMap<_, _> = shards.iter().map(|shard| (*shard, 0)).collect();
    for (what, mode) in locks {
        let fields = match what {
            Lockable::Object(id) if *mode != LockMode::Shared => {
                workspace.rows.objects.get(id).map(|it| &it.fields)
            }
            Lockable::Assoc(key) | Lockable::FarSide(key) => {
                workspace.rows.assocs.get(key).map(|it| &it.fields)
            }
            Lockable::Object(_) | Lockable::Count(_) => None,
        };
        if let Some(sum) = bytes.get_mut(&workspace.catalog.shard(what.item().id())) {
            *sum += fields.map_or(0, Fields::len);
        }
    }
    bytes
}

/// Applies what is left of a part. Each shard applies its writes once, and only under their locks.
pub fn apply(workspace: &mut Workspace<'_>, attempt: Attempt, part: &Decision) -> Outcome {
    let (catalog, is_here) = (workspace.catalog, |shard| part.shards.contains(&shard));
    // These locks may outlive the part, because they cover what an intent has yet to change.
    let awaits_intents =
        |what: &Lockable| matches!(what, Lockable::Count(_) | Lockable::FarSide(_));
    // A repeated part waits for these routes too, since the first one's intents may be on their way.
    let takes_intents = |route: &&Route| {
        is_here(route.from) && (!is_here(route.to) || workspace.has_intents_under_way(**route))
    };
    let mut far_sides: BTreeMap<_, _> =
        part.routes.iter().filter(takes_intents).map(|it| (*it, Vec::new())).collect();
    let mut applied = Applied::default();
    for &shard in &part.shards {
        let mut writes = part.writes.iter().filter(|(at, _)| *at == shard).peekable();
        let held = workspace.rows.locks.get(&(shard, attempt.id));
        let has_locks = held.is_some_and(|locks| !locks.held.keys().all(awaits_intents));
        if let Some(versions) = receipts::part(workspace, attempt, shard) {
            applied.versions.0.extend(versions.0);
        } else if writes.peek().is_some() && !has_locks {
            applied.is_lost = true;
        } else if writes.peek().is_some() {
            let mut versions = Versions::default();
            for (_, write) in writes {
                let route = Route { from: shard, to: catalog.shard(write.target().id()) };
                match (write, far_sides.get_mut(&route)) {
                    (RowWrite::Side(side), Some(sides)) => sides.push(side.clone()),
                    _ => workspace.write(write.clone(), part.commit, &mut versions),
                }
            }
            receipts::record_part(workspace, attempt, shard, &versions);
            applied.versions.0.extend(versions.0);
        }
    }
    for batch in &part.intents {
        if workspace.receive(batch).0 < batch.until {
            applied.stalled.push(batch.route);
        }
    }
    // A list's length or a far side must not be read while a committed side is on its way there.
    let is_awaited = |route: &Route| {
        is_here(route.to) && (!is_here(route.from) || far_sides.contains_key(route))
    };
    applied.holds_lists = !applied.stalled.is_empty() || part.routes.iter().any(is_awaited);
    locks::release(workspace, attempt, &part.shards, |what| {
        applied.holds_lists && awaits_intents(what)
    });
    for (route, sides) in far_sides {
        workspace.send(route, sides, part.commit);
    }
    Outcome::Applied(applied)
}
