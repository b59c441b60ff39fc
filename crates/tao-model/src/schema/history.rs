//! What a schema must remember of earlier schemas, because rows that were stored under them remain.
//!
//! The history is stored with each schema in [`crate::encode`]'s form, so these types must not change.

use std::collections::{BTreeMap, BTreeSet};

use serde::{Deserialize, Serialize};

use crate::{Atype, Kind, Otype, Value};

/// A type of either kind.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub enum Type {
    Object(Otype),
    Assoc(Atype),
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct History {
    pub(super) fields: BTreeMap<Type, FieldHistory>,
    pub(super) backfill: Backfill,
}

/// The work that schema changes have left for the backfill job.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Backfill {
    /// Grows whenever work is added, which makes every shard start over.
    pub round: u64,
    /// The types whose rows must be visited, in this order.
    pub types: BTreeSet<Type>,
    /// The association types whose pairs may still lack a side.
    pub(super) inverses: BTreeSet<Atype>,
    /// The unique fields whose values are not all claimed yet.
    pub(super) unique_fields: BTreeSet<(Otype, String)>,
    /// The tables of dropped types that may still have rows.
    pub(super) tables: BTreeMap<Otype, String>,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub(super) struct FieldHistory {
    /// Each former name, with the field's present name or `None` if the field was dropped.
    pub former: BTreeMap<String, Option<String>>,
    /// The former names that rows may still store, with their kinds.
    pub leftovers: BTreeMap<String, Kind>,
    /// How many names have ever been given up.
    pub removed: usize,
    /// For each field whose default has changed, the first default, which rows without the field keep.
    pub first_defaults: BTreeMap<String, Option<Value>>,
    /// The name under which a unique field's values are hashed, if it is not the field's own.
    pub claim_names: BTreeMap<String, String>,
}

impl Type {
    /// The key of the type's schema barrier. Object types take the upper half of the keys.
    pub fn barrier_key(self) -> Atype {
        match self {
            Self::Object(otype) => Atype(otype.0 | 1 << 15),
            Self::Assoc(atype) => atype,
        }
    }
}
