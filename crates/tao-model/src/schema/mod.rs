//! The types of a graph, and the rules for their fields.
//!
//! A [`Schema`] is a TOML text plus a [`Numbering`]. Rows store type numbers, and a type keeps its
//! number for ever, so the order of the text does not matter. A dropped type keeps its number too.

mod backfill;
mod diff;
mod encode;
mod evolve;
mod evolve_fields;
mod file;
mod history;
mod impact;
mod resolve;
mod rules;
#[cfg(test)]
mod tests;

use std::sync::LazyLock;
use std::time::Duration;

pub use evolve::Evolution;
pub use history::{Backfill, History, Type};
pub use impact::{Impact, ImpactKind};
pub use rules::{FieldRule, FieldRules};

use crate::{
    AssocKey, Atype, Cause, Error, Excerpt, FeatureLevel, Id, JobKind, Object, Otype, Reason,
    Result, expiry_ms, memcached,
};

/// The association type that holds the claims of unique values. No schema can declare this name.
const CLAIM_TYPE: &str = "(unique)";
/// The object type that holds the position of `tao sync`.
pub const CHECKPOINT_TYPE: &str = "tao_sync";
/// A dropped type is named by this, its number and a closing bracket.
const DROPPED: &str = "(dropped";

/// Stands for the types of all [jobs](JobKind), which have no place in a schema.
static JOB_TYPE: LazyLock<AssocType> = LazyLock::new(|| AssocType {
    number: Atype(u16::MAX),
    name: "(job)".into(),
    fields: FieldRules::default(),
    inverse: None,
    is_implied: false,
    is_dropped: false,
    is_synced: false,
    ends: [None; 2],
    owns: false,
    keep: None,
    expires_after: None,
    limit: 1,
    arena: ArenaPolicy::default(),
    max_staleness: None,
});

/// The type of [`memcached`] items, which every schema has without declaring it.
static ITEM_TYPE: LazyLock<ObjectType> = LazyLock::new(|| {
    let rule = |kind| FieldRule { kind, default: None, is_unique: false, renamed_from: None };
    let fields = memcached::FIELDS.map(|(name, kind)| (name.into(), rule(kind)));
    ObjectType {
        number: memcached::OTYPE,
        name: memcached::TYPE_NAME.into(),
        fields: FieldRules::declare(fields.into()),
        table: None,
        label: None,
        expires_after: None,
        is_dropped: false,
        is_synced: false,
        max_staleness: None,
    }
});

#[derive(Clone, Debug, Default)]
pub struct Schema {
    source: String,
    objects: Vec<ObjectType>,
    assocs: Vec<AssocType>,
    object_arena: ArenaPolicy,
    claim_type: Option<Atype>,
    history: History,
    /// Whether a section has `renamed_from`, which older releases cannot parse.
    renames_types: bool,
}

#[derive(Clone, Debug)]
pub struct ObjectType {
    pub number: Otype,
    pub name: String,
    pub fields: FieldRules,
    /// The table that holds this type's fields, one to a column.
    pub table: Option<String>,
    /// The field that the console shows as an object's title.
    pub label: Option<String>,
    pub expires_after: Option<Duration>,
    pub is_dropped: bool,
    /// Whether only `tao sync` may write the type.
    pub is_synced: bool,
    pub max_staleness: Option<Duration>,
}

#[derive(Clone, Debug)]
pub struct AssocType {
    pub number: Atype,
    pub name: String,
    pub fields: FieldRules,
    pub inverse: Option<Atype>,
    /// True if this type declares no inverse, but another type names it as its inverse.
    pub is_implied: bool,
    pub is_dropped: bool,
    /// Whether only `tao sync` may write the type.
    pub is_synced: bool,
    /// Whether purging `id1` purges the objects that its list leads to.
    pub owns: bool,
    /// The cap on the length of a list.
    pub keep: Option<u64>,
    pub expires_after: Option<Duration>,
    /// The object types that `id1` and `id2` must have.
    pub ends: [Option<Otype>; 2],
    /// The most entries in one answer.
    pub limit: u32,
    pub arena: ArenaPolicy,
    pub max_staleness: Option<Duration>,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub struct ArenaPolicy {
    /// The arena's share of memory, relative to the other arenas.
    pub share: f64,
    pub lifetime: Duration,
}

impl Default for ArenaPolicy {
    fn default() -> Self {
        Self { share: 1.0, lifetime: Duration::from_hours(24) }
    }
}

/// Type names in the order of their numbers, which start at 0, and what else a schema keeps of earlier ones.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Numbering {
    pub objects: Vec<String>,
    pub assocs: Vec<String>,
    pub history: History,
}

#[derive(Debug, PartialEq, Eq, thiserror::Error)]
#[error("{0}")]
pub struct SchemaError(String);

impl Schema {
    pub fn source(&self) -> &str {
        &self.source
    }

    pub fn numbering(&self) -> Numbering {
        Numbering {
            objects: self.objects.iter().map(|t| t.name.clone()).collect(),
            assocs: self.assocs.iter().map(|t| t.name.clone()).collect(),
            history: self.history.clone(),
        }
    }

    /// In the order of their numbers, including dropped types.
    pub fn object_types(&self) -> &[ObjectType] {
        &self.objects
    }

    /// The object types that callers can name.
    pub fn declared_object_types(&self) -> impl Iterator<Item = &ObjectType> {
        self.objects.iter().filter(|otype| !otype.is_dropped)
    }

    /// In the order of their numbers, including dropped types and the type of claims.
    pub fn assoc_types(&self) -> &[AssocType] {
        &self.assocs
    }

    /// The association types that callers can name.
    pub fn declared_assoc_types(&self) -> impl Iterator<Item = &AssocType> {
        self.assocs
            .iter()
            .filter(|atype| Some(atype.number) != self.claim_type && !atype.is_dropped)
    }

    /// False for the types of claims and jobs, and for dropped types. A type that is not known yet counts as declared.
    pub fn is_declared(&self, atype: Atype) -> bool {
        let is_dropped = self.assocs.get(usize::from(atype.0)).is_some_and(|it| it.is_dropped);
        !is_dropped && Some(atype) != self.claim_type && JobKind::of(atype).is_none()
    }

    pub fn is_dropped(&self, otype: Otype) -> bool {
        self.objects.get(usize::from(otype.0)).is_some_and(|it| it.is_dropped)
    }

    /// A type's group and name in the file.
    pub fn section_of(&self, of: Type) -> (&'static str, &str) {
        match of {
            Type::Object(otype) => ("objects", self.object_type(otype).map_or("", |it| &it.name)),
            Type::Assoc(atype) => ("assocs", self.assoc_type(atype).map_or("", |it| &it.name)),
        }
    }

    pub fn rules(&self, of: Type) -> Option<&FieldRules> {
        match of {
            Type::Object(otype) => self.object_type(otype).ok().map(|it| &it.fields),
            Type::Assoc(atype) => self.assoc_type(atype).ok().map(|it| &it.fields),
        }
    }

    /// The type of [claims](crate::UniqueValue), if the schema has a unique field.
    pub fn claim_type(&self) -> Option<Atype> {
        self.claim_type
    }

    /// Fails if the schema uses a feature that a cluster at this level lacks.
    pub fn check_level(&self, level: FeatureLevel) -> Result<()> {
        let has_ends = self.assocs.iter().any(|atype| atype.ends != [None, None]);
        if self.claim_type.is_some() || has_ends {
            level.require(FeatureLevel::COMMITS, "a schema with `unique`, `from` or `to`")?;
        }
        let is_new = |rules: &FieldRules| {
            rules.declared().any(|(_, it)| it.kind != it.kind.stored() || it.renamed_from.is_some())
        };
        let objects = self.objects.iter().any(|it| {
            it.is_synced
                || it.is_dropped
                || it.label.is_some()
                || it.expires_after.is_some()
                || is_new(&it.fields)
        });
        let assocs = self.assocs.iter().any(|it| {
            it.is_synced || it.is_dropped || it.owns || it.has_timers() || is_new(&it.fields)
        });
        if objects || assocs || !self.history.fields.is_empty() || self.renames_types {
            level.require(
                FeatureLevel::JOBS,
                "a schema with `keep`, `expires_after`, `owns`, `label`, `synced`, times, JSON, \
                 renames, drops or new defaults",
            )?;
        }
        Ok(())
    }

    pub fn object_arena(&self) -> ArenaPolicy {
        self.object_arena
    }

    pub fn object_type(&self, otype: Otype) -> Result<&ObjectType> {
        self.objects
            .get(usize::from(otype.0))
            .or_else(|| (otype == memcached::OTYPE).then(|| &*ITEM_TYPE))
            .ok_or_else(not_yet_known)
    }

    /// When an object expires, in Unix milliseconds.
    pub fn expiry_ms(&self, object: &Object) -> Option<i64> {
        if let Some(item) = memcached::Item::of(object.borrowed()) {
            return item.expires_ms.filter(|_| memcached::is_item_id(object.id));
        }
        Some(expiry_ms(object.created_ms, self.object_type(object.otype).ok()?.expires_after?))
    }

    pub fn assoc_type(&self, atype: Atype) -> Result<&AssocType> {
        self.assocs
            .get(usize::from(atype.0))
            .or_else(|| JobKind::of(atype).map(|_| &*JOB_TYPE))
            .ok_or_else(not_yet_known)
    }

    /// The type that a request names in its field `otype`.
    pub fn object_type_named(&self, name: &str) -> Result<&ObjectType> {
        let found = self.declared_object_types().chain([&*ITEM_TYPE]).find(|t| t.name == name);
        let known = || self.declared_object_types().map(|t| t.name.clone()).collect();
        found.ok_or_else(|| unknown_type("otype", name, known()))
    }

    /// Looks up a type by `name`. `field` is the request's field to blame in the error.
    pub fn assoc_type_named(&self, field: &str, name: &str) -> Result<&AssocType> {
        let found = self.declared_assoc_types().find(|t| t.name == name);
        let known = || self.declared_assoc_types().map(|t| t.name.clone()).collect();
        found.ok_or_else(|| unknown_type(field, name, known()))
    }

    pub fn inverse_of(&self, atype: &AssocType) -> Option<&AssocType> {
        self.assocs.get(usize::from(atype.inverse?.0))
    }

    pub fn has_inverse(&self, atype: &str) -> bool {
        self.assocs.iter().any(|t| t.name == atype && t.inverse.is_some())
    }

    /// Yields an association, then its inverse if it has one. A symmetric self-edge has none.
    pub fn sides(&self, key: AssocKey) -> impl Iterator<Item = AssocKey> + use<> {
        let atype = self.assocs.get(usize::from(key.list.atype.0)).and_then(|t| t.inverse);
        let inverse = atype.map(|atype| AssocKey::new(key.id2, atype, key.list.id1));
        [key].into_iter().chain(inverse.filter(|inverse| *inverse != key))
    }

    /// The side at which a pair's writes are ordered and judged: the one in the smaller id's list.
    pub fn home_side(&self, key: AssocKey) -> AssocKey {
        self.sides(key).min().unwrap_or(key)
    }

    /// The ends of an association that must be objects, each with its type.
    pub fn ends(&self, key: AssocKey) -> impl Iterator<Item = (Id, Otype)> + use<> {
        let types = self.assoc_type(key.list.atype).map_or([None; 2], |atype| atype.ends);
        [key.list.id1, key.id2].into_iter().zip(types).filter_map(|(id, otype)| Some((id, otype?)))
    }
}

impl AssocType {
    /// Whether each list has a [timer](JobKind::ListTimer).
    pub fn has_timers(&self) -> bool {
        self.keep.is_some() || self.expires_after.is_some()
    }
}

fn not_yet_known() -> Error {
    Cause::SchemaChanging.because("this server has not received the newest schema yet; retry")
}

fn unknown_type(field: &str, name: &str, mut known: Vec<String>) -> Error {
    known.sort();
    let remedy = if known.is_empty() {
        "the schema declares none; add some with `tao schema apply`".to_owned()
    } else {
        format!("use one of: {}", known.join(", "))
    };
    Reason::UnknownType.because(format!("{field} {} is not a known type; {remedy}", Excerpt(name)))
}
