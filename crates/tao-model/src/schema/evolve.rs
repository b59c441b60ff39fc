//! Decides whether a new schema may replace the one that data was stored under.

use super::{FieldRules, Schema, SchemaError};
use crate::Atype;

impl Schema {
    /// Parses `source`, and refuses it if it would change the meaning of data stored under `self`.
    pub fn evolve(&self, source: &str) -> Result<Self, SchemaError> {
        let (next, rewired) = self.evolve_with_inverses(source)?;
        let Some(atype) = rewired.first() else { return Ok(next) };
        Err(SchemaError(format!(
            "assocs.{}: its inverse cannot change at start; while the type has no data, \
                `tao schema apply` can change it",
            self.assocs[usize::from(atype.0)].name
        )))
    }

    /// Like [`Self::evolve`], but inverses may change. Also returns the types whose inverse
    /// changes, because the caller must check that they have no data.
    pub fn evolve_with_inverses(&self, source: &str) -> Result<(Self, Vec<Atype>), SchemaError> {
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
            if let Some(problem) = field_conflict(&old.fields, &new.fields) {
                return Err(refuse("assocs", &old.name, problem));
            }
        }
        let rewired =
            self.assocs.iter().zip(&next.assocs).filter(|(old, new)| old.inverse != new.inverse);
        let rewired = rewired.map(|(old, _)| old.number).collect();
        Ok((next, rewired))
    }
}

fn field_conflict(old: &FieldRules, new: &FieldRules) -> Option<String> {
    if old.accepts_any() != new.accepts_any() {
        return Some("it cannot switch between declared fields and any fields".into());
    }
    old.declared().find_map(|(name, was)| match new.get(name) {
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
