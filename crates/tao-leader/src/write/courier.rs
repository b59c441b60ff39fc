//! Takes intents to their far shards.
//!
//! The far shard remembers the last intent that it applied from each route, which closes this race:
//!
//! 1. An add commits at home as intent 5, and its leader stalls.
//! 2. A delete of the same pair commits as intent 6, which names 5 as the one before it.
//! 3. The far shard lacks 5, so it turns 6 away. The courier reads both from home and brings them.
//! 4. The stalled 5 arrives, and does nothing. Applied now, it would leave one side for ever.

use std::sync::Arc;

use super::plan::Outcome;
use super::request::Write;
use super::writer::{self, Committed, Ticket};
use crate::databases::{LeaderMirror, Master};
use tao_link::Deadline;
use tao_model::{Intent, Reason, Result, Route, Sequence, Sharding, Step, Update};
use tao_node::unexpected;
use tao_proto::peer::{relay, reply};
use tao_proto::{peer, shard_within, updates_within};
use tao_store::INTENT_PAGE;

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

impl Parcel {
    fn to_wire(&self, term: u64) -> peer::Parcel {
        let intent =
            |it: &Intent| peer::Intent { sequence: it.sequence.0, steps: it.encode().into() };
        let (from, to) = (self.route.from.0.into(), self.route.to.0.into());
        peer::Parcel {
            from,
            to,
            term,
            after: self.after.0,
            intents: self.intents.iter().map(intent).collect(),
        }
    }

    /// Its sender sees to it that the job gets done.
    pub fn from_wire(wire: peer::Parcel, sharding: Sharding) -> Result<Self> {
        let (from, to) = (shard_within(wire.from, sharding)?, shard_within(wire.to, sharding)?);
        let intents =
            wire.intents.iter().map(|it| Intent::decode(Sequence(it.sequence), &it.steps));
        let intents: Vec<_> = intents.collect::<Result<_, _>>()?;
        let is_on_route = |step: &Step| {
            (sharding.shard(step.key.id2), sharding.shard(step.key.list.id1)) == (from, to)
        };
        if !intents.iter().flat_map(|intent| &intent.steps).all(is_on_route) {
            return Err(Reason::Malformed.because("an intent is not for the shard of its parcel"));
        }
        Ok(Self {
            route: Route { from, to },
            after: Sequence(wire.after),
            intents,
            until: Sequence(0),
        })
    }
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
    let ticket = mirror.source().writer(parcel.route.to).and_then(|master| match master {
        None => writer::submit(mirror, Write::delivery(Arc::clone(&parcel)), Deadline::NONE),
        Some(master) => Ok(send_abroad(mirror, &master, &parcel)),
    });
    Dispatched { parcel, ticket }
}

fn send_abroad(mirror: &LeaderMirror, master: &Master, parcel: &Parcel) -> Ticket {
    let term = mirror.source().of(parcel.route.from).knowledge.lock().standing.term.number;
    let known = vec![mirror.mark(parcel.route.to)];
    let sent = master.relay(relay::Kind::Parcel(parcel.to_wire(term)), known, Deadline::NONE);
    let (mirror, (reply_to, ticket)) =
        (Arc::clone(mirror), mirror.source().of(parcel.route.to).ticket(Deadline::NONE));
    let committed = async move {
        let reply::Kind::Delivered(done) = sent.await? else { return unexpected() };
        let updates = updates_within(done.updates, mirror.catalog().sharding)?;
        super::publish(&mirror, updates.clone());
        let (received, applied) = (Sequence(done.received), done.applied as usize);
        Ok(Committed {
            outcome: Outcome::Delivered { received, applied },
            updates,
            dispatched: None,
        })
    };
    tokio::spawn(async move { _ = reply_to.send(committed.await) });
    ticket
}

/// Queues another region's parcel at once. The wait ends with how far its route has come, once
/// whatever it causes in turn is done too.
pub fn receive(
    mirror: &LeaderMirror,
    parcel: Parcel,
) -> Result<impl Future<Output = Result<(Sequence, Delivered)>> + use<>> {
    let ticket = writer::submit(mirror, Write::delivery(Arc::new(parcel)), Deadline::NONE)?;
    let mirror = Arc::clone(mirror);
    Ok(async move {
        let Committed { outcome, mut updates, dispatched } = ticket.answer().await?;
        let Outcome::Delivered { received, applied } = outcome else { return unexpected() };
        if let Some(dispatched) = dispatched {
            updates.extend(settle(&mirror, dispatched).await?.updates);
        }
        Ok((received, Delivered { updates, applied }))
    })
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
    let intents = home.run(home.store.intents(route, after)).await?;
    let until = if intents.len() < INTENT_PAGE { Sequence(0) } else { until };
    Ok(Parcel { route, after: Sequence(0), intents, until })
}

/// Sees a parcel through, with whatever must go before it and whatever it causes in turn.
pub async fn settle(mirror: &LeaderMirror, first: Dispatched) -> Result<Delivered> {
    let (mut open, mut delivered) = (vec![first], Delivered::default());
    for _ in 0..MAX_DELIVERIES {
        let Some(Dispatched { parcel, ticket }) = open.pop() else { return Ok(delivered) };
        let committed = ticket?.answer().await?;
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
            tracing::debug!("a far shard lacks earlier intents");
            let rest =
                pending(mirror, parcel.route, last.unwrap_or(received), parcel.until).await?;
            open.push(dispatch(mirror, rest));
        }
    }
    Err(Reason::Unreachable.because("too many inverses are waiting before it"))
}
