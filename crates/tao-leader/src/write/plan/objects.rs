//! The rules for objects.

use std::collections::BTreeSet;

use tao_model::{Error, FieldMap, Id, IfTaken, NewObject, Object, Reason, Result, Version};

use super::stage::Stage;

pub fn check_version(stage: &Stage<'_>, id: Id, expected: Version) -> Result<()> {
    let found = stage.object(id).ok_or_else(|| Error::no_object(id))?.version;
    if found != expected {
        return Err(Reason::VersionMismatch.because(format!(
            "if_version is {}, but object {id} is at version {}; read it again and retry",
            expected.0, found.0
        )));
    }
    Ok(())
}

/// Replacing an object with an equal one logs nothing, and keeps its version.
pub fn add(stage: &mut Stage<'_>, new: &NewObject) -> Result<Version> {
    let &NewObject { id, if_taken, otype, ref fields, created_ms } = new;
    let old = stage.object(id);
    if let Some(old) = old.filter(|old| if_taken != IfTaken::Replace || old.otype != otype) {
        let holder = stage.catalog.schema.object_type(old.otype).map_or("newer", |it| &it.name);
        return Err(Reason::IdTaken.because(format!(
            "id {id} is taken by an object of type {holder}; update that, or use another id"
        )));
    }
    let created_ms = created_ms.or(old.map(|old| old.created_ms)).unwrap_or(stage.now_ms);
    let version = old.map_or(Version(0), |old| old.version);
    let new = Object { id, otype, version, created_ms, fields: fields.clone() };
    Ok(if old == Some(&new) { version } else { stage.put_object(new) })
}

pub fn update(
    stage: &mut Stage<'_>,
    id: Id,
    set: &FieldMap,
    remove: &BTreeSet<String>,
) -> Result<Version> {
    let old = stage.object(id).ok_or_else(|| Error::no_object(id))?;
    let otype = stage.catalog.schema.object_type(old.otype)?;
    let mut fields = old.fields.decode()?;
    for name in remove {
        otype.fields.rule(&otype.name, name)?;
        fields.remove(name);
    }
    fields.extend(set.clone());
    let new = Object { fields: otype.encode(fields)?, ..*old };
    Ok(stage.put_object(new))
}
