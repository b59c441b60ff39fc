//! Consecutive intents of one route, on their way to the far shard.

use tao_model::{Intent, Reason, Result, Route, Sequence, Sharding, SideWrite};
use tao_proto::{peer, shard_within};

/// An empty batch only asks which intent the far shard applied last on this route.
#[derive(Debug, PartialEq)]
pub struct IntentBatch {
    pub route: Route,
    /// The far shard takes the batch only if it has applied this intent.
    pub after: Sequence,
    pub intents: Vec<Intent>,
    /// The delivery is complete when the far shard has applied this intent.
    pub until: Sequence,
}

impl IntentBatch {
    /// `term` is the term of the primary that stores the intents.
    pub fn to_wire(&self, term: u64) -> peer::Parcel {
        let intent =
            |it: &Intent| peer::Intent { sequence: it.sequence.0, steps: it.encode().into() };
        let (from, to) = (self.route.from.0.into(), self.route.to.0.into());
        let intents = self.intents.iter().map(intent).collect();
        peer::Parcel { from, to, term, after: self.after.0, intents }
    }

    /// `until` is left at zero, because the sending leader completes the delivery.
    pub fn from_wire(wire: peer::Parcel, sharding: Sharding) -> Result<Self> {
        let (from, to) = (shard_within(wire.from, sharding)?, shard_within(wire.to, sharding)?);
        let intents =
            wire.intents.iter().map(|it| Intent::decode(Sequence(it.sequence), &it.steps));
        let batch = Self {
            route: Route { from, to },
            after: Sequence(wire.after),
            intents: intents.collect::<Result<_, _>>()?,
            until: Sequence(0),
        };
        let is_on_route = |side: &SideWrite| {
            (sharding.shard(side.key.id2), sharding.shard(side.key.list.id1)) == (from, to)
        };
        if !batch.sides().all(is_on_route) {
            return Err(Reason::Malformed.because("an intent is not for the shard of its batch"));
        }
        Ok(batch)
    }

    pub fn sides(&self) -> impl Iterator<Item = &SideWrite> {
        self.intents.iter().flat_map(|intent| &intent.sides)
    }
}
