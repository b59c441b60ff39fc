//! The locks that attempts hold on a shard between their phases.

use std::collections::BTreeMap;

use tao_model::{Attempt, LockMode, Lockable, Locks, Owner, Shard};
use uuid::Uuid;

use super::workspace::Workspace;

pub fn on_shard<'a>(workspace: &'a Workspace<'_>, shard: Shard) -> impl Iterator<Item = &'a Locks> {
    workspace.rows.locks.range((shard, Uuid::nil())..=(shard, Uuid::max())).map(|(_, locks)| locks)
}

/// The other attempts that stand in the way of `wanted` on the shards.
///
/// An earlier attempt at the same request always does. Otherwise a retry could be refused while the
/// earlier attempt can still commit.
pub fn blockers(
    workspace: &Workspace<'_>,
    shards: &[Shard],
    wanted: &BTreeMap<Lockable, LockMode>,
    owner: Option<&Owner>,
) -> Vec<(Shard, Owner)> {
    let is_in_the_way = |other: &&Locks| {
        let conflicts = |(what, mode): (_, &LockMode)| {
            wanted.get(what).is_some_and(|it| it.conflicts_with(*mode))
        };
        owner.is_none_or(|it| it.attempt != other.owner.attempt)
            && (owner.is_some_and(|it| it.is_same_request(&other.owner))
                || other.held.iter().any(conflicts))
    };
    let on = |&shard: &Shard| {
        on_shard(workspace, shard).filter(is_in_the_way).map(move |it| (shard, it.owner))
    };
    shards.iter().flat_map(on).collect()
}

pub fn acquire(workspace: &mut Workspace<'_>, shards: &[Shard], Locks { owner, held }: &Locks) {
    for &shard in shards {
        let mut held = held.clone();
        held.retain(|what, _| workspace.catalog.shard(what.item().id()) == shard);
        set(workspace, (shard, owner.attempt.id), Some(Locks { owner: *owner, held }));
    }
}

/// Releases an attempt's locks on the shards, except those that it `keeps`.
pub fn release(
    workspace: &mut Workspace<'_>,
    attempt: Attempt,
    shards: &[Shard],
    keeps: impl Fn(&Lockable) -> bool,
) {
    for &shard in shards {
        if let Some(mut locks) = workspace.rows.locks.get(&(shard, attempt.id)).cloned() {
            locks.held.retain(|what, _| keeps(what));
            set(workspace, (shard, attempt.id), Some(locks).filter(|it| !it.held.is_empty()));
        }
    }
}

fn set(workspace: &mut Workspace<'_>, key: (Shard, Uuid), locks: Option<Locks>) {
    let old = match locks.clone() {
        Some(locks) => workspace.rows.locks.insert(key, locks),
        None => workspace.rows.locks.remove(&key),
    };
    if old != locks {
        workspace.effects.locks.insert(key, locks);
    }
}
