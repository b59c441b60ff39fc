//! Keeps the claims of unique values in step with the objects that have the values.

use tao_model::{Excerpt, Id, LockMode, Lockable, Object, Reason, Result, UniqueValue};

use super::stage::Stage;

/// Releases the values that only `old` has, and claims those that only `new` has.
pub fn update(
    stage: &mut Stage<'_>,
    id: Id,
    old: Option<&Object>,
    new: Option<&Object>,
) -> Result<()> {
    let schema = &stage.catalog.schema;
    stage.otypes.extend(old.or(new).map(|object| object.otype));
    let values = |object: Option<&Object>| {
        object.map_or(Ok(Vec::new()), |it| schema.unique_values(it.otype, &it.fields))
    };
    let (old, new) = (values(old)?, values(new)?);
    for value in old.iter().filter(|value| !new.contains(value)) {
        if holder(stage, value) == Some(id) {
            stage.put_side(value.claim, None);
        }
    }
    for value in new.iter().filter(|value| !old.contains(value)) {
        if holder(stage, value).is_some_and(|holder| holder != id) {
            let (otype, field) = (&schema.object_type(value.otype)?.name, Excerpt(&value.field));
            let message = format!(
                "another {otype} has that value in the unique field {field}; choose another"
            );
            return Err(Reason::NotUnique.because(message).with_detail("field", &value.field));
        }
        stage.put_side(value.claim, Some(UniqueValue::claim_state(id)));
    }
    Ok(())
}

/// Claims the values of an object that may have been stored before its fields became unique.
pub fn fill(stage: &mut Stage<'_>, object: &Object) -> Result<()> {
    stage.otypes.push(object.otype);
    for value in stage.catalog.schema.unique_values(object.otype, &object.fields)? {
        if let Some(other) = holder(stage, &value).filter(|holder| *holder != object.id) {
            return Err(Reason::NotUnique.because(value.describe_duplicate([other, object.id])));
        }
        stage.put_side(value.claim, Some(UniqueValue::claim_state(object.id)));
    }
    Ok(())
}

/// A claim that is not locked counts as free, so that the write goes on and reveals its other claims.
fn holder(stage: &mut Stage<'_>, value: &UniqueValue) -> Option<Id> {
    stage.claims.insert(value.claim);
    let is_locked = stage.require_lock(Lockable::Assoc(value.claim), LockMode::Exclusive);
    stage.side(value.claim).filter(|_| is_locked).map(|(time, _)| UniqueValue::holder(time))
}
