//! Takes intents to their far shards.
//!
//! The far shard remembers the last intent that it applied from each route, which closes this race:
//!
//! 1. An add commits at home as intent 5, and its leader stalls.
//! 2. A delete of the same pair commits as intent 6, which names 5 as the one before it.
//! 3. The far shard lacks 5, so it turns 6 away. The courier reads both from home and brings them.
//! 4. The stalled 5 arrives, and does nothing. Applied now, it would leave one side for ever.

use std::sync::Arc;

use tao_link::Deadline;
use tao_model::{Error, Intent, Reason, Result, Route, Sequence, Update};
use tao_store::INTENT_PAGE;

use super::plan::Outcome;
use super::request::Write;
use super::writer::{self, Ticket};
use crate::database::answer_in_time;
use crate::databases::LeaderMirror;

/// Enough for every intent that can be pending on one shard.
const MAX_DELIVERIES: usize = 256;

/// Consecutive intents of one route. Without any, it only finds out how far the route has come.
pub struct Parcel {
    pub route: Route,
    /// The far shard takes them only if it has applied this one.
    pub after: Sequence,
    pub intents: Vec<Intent>,
    /// The job is done when the far shard has applied this one.
    pub until: Sequence,
}

/// A parcel that is in its far database's queue, unless that refused it.
pub struct Dispatched {
    parcel: Arc<Parcel>,
    ticket: Result<Ticket>,
}

#[derive(Default)]
pub struct Delivered {
    pub updates: Vec<Update>,
    /// How many intents took effect.
    pub applied: usize,
}

pub fn dispatch(mirror: &LeaderMirror, parcel: Parcel) -> Dispatched {
    let parcel = Arc::new(parcel);
    let ticket = writer::submit(mirror, Write::delivery(Arc::clone(&parcel)), Deadline::NONE);
    Dispatched { parcel, ticket }
}

/// The first intents that home still has after `after`. Any before them have been applied, since
/// only then are they deleted.
pub async fn pending(
    mirror: &LeaderMirror,
    route: Route,
    after: Sequence,
    until: Sequence,
) -> Result<Parcel> {
    let home = mirror.source().of(route.from);
    let intents = home.gate.run(home.store.intents(route, after)).await;
    let intents = intents.map_err(|error| Error::from(&error))?;
    let until = if intents.len() < INTENT_PAGE { Sequence(0) } else { until };
    Ok(Parcel { route, after: Sequence(0), intents, until })
}

/// Sees a parcel through, with whatever must go before it and whatever it causes in turn.
pub async fn settle(mirror: &LeaderMirror, first: Dispatched) -> Result<Delivered> {
    let (mut open, mut delivered) = (vec![first], Delivered::default());
    for _ in 0..MAX_DELIVERIES {
        let Some(Dispatched { parcel, ticket }) = open.pop() else { return Ok(delivered) };
        let committed = answer_in_time(ticket?).await?;
        let Outcome::Delivered { received, applied } = committed.outcome else { break };
        let last = parcel.intents.last().map(|intent| intent.sequence).filter(|at| *at <= received);
        if last.is_some() {
            mirror.source().of(parcel.route.from).outbox.discard(&parcel);
        }
        // The changes of other writes could be many, and a position does as well.
        let brief = |update: Update| match parcel.intents.len() {
            0 | 1 => update,
            _ => Update::complete(update.head_mark(), Vec::new()),
        };
        delivered.updates.extend(committed.updates.into_iter().map(brief));
        delivered.applied += applied;
        open.extend(committed.dispatched);
        if received < parcel.until {
            let rest =
                pending(mirror, parcel.route, last.unwrap_or(received), parcel.until).await?;
            open.push(dispatch(mirror, rest));
        }
    }
    Err(Reason::Unreachable.because("too many inverses are waiting before it"))
}
