//! The rules for objects.

use tao_model::{
    AssocKey, Error, Id, IfTaken, JobKind, NewObject, Object, Patch, Progress, Reason, Result,
    RowWrite, Version, memcached,
};

use super::claims;
use super::patch::{self, Incremented};
use super::stage::Stage;

fn check_version(stage: &Stage<'_>, id: Id, expected: Option<Version>) -> Result<()> {
    let Some(expected) = expected else { return Ok(()) };
    let found = stage.object(id).ok_or_else(|| Error::no_object(id))?.version;
    let why = if stage.staged_object(id).is_some() {
        format!("an earlier write of the commit changes object {id}; set it only on the first")
    } else if found != expected {
        format!("object {id} is at version {}; read it again and retry", found.0)
    } else {
        return Ok(());
    };
    Err(Reason::VersionMismatch.because(format!("if_version is {}, but {why}", expected.0)))
}

/// Replacing an object with an equal one logs nothing, and keeps its version.
pub fn add(stage: &mut Stage<'_>, new: &NewObject) -> Result<Version> {
    let &NewObject { id, if_taken, otype, ref fields, created_ms } = new;
    if stage.side(JobKind::Purge.row(id, stage.catalog.sharding)).is_some() {
        return Err(Reason::IdTaken
            .because(format!("id {id} is being purged; wait for that, or use another id")));
    }
    let old = stage.object(id).cloned();
    let old = old.as_ref();
    if let Some(old) = old.filter(|old| if_taken != IfTaken::Replace || old.otype != otype) {
        let holder = stage.catalog.schema.object_type(old.otype).map_or("newer", |it| &it.name);
        return Err(Reason::IdTaken.because(format!(
            "id {id} is taken by an object of type {holder}; update that, or use another id"
        )));
    }
    let created_ms = created_ms.or(old.map(|old| old.created_ms)).unwrap_or(stage.now_ms);
    let version = old.map_or(Version(0), |old| old.version);
    let new = Object { id, otype, version, created_ms, fields: fields.clone() };

    claims::update(stage, id, old, Some(&new))?;
    Ok(if old == Some(&new) { version } else { stage.put_object(new) })
}

pub fn update(
    stage: &mut Stage<'_>,
    id: Id,
    patch: &Patch,
    if_version: Option<Version>,
) -> Result<(Version, Incremented)> {
    check_version(stage, id, if_version)?;
    let old = stage.object(id).filter(|it| !stage.catalog.schema.is_dropped(it.otype));
    let old = old.cloned().ok_or_else(|| Error::no_object(id))?;
    let otype = stage.catalog.schema.object_type(old.otype)?;
    let (fields, incremented) = patch::apply(patch, &old.fields, &otype.name, &otype.fields)?;
    let new = Object { fields: otype.encode(fields)?, ..old };
    claims::update(stage, id, Some(&old), Some(&new))?;
    Ok((stage.put_object(new), incremented))
}

/// Returns whether the object existed.
pub fn delete(stage: &mut Stage<'_>, id: Id, if_version: Option<Version>) -> Result<bool> {
    check_version(stage, id, if_version)?;
    let Some(old) = stage.object(id).cloned() else { return Ok(false) };
    claims::update(stage, id, Some(&old), None)?;
    stage.writes.push(RowWrite::Object(id, None));
    Ok(true)
}

/// Starts the job with this row, or makes the job that is running look at the id's lists again.
pub fn start_purge(stage: &mut Stage<'_>, job: AssocKey) -> Result<()> {
    let progress = stage.side(job).map(|(_, fields)| Progress::decode(&fields)).transpose()?;
    let progress = progress.unwrap_or_default().next(stage.now_ms);
    stage.put_side(job, Some((stage.now_ms, progress.encode())));
    Ok(())
}

pub fn purge_if_expired(stage: &mut Stage<'_>, id: Id, job: AssocKey) -> Result<()> {
    let Some(object) = stage.object(id) else { return Ok(()) };
    let (otype, expiry_ms) = (object.otype, stage.catalog.schema.expiry_ms(object));
    stage.otypes.push(otype);
    // A type that this leader does not know yet must not pass for one that never expires.
    stage.catalog.schema.object_type(otype)?;
    if expiry_ms.is_some_and(|expiry_ms| expiry_ms <= stage.now_ms) {
        delete(stage, id, None)?;
        // An item has no lists, and a purge would keep its key from being set again.
        if otype != memcached::OTYPE {
            start_purge(stage, job)?;
        }
    }
    Ok(())
}

/// See [`tao_model::Mutation::RewriteObject`]. An object that needs no change keeps its version.
pub fn rewrite(stage: &mut Stage<'_>, id: Id) -> Result<()> {
    let Some(old) = stage.object(id).cloned() else { return Ok(()) };
    let otype = stage.catalog.schema.object_type(old.otype)?;
    if otype.is_dropped {
        return delete(stage, id, None).map(drop);
    }
    let new = Object { fields: otype.fields.rewrite(&old.fields), ..old };
    claims::fill(stage, &new)?;
    if new != old {
        stage.put_object(new);
    }
    Ok(())
}
