//! The form in which consecutive intents of one route travel to another region.

use tao_model::{Intent, IntentBatch, Reason, Result, Route, Sequence, Sharding, SideWrite};
use tao_proto::{peer, shard_within};

/// `term` is the term of the primary that stores the intents.
pub fn to_wire(batch: &IntentBatch, term: u64) -> peer::Parcel {
    let intent = |it: &Intent| peer::Intent { sequence: it.sequence.0, steps: it.encode().into() };
    let (from, to) = (batch.route.from.0.into(), batch.route.to.0.into());
    let intents = batch.intents.iter().map(intent).collect();
    peer::Parcel { from, to, term, after: batch.after.0, intents }
}

/// `until` is left at zero, because the sending leader completes the delivery.
pub fn from_wire(wire: peer::Parcel, sharding: Sharding) -> Result<IntentBatch> {
    let route =
        Route { from: shard_within(wire.from, sharding)?, to: shard_within(wire.to, sharding)? };
    let intents = wire.intents.iter().map(|it| Intent::decode(Sequence(it.sequence), &it.steps));
    let intents = intents.collect::<Result<_, _>>()?;
    let batch = IntentBatch { route, after: Sequence(wire.after), intents, until: Sequence(0) };
    if !batch.sides().all(|side: &SideWrite| Route::to_side(side.key, sharding) == route) {
        return Err(Reason::Malformed.because("an intent is not for the shard of its batch"));
    }
    Ok(batch)
}
