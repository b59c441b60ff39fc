//! What a write reads and changes, as the locks that would keep other writes from interfering.

use std::collections::{BTreeMap, BTreeSet};

use serde::{Deserialize, Serialize};

use crate::{
    AssocKey, Catalog, Condition, Id, Item, ListKey, Mutation, Route, Schema, Shard, Target, Write,
};

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub enum Lockable {
    Object(Id),
    /// A pair is locked by its home side.
    Assoc(AssocKey),
    /// The length of a list.
    Count(ListKey),
    /// The other side of a pair whose inverse is being filled.
    FarSide(AssocKey),
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum LockMode {
    Shared,
    /// Adds to a count or takes from it. Such changes commute, so they share the lock.
    Increment,
    Exclusive,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Footprint {
    pub locks: BTreeMap<Lockable, LockMode>,
    /// For each pair that may change, the side that is not its home side.
    pub far_sides: BTreeSet<AssocKey>,
}

impl Lockable {
    pub fn item(self) -> Item {
        match self {
            Self::Object(id) => Item::Object(id),
            Self::Assoc(key) | Self::FarSide(key) => Item::List(key.list),
            Self::Count(list) => Item::List(list),
        }
    }
}

impl LockMode {
    pub fn conflicts_with(self, other: Self) -> bool {
        self != other || self == Self::Exclusive
    }
}

impl Footprint {
    /// Leaves out the unique values that only the stored objects reveal. See [`Self::change`].
    pub fn of(write: &Write, schema: &Schema) -> Self {
        let mut footprint = Self::default();
        for condition in &write.conditions {
            let read = match *condition {
                Condition::Object { id, .. } | Condition::NoObject { id } => Lockable::Object(id),
                Condition::Assoc { key, .. } | Condition::NoAssoc { key } => {
                    footprint.lock_far_side(key, LockMode::Shared, schema);
                    Lockable::Assoc(schema.home_side(key))
                }
                Condition::Count { list, .. } => Lockable::Count(list),
            };
            footprint.lock(read, LockMode::Shared);
        }
        for mutation in &write.mutations {
            for target in mutation.targets() {
                footprint.change(target, schema);
            }
            for (id, _) in mutation.added_assoc().into_iter().flat_map(|key| schema.ends(key)) {
                footprint.lock(Lockable::Object(id), LockMode::Shared);
            }
            if let Mutation::AddObject(new) = mutation {
                for value in schema.unique_values(new.otype, &new.fields).unwrap_or_default() {
                    footprint.change(Target::Assoc(value.claim), schema);
                }
            }
        }
        footprint
    }

    /// Adds a row that may change.
    pub fn change(&mut self, target: Target, schema: &Schema) {
        let key = match target {
            Target::Object(id) => return self.lock(Lockable::Object(id), LockMode::Exclusive),
            Target::Assoc(key) => key,
        };
        let home = schema.home_side(key);
        self.lock(Lockable::Assoc(home), LockMode::Exclusive);
        self.lock_far_side(key, LockMode::Exclusive, schema);
        for side in schema.sides(key) {
            self.lock(Lockable::Count(side.list), LockMode::Increment);
            self.far_sides.extend(Some(side).filter(|side| *side != home));
        }
    }

    /// While an inverse is being filled, a pair may have only its far side, so that side is read too.
    /// It stays locked while an intent is on its way there, which keeps that read from being stale.
    fn lock_far_side(&mut self, key: AssocKey, mode: LockMode, schema: &Schema) {
        if let Some(far) = schema.sides(key).max().filter(|_| schema.is_filling(key.list.atype)) {
            self.lock(Lockable::FarSide(far), mode);
        }
    }

    fn lock(&mut self, what: Lockable, mode: LockMode) {
        let held = self.locks.entry(what).or_insert(mode);
        if *held != mode {
            *held = LockMode::Exclusive;
        }
    }

    pub fn shards(&self, catalog: &Catalog) -> BTreeSet<Shard> {
        self.locks.keys().map(|what| catalog.shard(what.item().id())).collect()
    }

    /// The routes from the home of each pair that may change to the shard of its far side.
    pub fn routes(&self, catalog: &Catalog) -> BTreeSet<Route> {
        let routes = self.far_sides.iter().map(|side| Route::to_side(*side, catalog.sharding));
        routes.filter(|route| route.from != route.to).collect()
    }
}
