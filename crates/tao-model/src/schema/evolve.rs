//! Decides whether a new schema may replace the one that data was stored under.

use super::{FieldRules, Schema, SchemaError};
use crate::{Atype, Otype};

/// A type that gets a change which is allowed only while the type has no data.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Restricted {
    /// The object type gets a unique field.
    Unique(Otype),
    /// The association type's inverse changes.
    Inverse(Atype),
}

impl Restricted {
    /// The key of the type's schema barrier. Object types take the upper half of the keys.
    pub fn barrier_key(self) -> Atype {
        match self {
            Self::Unique(otype) => Atype(otype.0 | 1 << 15),
            Self::Inverse(atype) => atype,
        }
    }

    /// The start of a message that refuses the change.
    pub fn refusal(self, schema: &Schema) -> String {
        match self {
            Self::Unique(otype) => {
                let name = schema.object_type(otype).map_or("", |it| &it.name);
                format!("objects.{name}: it cannot get a unique field")
            }
            Self::Inverse(atype) => {
                let name = schema.assoc_type(atype).map_or("", |it| &it.name);
                format!("assocs.{name}: its inverse cannot change")
            }
        }
    }
}

impl Schema {
    /// Parses `source`, and refuses it if it would change the meaning of data stored under `self`.
    pub fn evolve(&self, source: &str) -> Result<Self, SchemaError> {
        let (next, restricted) = self.evolve_live(source)?;
        let Some(first) = restricted.first() else { return Ok(next) };
        Err(SchemaError(format!(
            "{} at start; while the type has no data, `tao schema apply` can change it",
            first.refusal(self)
        )))
    }

    /// Like [`Self::evolve`], but allows restricted changes. The caller must check that the types
    /// which it returns have no data.
    pub fn evolve_live(&self, source: &str) -> Result<(Self, Vec<Restricted>), SchemaError> {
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
        let stricter = self.objects.iter().zip(&next.objects);
        let stricter = stricter.filter(|(old, new)| !old.fields.unique().eq(new.fields.unique()));
        let restricted = rewired
            .map(|(old, _)| Restricted::Inverse(old.number))
            .chain(stricter.map(|(old, _)| Restricted::Unique(old.number)))
            .collect();
        Ok((next, restricted))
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
        Some(is) if was.is_unique && !is.is_unique => {
            Some(format!("field {name} cannot stop being unique"))
        }
        Some(_) => None,
    })
}
