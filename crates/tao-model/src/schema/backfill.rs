//! What a schema asks of the backfill job, and the schema that follows once the job is done.

use std::collections::{BTreeMap, BTreeSet};

use super::history::{Backfill, History, Type};
use super::{FieldRules, Schema};
use crate::{Atype, Otype};

impl Schema {
    pub fn backfill(&self) -> &Backfill {
        &self.history.backfill
    }

    /// Whether a pair of this type may have only one side, because its inverse is being filled.
    #[inline]
    pub fn is_filling(&self, atype: Atype) -> bool {
        self.history.backfill.inverses.contains(&atype)
    }

    pub fn is_filling_any_inverse(&self) -> bool {
        !self.history.backfill.inverses.is_empty()
    }

    /// The type's unique fields whose values are not all claimed yet.
    pub fn unclaimed_fields(&self, otype: Otype) -> impl Iterator<Item = &str> {
        let fields = self.history.backfill.unique_fields.iter();
        fields.filter(move |(owner, _)| *owner == otype).map(|(_, name)| name.as_str())
    }

    /// The schema that follows this one once every shard's backfill is done.
    #[must_use]
    pub fn backfilled(&self) -> Self {
        let mut history = self.history.clone();
        history.backfill = Backfill { round: history.backfill.round, ..Backfill::default() };
        for (of, fields) in &mut history.fields {
            fields.leftovers.clear();
            // The backfill has stored a removed default in every row that relied on it.
            let has_default = |name: &str| {
                self.rules(*of).and_then(|it| it.get(name)).is_some_and(|it| it.default.is_some())
            };
            fields.first_defaults.retain(|name, _| has_default(name));
        }
        self.clone().with_history(history)
    }

    /// The types that are written differently once the backfill is done. They have an inverse that is
    /// being filled, or a removed default that new items still get.
    pub fn types_changing_after_backfill(&self) -> BTreeSet<Type> {
        let next = self.backfilled().history.fields;
        let changed = self.history.fields.iter().filter(|(of, now)| {
            next.get(of).is_some_and(|then| then.first_defaults != now.first_defaults)
        });
        let filled = self.history.backfill.inverses.iter().copied().map(Type::Assoc);
        filled.chain(changed.map(|(of, _)| *of)).collect()
    }

    pub(super) fn with_history(mut self, history: History) -> Self {
        let of = |of: Type| history.fields.get(&of).cloned().unwrap_or_default();
        for otype in &mut self.objects {
            if otype.is_dropped {
                otype.table = history.backfill.tables.get(&otype.number).cloned();
                otype.fields = FieldRules::declare(BTreeMap::new());
            }
            otype.fields.set_history(of(Type::Object(otype.number)));
        }
        for atype in &mut self.assocs {
            atype.fields.set_history(of(Type::Assoc(atype.number)));
        }
        Self { history, ..self }
    }
}
