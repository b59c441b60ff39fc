//! The rules for associations and their inverses.
//!
//! A pair's writes are ordered at its **home**, the shard of the smaller id. If the other side is
//! in another database, a write leaves an intent for that side.
//!
//! One kind of write starts away from home: a type change from the larger id, where only one of the
//! two types has an inverse. It changes its own side, and sends the other side home as an intent.
//! The home treats that intent as a write to the whole pair and sends it back, so the home's order
//! still decides.

use tao_model::{Assoc, AssocKey, Atype, Fields, Reason, Result, SideWrite};

use super::stage::Stage;

/// The association, read from whichever of its sides is on a locked shard.
fn get<'a>(stage: &'a Stage<'_>, key: AssocKey) -> Option<&'a Assoc> {
    stage.side(stage.catalog.schema.sides(key).find(|side| !stage.is_far(*side))?)
}

/// Sets an association and its inverse to a time and fields, or deletes both.
fn put(stage: &mut Stage<'_>, key: AssocKey, state: Option<(i64, Fields)>) {
    for key in stage.catalog.schema.sides(key) {
        stage.put_side(SideWrite { key, state: state.clone() });
    }
}

/// Returns the association's time, and whether it is new. Without `time`, the old time is kept.
pub fn add(
    stage: &mut Stage<'_>,
    key: AssocKey,
    time: Option<i64>,
    fields: &Fields,
) -> (i64, bool) {
    let old_time = get(stage, key).map(|old| old.time);
    let time = time.or(old_time).unwrap_or(stage.now_ms);
    put(stage, key, Some((time, fields.clone())));
    (time, old_time.is_none())
}

/// Returns whether the association existed.
pub fn delete(stage: &mut Stage<'_>, key: AssocKey) -> bool {
    let existed = get(stage, key).is_some();
    put(stage, key, None);
    existed
}

/// Returns whether the association existed.
pub fn change_type(stage: &mut Stage<'_>, key: AssocKey, new_atype: Atype) -> Result<bool> {
    let Some(Assoc { time, fields, .. }) = get(stage, key).cloned() else { return Ok(false) };
    let (new_key, new_type) =
        (key.with_type(new_atype), stage.catalog.schema.assoc_type(new_atype)?);
    if get(stage, new_key).is_some() {
        return Err(Reason::AssocExists.because(format!(
            "an association of new_atype {} from {} to {} exists already; delete it first",
            new_type.name, key.list.id1, key.id2
        )));
    }
    let fields = new_type.encode(fields.decode()?)?;
    put(stage, key, None);
    put(stage, new_key, Some((time, fields)));
    Ok(true)
}

pub fn reconcile(stage: &mut Stage<'_>, key: AssocKey) {
    let state = get(stage, key).map(|home| (home.time, home.fields.clone()));
    put(stage, key, state);
}

/// Applies one side from an intent. The pair's home also sends the other side back as an intent.
pub fn receive(stage: &mut Stage<'_>, side: SideWrite) {
    let is_home = side.key.list.id1 < side.key.id2;
    if is_home { put(stage, side.key, side.state) } else { stage.put_side(side) }
}
