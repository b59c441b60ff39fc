//! Intents: outbox records for inverses that belong in another database than their association.

use bytes::Bytes;
use prost::Message;

use serde::{Deserialize, Serialize};

use crate::{AssocKey, Atype, CommitId, Corrupt, Fields, Id, Shard, Sharding, seal, unseal};

/// A source shard and a target shard. A route's intents take effect in order, and once each.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct Route {
    pub from: Shard,
    pub to: Shard,
}

/// Numbers a route's intents, from above zero. It grows even across an epoch, and may skip values.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct Sequence(pub u64);

/// The inverses that one write must still apply on another shard.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Intent {
    pub sequence: Sequence,
    pub sides: Vec<SideWrite>,
    pub commit: Option<CommitId>,
}

/// Consecutive intents of one route. An empty batch only asks which intent the far shard applied
/// last on the route.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct IntentBatch {
    pub route: Route,
    /// The far shard takes the batch only if it has applied this intent.
    pub after: Sequence,
    pub intents: Vec<Intent>,
    /// The delivery is complete when the far shard has applied this intent.
    pub until: Sequence,
}

impl IntentBatch {
    pub fn sides(&self) -> impl Iterator<Item = &SideWrite> {
        self.intents.iter().flat_map(|intent| &intent.sides)
    }
}

/// Sets one side of a pair to a time and fields, or deletes it.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct SideWrite {
    pub key: AssocKey,
    pub state: Option<(i64, Fields)>,
}

#[derive(Message)]
struct Record {
    #[prost(message, repeated, tag = "1")]
    sides: Vec<SideRecord>,
    #[prost(bytes = "vec", tag = "2")]
    commit: Vec<u8>,
}

#[derive(Message)]
struct SideRecord {
    #[prost(uint64, tag = "1")]
    id1: u64,
    #[prost(uint32, tag = "2")]
    atype: u32,
    #[prost(uint64, tag = "3")]
    id2: u64,
    #[prost(sint64, optional, tag = "4")]
    time: Option<i64>,
    #[prost(bytes = "bytes", tag = "5")]
    fields: Bytes,
}

impl Route {
    /// The route from the shard of a side's inverse to the shard of the side.
    pub fn to_side(side: AssocKey, sharding: Sharding) -> Self {
        Self { from: sharding.shard(side.id2), to: sharding.shard(side.list.id1) }
    }

    #[must_use]
    pub fn reversed(self) -> Self {
        Self { from: self.to, to: self.from }
    }
}

impl Intent {
    /// The stored form of the sides.
    pub fn encode(&self) -> Vec<u8> {
        let record = |SideWrite { key, state }: &SideWrite| SideRecord {
            id1: key.list.id1.0,
            atype: key.list.atype.0.into(),
            id2: key.id2.0,
            time: state.as_ref().map(|(time, _)| *time),
            fields: state.clone().map(|(_, fields)| fields.into_bytes()).unwrap_or_default(),
        };
        let (sides, commit) =
            (self.sides.iter().map(record).collect(), CommitId::to_bytes(self.commit));
        seal(&Record { sides, commit }.encode_to_vec())
    }

    pub fn decode(sequence: Sequence, stored: &[u8]) -> Result<Self, Corrupt> {
        let side = |record: SideRecord| {
            let atype = record.atype.try_into().map_err(|_| Corrupt("a type number".into()))?;
            Ok(SideWrite {
                key: AssocKey::new(Id(record.id1), Atype(atype), Id(record.id2)),
                state: record.time.map(|time| (time, Fields::from_encoded(record.fields))),
            })
        };
        let Record { sides, commit } = Record::decode(unseal(stored)?)?;
        let sides = sides.into_iter().map(side).collect::<Result<_, Corrupt>>()?;
        Ok(Self { sequence, sides, commit: CommitId::from_bytes(&commit) })
    }

    pub fn weight_bytes(&self) -> usize {
        let fields = |side: &SideWrite| side.state.as_ref().map_or(0, |(_, fields)| fields.len());
        self.sides.iter().map(|side| size_of::<SideWrite>() + fields(side)).sum()
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::Value;

    #[test]
    fn the_stored_form_of_an_intent_is_frozen() {
        let key = AssocKey::new(Id(7), Atype(2), Id(9));
        let state = Some((0, Fields::encode([("a".to_owned(), Value::Int(-1))].into())));
        let sides = vec![SideWrite { key, state: None }, SideWrite { key, state }];
        let intent = Intent { sequence: Sequence(3), sides, commit: None };
        let stored = b"\x01\x0a\x06\x08\x07\x10\x02\x18\x09\
                       \x0a\x13\x08\x07\x10\x02\x18\x09\x20\x00\x2a\x09\x1a\x07\x0a\x01a\x12\x02\x10\x01";
        assert_eq!(intent.encode(), stored);
        assert_eq!(Intent::decode(Sequence(3), stored).unwrap(), intent);
    }
}
