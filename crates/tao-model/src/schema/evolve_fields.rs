//! Compares a type's old and new fields, and records what stored rows need to be read correctly.

use std::collections::BTreeMap;

use super::history::FieldHistory;
use super::{FieldRule, FieldRules, ImpactKind};
use crate::Kind;

pub struct FieldChange {
    pub old_name: String,
    /// The old name if the field is dropped.
    pub name: String,
    /// `None` if no stored row is concerned, but writes under the old schema would go wrong.
    pub kind: Option<ImpactKind>,
}

/// Maps old names to new ones. `declared` has each name of the new file with its `renamed_from`,
/// which is ignored once the old name is gone, so that it may stay in the file.
pub fn renames<'a>(
    known: &[&str],
    declared: &[(&'a str, Option<&'a str>)],
) -> Result<BTreeMap<&'a str, &'a str>, (&'a str, String)> {
    let mut renames = BTreeMap::new();
    for &(name, former) in declared {
        let Some(former) = former else { continue };
        let problem = if declared.iter().any(|(other, _)| *other == former) {
            format!(
                "{former} is declared too; remove it, or remove `renamed_from` if the rename is done"
            )
        } else if !known.contains(&former) {
            continue;
        } else if known.contains(&name) {
            format!("{former} cannot be renamed to {name}, since that name is in use")
        } else if let Some(other) = renames.insert(former, name) {
            format!("{former} is renamed to {other} too")
        } else {
            continue;
        };
        return Err((name, problem));
    }
    Ok(renames)
}

/// Returns the changes that reach stored rows. An error names the field at fault, if one is.
pub fn compare<'a>(
    old: &FieldRules,
    new: &'a FieldRules,
    history: &mut FieldHistory,
) -> Result<Vec<FieldChange>, (Option<&'a str>, String)> {
    if old.accepts_any() != new.accepts_any() {
        let problem = "it cannot switch between declared fields and any fields, as that would alter stored data";
        return Err((None, problem.into()));
    }
    let known: Vec<_> = old.declared().map(|(name, _)| name).collect();
    let declared: Vec<_> =
        new.declared().map(|(name, rule)| (name, rule.renamed_from.as_deref())).collect();
    let renames = renames(&known, &declared).map_err(|(name, problem)| (Some(name), problem))?;
    for (name, _) in &declared {
        if history.leftovers.keys().any(|it| it.eq_ignore_ascii_case(name)) {
            let problem =
                "rows may still store an earlier field of this name; wait with `tao jobs wait`";
            return Err((Some(name), problem.into()));
        }
        history.former.remove(*name);
    }

    let mut changes = Vec::new();
    for (old_name, was) in old.declared() {
        let name = renames
            .get(old_name)
            .copied()
            .or(declared.iter().map(|it| it.0).find(|it| *it == old_name));
        let mut note = |kind| {
            changes.push(FieldChange {
                old_name: old_name.into(),
                name: name.unwrap_or(old_name).into(),
                kind: Some(kind),
            });
        };
        if name != Some(old_name) {
            retire(history, (old_name, was), name);
            note(if name.is_some() { ImpactKind::Rewrite } else { ImpactKind::DropField });
        }
        if let Some((name, is)) = name.and_then(|name| Some((name, new.get(name)?))) {
            compare_rule(name, was, is, history)
                .map_err(|problem| (Some(name), problem))?
                .into_iter()
                .for_each(note);
        }
    }
    for name in new
        .unique()
        .filter(|name| old.get(name).is_none() && !renames.values().any(|it| it == name))
    {
        choose_claim_name(name, history);
        changes.push(FieldChange { old_name: name.into(), name: name.into(), kind: None });
    }
    Ok(changes)
}

/// Records that a field has given up its name, for a new one or for none.
fn retire(history: &mut FieldHistory, (old_name, was): (&str, &FieldRule), name: Option<&str>) {
    history.former.insert(old_name.into(), Some(old_name.into()));
    for present in history.former.values_mut().filter(|it| it.as_deref() == Some(old_name)) {
        *present = name.map(Into::into);
    }
    history.leftovers.insert(old_name.into(), was.kind);
    history.removed += 1;
    let (default, claim_name) =
        (history.first_defaults.remove(old_name), history.claim_names.remove(old_name));
    if let Some(name) = name {
        history.first_defaults.extend(default.map(|it| (name.into(), it)));
        history
            .claim_names
            .extend(was.is_unique.then(|| (name.into(), claim_name.unwrap_or(old_name.into()))));
    }
}

fn compare_rule(
    name: &str,
    was: &FieldRule,
    is: &FieldRule,
    history: &mut FieldHistory,
) -> Result<Vec<ImpactKind>, String> {
    if was.kind.stored() != is.kind.stored() || (was.kind != is.kind && is.kind == Kind::Json) {
        return Err(format!(
            "field {name} cannot change from {} to {}, as that would alter stored data",
            was.kind, is.kind
        ));
    }
    let mut impacts = Vec::new();
    if was.default != is.default {
        let first = history.first_defaults.entry(name.into()).or_insert(was.default.clone());
        impacts.extend((first.is_some() && is.default.is_none()).then_some(ImpactKind::Rewrite));
    }
    if is.is_unique && !was.is_unique {
        if history.first_defaults.get(name).is_some_and(Option::is_some) {
            return Err(
                "objects without the field share its default; remove the default first".into()
            );
        }
        choose_claim_name(name, history);
        impacts.push(ImpactKind::AddUnique);
    } else if was.is_unique && !is.is_unique {
        history.claim_names.remove(name);
        impacts.push(ImpactKind::DropUnique);
    }
    Ok(impacts)
}

/// A renamed field keeps hashing its values under its first name, which a new field must then avoid.
fn choose_claim_name(name: &str, history: &mut FieldHistory) {
    if history.claim_names.values().any(|it| it == name) {
        history.claim_names.insert(name.into(), format!("{name} {}", history.removed));
    }
}
