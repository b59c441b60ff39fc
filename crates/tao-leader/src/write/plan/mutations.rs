//! Stages a whole write, and builds its reply.

use tao_model::schema::{CHECKPOINT_TYPE, Type};
use tao_model::{
    Cause, Condition, IfTaken, JobKind, Mutation, NewObject, Reason, Result, Target, Write,
};
use tao_proto::v1;
use tao_proto::v1::outcome::Reply;
use tao_proto::v1::write_result::Reply as Written;

use super::stage::Stage;
use super::{conditions, objects, pairs};
use crate::write::outcome::{Halt, NEEDED_SCHEMA, Obstacle};

/// Returns the reply, with provisional versions and no token. `schema_version` is the version that
/// the write was parsed under.
pub fn stage(stage: &mut Stage<'_>, write: &Write, schema_version: u64) -> Result<Reply, Halt> {
    let has_drawn_a_taken_id = write.mutations.iter().any(|mutation| {
        matches!(mutation, Mutation::AddObject(NewObject { id, if_taken: IfTaken::DrawAgain, .. }) if stage.object(*id).is_some())
    });
    if has_drawn_a_taken_id {
        return Err(Obstacle::IdTaken.into());
    }
    let reply = run(stage, write);
    check_schema_barriers(stage, write, schema_version)?;
    if stage.lacks_locks {
        return Err(Obstacle::Replan(std::mem::take(&mut stage.claims)).into());
    }
    Ok(reply?)
}

fn run(stage: &mut Stage<'_>, write: &Write) -> Result<Reply> {
    if let Some(mutation) = write.as_single() {
        return apply_as(stage, mutation, write.by_sync).map(Reply::from);
    }
    for (index, condition) in write.conditions.iter().enumerate() {
        conditions::check(stage, condition).map_err(|error| error.in_commit("condition", index))?;
    }
    let results = write.mutations.iter().enumerate().map(|(index, mutation)| {
        let reply = apply_as(stage, mutation, write.by_sync)
            .map_err(|error| error.in_commit("write", index))?;
        Ok(v1::WriteResult { reply: Some(reply) })
    });
    Ok(Reply::Commit(v1::CommitResponse {
        results: results.collect::<Result<_>>()?,
        token: String::new(),
    }))
}

/// Refuses the mutation unless its types are synced exactly if the sync makes it. A purge obeys that too.
fn apply_as(stage: &mut Stage<'_>, mutation: &Mutation, by_sync: bool) -> Result<Written> {
    let known = stage.otypes.len();
    let written = apply(stage, mutation)?;
    if matches!(mutation, Mutation::ReconcilePair { .. } | Mutation::RewriteObject { .. }) {
        return Ok(written);
    }
    let schema = &stage.catalog.schema;
    let objects = stage.otypes[known..]
        .iter()
        .filter_map(|it| schema.object_type(*it).ok())
        .map(|it| (&it.name, it.is_synced));
    let assocs = mutation.targets().into_iter().filter_map(|target| match target {
        Target::Assoc(key) => {
            schema.assoc_type(key.list.atype).ok().map(|it| (&it.name, it.is_synced))
        }
        Target::Object(_) => None,
    });
    match objects
        .chain(assocs)
        .find(|(name, is_synced)| *is_synced != by_sync && *name != CHECKPOINT_TYPE)
    {
        Some((name, true)) => Err(Reason::TypeReadOnly.because(format!(
            "only `tao sync` writes {name}; write to its source, or cut over first"
        ))),
        Some((name, false)) => Err(Reason::TypeReadOnly.because(format!(
            "applications write {name}, since the schema does not say `synced = true`"
        ))),
        None => Ok(written),
    }
}

fn apply(stage: &mut Stage<'_>, mutation: &Mutation) -> Result<Written> {
    let token = String::new();
    Ok(match *mutation {
        Mutation::AddObject(ref new) => {
            let version = objects::add(stage, new)?.0;
            Written::ObjAdd(v1::ObjAddResponse { id: new.id.0, version, token })
        }
        Mutation::UpdateObject { id, ref patch, if_version } => {
            let (version, incremented) = objects::update(stage, id, patch, if_version)?;
            Written::ObjUpdate(v1::ObjUpdateResponse { version: version.0, token, incremented })
        }
        Mutation::DeleteObject { id, if_version, purge } => {
            let deleted = objects::delete(stage, id, if_version)?;
            purge.into_iter().try_for_each(|job| objects::start_purge(stage, job))?;
            Written::ObjDelete(v1::ObjDeleteResponse { deleted, token })
        }
        Mutation::AddAssoc { key, time, ref fields, if_absent } => {
            let (time, created) = pairs::add(stage, key, (time, fields), if_absent)?;
            Written::AssocAdd(v1::AssocAddResponse { created, time, token })
        }
        Mutation::UpdateAssoc { key, time, ref patch } => {
            let (time, incremented) = pairs::update(stage, key, time, patch)?;
            Written::AssocUpdate(v1::AssocUpdateResponse { time, token, incremented })
        }
        Mutation::DeleteAssoc { key } => Written::AssocDelete(v1::AssocDeleteResponse {
            deleted: pairs::delete(stage, key),
            token,
        }),
        Mutation::ChangeAssocType { key, new_atype } => {
            let changed = pairs::change_type(stage, key, new_atype)?;
            Written::AssocChangeType(v1::AssocChangeTypeResponse { changed, token })
        }
        Mutation::ReconcilePair { key } => {
            pairs::reconcile(stage, key);
            Written::AssocDelete(Default::default())
        }
        Mutation::EvictAssoc { key, time, purge } => {
            if let (true, Some(job)) = (pairs::evict(stage, key, time), purge) {
                objects::delete(stage, key.id2, None)?;
                objects::start_purge(stage, job)?;
            }
            Written::AssocDelete(Default::default())
        }
        Mutation::RewriteObject { id } => {
            objects::rewrite(stage, id)?;
            Written::ObjDelete(Default::default())
        }
        Mutation::ExpireObject { id, purge } => {
            objects::purge_if_expired(stage, id, purge)?;
            Written::ObjDelete(Default::default())
        }
    })
}

/// Refuses a write if the schema has changed one of its types since the write was parsed.
fn check_schema_barriers(stage: &Stage<'_>, write: &Write, schema_version: u64) -> Result<()> {
    let written = write.targets().filter_map(|target| match target {
        Target::Assoc(key) => Some(key.list),
        Target::Object(_) => None,
    });
    let read = write.conditions.iter().filter_map(|condition| match condition {
        Condition::Assoc { key, .. } | Condition::NoAssoc { key } => Some(key.list),
        Condition::Object { .. } | Condition::NoObject { .. } | Condition::Count { .. } => None,
    });
    // A timer is set by the rules of its list's type.
    let atypes = written.chain(read).map(|list| match JobKind::of(list.atype) {
        Some(JobKind::ListTimer(atype)) => atype,
        Some(JobKind::Purge | JobKind::Backfill | JobKind::ObjectTimer) | None => list.atype,
    });
    let types = atypes.map(Type::Assoc).chain(stage.otypes.iter().copied().map(Type::Object));
    match types.map(|it| stage.schema_barrier(it.barrier_key())).max() {
        Some(barrier) if barrier > schema_version => {
            let message =
                "the type is being changed; retry, and if this lasts, run `tao schema apply` again";
            Err(Cause::SchemaChanging.because(message).with_detail(NEEDED_SCHEMA, barrier))
        }
        _ => Ok(()),
    }
}
