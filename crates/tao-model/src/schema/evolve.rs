//! Decides whether a new schema may replace the one that data was stored under.

use super::{FieldRules, Schema, SchemaError};

impl Schema {
    /// The schema in `source`, if everything stored under `self` means the same under it.
    pub fn evolve(&self, source: &str) -> Result<Self, SchemaError> {
        let next = Self::parse(source, &self.numbering())?;
        let refuse = |group: &str, name: &str, problem: String| {
            SchemaError(format!("{group}.{name}: {problem}, as that would alter stored data"))
        };
        for (old, new) in self.objects.iter().zip(&next.objects) {
            let problem = (old.table != new.table).then(|| "its table cannot change".to_owned());
            if let Some(problem) = problem.or_else(|| field_conflict(&old.fields, &new.fields)) {
                return Err(refuse("objects", &old.name, problem));
            }
        }
        for (old, new) in self.assocs.iter().zip(&next.assocs) {
            let problem =
                (old.inverse != new.inverse).then(|| "its inverse cannot change".to_owned());
            if let Some(problem) = problem.or_else(|| field_conflict(&old.fields, &new.fields)) {
                return Err(refuse("assocs", &old.name, problem));
            }
        }
        Ok(next)
    }
}

fn field_conflict(old: &FieldRules, new: &FieldRules) -> Option<String> {
    if old.accepts_any() != new.accepts_any() {
        return Some("it cannot switch between declared fields and any fields".into());
    }
    old.declared().find_map(|(name, was)| match new.rule("", name).ok().flatten() {
        None => Some(format!("field {name} cannot be removed")),
        Some(is) if is.kind != was.kind => {
            Some(format!("field {name} cannot change from {} to {}", was.kind, is.kind))
        }
        Some(is) if is.default != was.default => {
            Some(format!("the default of field {name} cannot change"))
        }
        Some(_) => None,
    })
}
