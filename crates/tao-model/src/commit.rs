//! What a commit over several databases stores between its phases: locks and a decision.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};
use uuid::Uuid;

use crate::{
    CommitId, Id, IntentBatch, LockMode, Lockable, Object, ReceiptKey, Route, Shard, Sharding,
    SideWrite, Target,
};

/// One try at a write. A write that is aborted tries again under a new attempt.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct Attempt {
    /// The shard whose database decides.
    pub home: Shard,
    pub id: Uuid,
}

/// The attempt that holds or wants locks.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Owner {
    pub attempt: Attempt,
    /// When the write's first attempt began. The older of two writes gets its way.
    pub since_us: u64,
    pub request_id: Option<Uuid>,
}

/// The locks of one attempt on one shard.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Locks {
    pub owner: Owner,
    pub held: BTreeMap<Lockable, LockMode>,
}

/// A row's new state. It has no count or position, since those may change until it is applied.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub enum RowWrite {
    Object(Id, Option<Object>),
    Side(SideWrite),
}

/// What a committed attempt still has to do outside the database that decided it.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Decision {
    pub commit: Option<CommitId>,
    /// The shards on which the attempt holds locks.
    pub shards: Vec<Shard>,
    /// In order, each with the shard that applies it. A pair's home applies both of its sides.
    pub writes: Vec<(Shard, RowWrite)>,
    /// The routes on which `writes` may send far sides.
    pub routes: Vec<Route>,
    /// The far sides of the pairs whose home is in the deciding database.
    pub intents: Vec<IntentBatch>,
}

impl Attempt {
    /// The receipt in which a shard records what became of this attempt there.
    pub fn receipt_key(self, shard: Shard, sharding: Sharding) -> ReceiptKey {
        ReceiptKey { anchor: sharding.allocate(shard, 0), request_id: self.id }
    }
}

impl Owner {
    /// Whether this write may abort `other` to get a lock. It may if it is older, or if it is a
    /// retry of the same request, whose caller has given the earlier attempt up.
    pub fn outranks(&self, other: &Self) -> bool {
        let is_older = (self.since_us, self.attempt) < (other.since_us, other.attempt);
        is_older != self.is_same_request(other)
    }

    pub fn is_same_request(&self, other: &Self) -> bool {
        self.request_id.is_some() && self.request_id == other.request_id
    }
}

impl RowWrite {
    pub fn target(&self) -> Target {
        match self {
            Self::Object(id, _) => Target::Object(*id),
            Self::Side(side) => Target::Assoc(side.key),
        }
    }

    pub fn field_bytes(&self) -> usize {
        match self {
            Self::Object(_, object) => object.as_ref().map_or(0, |it| it.fields.len()),
            Self::Side(side) => side.state.as_ref().map_or(0, |(_, fields)| fields.len()),
        }
    }
}

impl Decision {
    /// Whether the other databases have nothing to do but release locks.
    pub fn is_empty(&self) -> bool {
        self.writes.is_empty() && self.routes.is_empty() && self.intents.is_empty()
    }

    /// The share of the work that falls on some of the shards.
    #[must_use]
    pub fn part(&self, shards: &[Shard]) -> Self {
        let has = |shard| shards.contains(shard);
        Self {
            commit: self.commit,
            shards: shards.into(),
            writes: self.writes.iter().filter(|(shard, _)| has(shard)).cloned().collect(),
            routes: self.routes.iter().filter(|it| has(&it.from) || has(&it.to)).copied().collect(),
            intents: self.intents.iter().filter(|it| has(&it.route.to)).cloned().collect(),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::{AssocKey, Atype, Fields, Intent, Otype, Sequence, Version, decode, encode};

    #[test]
    fn the_stored_forms_of_locks_and_decisions_are_frozen() {
        let (key, id) = (AssocKey::new(Id(7), Atype(2), Id(9)), Uuid::from_bytes([b'u'; 16]));
        let attempt = Attempt { home: Shard(3), id };
        let held = [
            (Lockable::Object(Id(7)), LockMode::Shared),
            (Lockable::Assoc(key), LockMode::Exclusive),
            (Lockable::Count(key.list), LockMode::Increment),
            (Lockable::FarSide(key), LockMode::Shared),
        ];
        let locks =
            Locks { owner: Owner { attempt, since_us: 5, request_id: None }, held: held.into() };
        let stored = b"\x01\x03\x10uuuuuuuuuuuuuuuu\x05\x00\x04\x00\x07\x00\x01\x07\x02\x09\x02\x02\x07\x02\x01\
            \x03\x07\x02\x09\x00";
        assert_eq!((encode(&locks), decode(stored)), (stored.into(), Ok(locks)));

        let fields = Fields::from_encoded(&b"f"[..]);
        let side = SideWrite { key, state: Some((-1, fields.clone())) };
        let object =
            Object { id: Id(7), otype: Otype(1), version: Version(4), created_ms: 3, fields };
        let route = Route { from: Shard(9), to: Shard(7) };
        let intent = Intent { sequence: Sequence(6), sides: vec![side.clone()], commit: None };
        let decision = Decision {
            commit: Some(CommitId(id)),
            shards: vec![Shard(7)],
            writes: vec![
                (Shard(7), RowWrite::Object(Id(7), Some(object))),
                (Shard(7), RowWrite::Side(side)),
            ],
            routes: vec![route],
            intents: vec![IntentBatch {
                route,
                after: Sequence(5),
                intents: vec![intent],
                until: Sequence(6),
            }],
        };
        let stored = b"\x01\x01\x10uuuuuuuuuuuuuuuu\x01\x07\x02\x07\x00\x07\x01\x07\x01\x04\x06\x01f\
            \x07\x01\x07\x02\x09\x01\x01\x01f\x01\x09\x07\x01\x09\x07\x05\x01\x06\x01\x07\x02\x09\x01\x01\x01f\x00\x06";
        assert_eq!((encode(&decision), decode(stored)), (stored.into(), Ok(decision)));
    }
}
