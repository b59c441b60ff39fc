//! The rules for associations and their inverses.
//!
//! A pair's writes are judged and ordered at its **home**, the shard of the smaller id. If the other
//! side is in another database, a write leaves an intent for that side.
//!
//! Until a cluster is finalized, one kind of write starts away from home: a type change from the
//! larger id, where only one of the two types has an inverse. It changes its own side, and sends
//! the other side home as an intent. The home treats that intent as a write to the whole pair and
//! sends it back, so the home's order still decides.

use tao_model::{AssocKey, Atype, Error, Fields, LockMode, Lockable, Patch, Reason, Result};

use super::patch::{self, Incremented};
use super::stage::Stage;

/// The association's time and fields, from its home side unless that is on the far shard. While
/// an inverse is being filled, the far side stands in for a home side that is missing.
pub fn get(stage: &Stage<'_>, key: AssocKey) -> Option<(i64, Fields)> {
    let (schema, atype) = (&stage.catalog.schema, key.list.atype);
    let is_near = |side: &AssocKey| stage.far_shard != Some(stage.catalog.shard(side.list.id1));
    let far = || stage.side(schema.sides(key).max().filter(|_| schema.is_filling(atype))?);
    let (time, fields) = stage.side(schema.sides(key).filter(is_near).min()?).or_else(far)?;
    Some((time, schema.assoc_type(atype).map(|it| it.fields.rewrite(&fields)).unwrap_or(fields)))
}

/// Sets an association and its inverse to a time and fields, or deletes both.
fn put(stage: &mut Stage<'_>, key: AssocKey, state: Option<(i64, Fields)>) {
    for key in stage.catalog.schema.sides(key) {
        stage.put_side(key, state.clone());
    }
}

pub fn describe(stage: &Stage<'_>, key: AssocKey) -> String {
    let atype = stage.catalog.schema.assoc_type(key.list.atype).map_or("newer", |it| &it.name);
    format!("{atype} association from {} to {}", key.list.id1, key.id2)
}

/// Fails unless the ends are objects of the types that the schema gives as `from` and `to`.
fn check_ends(stage: &mut Stage<'_>, key: AssocKey) -> Result<()> {
    let schema = &stage.catalog.schema;
    for (id, otype) in schema.ends(key) {
        if stage.require_lock(Lockable::Object(id), LockMode::Shared) {
            let found = stage.object(id).ok_or_else(|| Error::no_object(id))?.otype;
            if found != otype {
                let (found, wanted) =
                    (&schema.object_type(found)?.name, &schema.object_type(otype)?.name);
                let association = describe(stage, key);
                return Err(Reason::NoObject.because(format!("object {id} is of type {found}, but the {association} needs type {wanted} there")));
            }
        }
    }
    Ok(())
}

/// Returns the association's time, and whether it is new. Without a time, the old time is kept.
pub fn add(
    stage: &mut Stage<'_>,
    key: AssocKey,
    (time, fields): (Option<i64>, &Fields),
    if_absent: bool,
) -> Result<(i64, bool)> {
    check_ends(stage, key)?;
    let old = get(stage, key);
    let is_new = old.is_none();
    let (time, fields) = match old {
        Some(old) if if_absent => old,
        _ => (time.or(old.map(|(time, _)| time)).unwrap_or(stage.now_ms), fields.clone()),
    };
    put(stage, key, Some((time, fields)));
    Ok((time, is_new))
}

/// Returns the association's time.
pub fn update(
    stage: &mut Stage<'_>,
    key: AssocKey,
    time: Option<i64>,
    patch: &Patch,
) -> Result<(i64, Incremented)> {
    let missing = || Reason::NoAssoc.because(format!("there is no {}", describe(stage, key)));
    let (old_time, old) = get(stage, key).ok_or_else(missing)?;
    let (atype, time) =
        (stage.catalog.schema.assoc_type(key.list.atype)?, time.unwrap_or(old_time));
    let (fields, incremented) = patch::apply(patch, &old, &atype.name, &atype.fields)?;
    put(stage, key, Some((time, atype.encode(fields)?)));
    Ok((time, incremented))
}

/// Returns whether the association existed.
pub fn delete(stage: &mut Stage<'_>, key: AssocKey) -> bool {
    let existed = get(stage, key).is_some();
    put(stage, key, None);
    existed
}

/// Returns whether the association existed.
pub fn change_type(stage: &mut Stage<'_>, key: AssocKey, new_atype: Atype) -> Result<bool> {
    let Some((time, fields)) = get(stage, key) else { return Ok(false) };
    let (new_key, new_type) =
        (key.with_type(new_atype), stage.catalog.schema.assoc_type(new_atype)?);
    if get(stage, new_key).is_some() {
        return Err(Reason::AssocExists.because(format!(
            "an association of new_atype {} from {} to {} exists already; delete it first",
            new_type.name, key.list.id1, key.id2
        )));
    }
    check_ends(stage, new_key)?;
    let fields = new_type.encode_new(fields.decode()?)?;
    put(stage, key, None);
    put(stage, new_key, Some((time, fields)));
    Ok(true)
}

pub fn reconcile(stage: &mut Stage<'_>, key: AssocKey) {
    let state = get(stage, key);
    put(stage, key, state);
}

/// Deletes a pair that has this time, and returns whether it did. Otherwise the pair is reconciled,
/// so that a job never meets the same stray side twice.
pub fn evict(stage: &mut Stage<'_>, key: AssocKey, time: i64) -> bool {
    let state = get(stage, key);
    let is_due = state.as_ref().is_some_and(|(found, _)| *found == time);
    put(stage, key, state.filter(|_| !is_due));
    is_due
}
