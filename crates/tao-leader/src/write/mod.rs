//! The write path: a [request](request) is checked, waits in the [queue](queue), and is committed
//! as part of a [group](group) on one of the [writer](writer)'s lanes, as the [planner](plan) decides. If an
//! inverse lives in another database, the [courier](courier) then takes it there.

mod commit;
mod courier;
mod group;
mod mend;
mod pairs;
mod plan;
mod queue;
mod repair;
mod request;
mod writer;

use std::collections::BTreeMap;
use std::iter;
use std::sync::Arc;

use futures_util::FutureExt;
use futures_util::future::BoxFuture;
use tao_link::Deadline;
use tao_model::{Id, Mark, Reason, Result, Token, Update};
use tao_node::unexpected;
use tao_proto::peer::{relay, reply};
use tao_proto::v1::outcome::Reply;
use tao_proto::{peer, routing, updates_within, v1};

pub use self::courier::{Parcel, receive};
pub use self::mend::mend;
use self::plan::Outcome;
pub use self::repair::{Outbox, repair};
pub use self::request::Intention;
use self::request::Write;
pub use self::writer::Lanes;
use crate::databases::{LeaderMirror, Placement};

/// The end of a write that reached the database, also a refused one.
pub struct Acknowledged {
    pub reply: Reply,
    /// For each of its shards: its changes, or else the position that it saw.
    pub updates: Vec<Update>,
}

impl From<Acknowledged> for reply::Kind {
    fn from(written: Acknowledged) -> Self {
        let outcome = Some(v1::Outcome { tag: 0, reply: Some(written.reply) });
        Self::Written(peer::Written {
            outcome,
            updates: written.updates.iter().map(Into::into).collect(),
        })
    }
}

/// Sends a write on its way at once, to the database or to the region that has its primary, and
/// returns the wait until all of it is durable.
pub fn start(
    mirror: &LeaderMirror,
    operation: v1::Operation,
    intention: Intention,
    deadline: Deadline,
) -> Result<BoxFuture<'static, Result<Acknowledged>>> {
    let placement = mirror.source().placement();
    if placement.databases.iter().all(|database| database.check_primary().is_ok()) {
        return Ok(start_here(mirror, operation, intention, deadline)?.boxed());
    }
    let write = parse(&placement, operation.clone(), intention)?;
    let Some(master) = mirror.source().writer(write.home)? else {
        return Ok(queue_here(mirror, write, deadline)?.boxed());
    };
    let shards = write.shards.iter().copied().chain(write.far_route().map(|route| route.to));
    let kind = if intention == Intention::Mend { relay::Kind::Mend } else { relay::Kind::Write };
    let sent =
        master.relay(kind(operation), shards.map(|shard| mirror.mark(shard)).collect(), deadline);
    let mirror = Arc::clone(mirror);
    let acknowledged = async move {
        let reply::Kind::Written(written) = sent.await? else { return unexpected() };
        let Some(reply) = written.outcome.and_then(|outcome| outcome.reply) else {
            return unexpected();
        };
        let updates = updates_within(written.updates, mirror.catalog().sharding)?;
        publish(&mirror, updates.clone());
        Ok(Acknowledged { reply, updates })
    };
    Ok(acknowledged.boxed())
}

/// As [`start`], but refuses a write whose primary is elsewhere.
pub fn start_here(
    mirror: &LeaderMirror,
    operation: v1::Operation,
    intention: Intention,
    deadline: Deadline,
) -> Result<impl Future<Output = Result<Acknowledged>> + use<>> {
    queue_here(mirror, parse(&mirror.source().placement(), operation, intention)?, deadline)
}

fn parse(placement: &Placement, operation: v1::Operation, intention: Intention) -> Result<Write> {
    // An object that may go anywhere goes where no other region is needed.
    let is_here = |id: &Id| placement.of(placement.catalog.shard(*id)).check_primary().is_ok();
    let anywhere =
        || iter::repeat_with(|| Id(rand::random())).take(32).find(is_here).unwrap_or(Id(0));
    Write::parse(operation, intention, &placement.catalog, anywhere, rand::random())
}

/// Shows what was committed, here or in another region, to this leader's followers and readers.
fn publish(mirror: &LeaderMirror, updates: Vec<Update>) {
    mirror.adopt(&mirror.source().feed.record_own(updates));
}

fn queue_here(
    mirror: &LeaderMirror,
    write: Write,
    deadline: Deadline,
) -> Result<impl Future<Output = Result<Acknowledged>> + use<>> {
    // Half a pair is better not begun while the other half is known to be impossible.
    if let Some(route) = write.far_route() {
        mirror.source().writer(route.to)?;
    }
    let (mirror, cluster) = (Arc::clone(mirror), mirror.catalog().cluster);
    let ticket = writer::submit(&mirror, write, deadline)?;
    Ok(async move {
        let committed = ticket.answer().await?;
        let (Outcome::Reply(mut reply), mut updates) = (committed.outcome, committed.updates)
        else {
            return Err(Reason::Unreachable.because("the write ended without a reply"));
        };
        let Some(dispatched) = committed.dispatched else {
            return Ok(Acknowledged { reply, updates });
        };
        let delivered = courier::settle(&mirror, dispatched).await.map_err(|error| {
            Reason::Unreachable.because(format!(
                "the inverse is not written yet, but will be; retry with the same request_id: {error}"
            ))
        })?;
        updates.extend(delivered.updates);
        if let Some(token) = routing::token_of(&mut reply) {
            *token = Token { cluster, marks: last_marks(&updates) }.encode();
        }
        Ok(Acknowledged { reply, updates })
    })
}

/// `updates` are in the order in which they were committed.
fn last_marks(updates: &[Update]) -> Vec<Mark> {
    let by_shard: BTreeMap<_, _> = updates.iter().map(|u| (u.shard, u.head_mark())).collect();
    by_shard.into_values().collect()
}
