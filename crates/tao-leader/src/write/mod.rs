//! The write path: a [request](request) is checked, waits in the [queue](queue), and is committed
//! with others in one transaction by the [writer](writer), as the [planner](plan) decides. If an
//! inverse lives in another database, the [courier](courier) then takes it there.

mod commit;
mod courier;
mod pairs;
mod plan;
mod queue;
mod repair;
mod request;
mod writer;

use std::collections::BTreeMap;
use std::sync::Arc;

use tao_link::Deadline;
use tao_model::{Mark, Reason, Result, Token, Update};
use tao_proto::v1::outcome::Reply;
use tao_proto::{routing, v1};

use self::plan::Outcome;
pub use self::repair::{Outbox, repair};
use self::request::Write;
pub use self::writer::Lanes;
use crate::database::answer_in_time;
use crate::databases::LeaderMirror;

/// The end of a write that reached the database, also a refused one.
pub struct Acknowledged {
    pub reply: Reply,
    /// For each of its shards: its changes, or else the position that it saw.
    pub updates: Vec<Update>,
}

/// Queues a write at once, and returns the wait until all of it is durable.
pub fn start(
    mirror: &LeaderMirror,
    operation: v1::Operation,
    deadline: Deadline,
) -> Result<impl Future<Output = Result<Acknowledged>> + use<>> {
    let placement = mirror.source().placement();
    let write = Write::parse(operation, &placement.catalog, rand::random())?;
    // Half a pair is better not begun while the other half is known to be impossible.
    if let Some(route) = write.route {
        placement.of(route.to).gate.check().map_err(|error| tao_model::Error::from(&error))?;
    }
    let (mirror, cluster) = (Arc::clone(mirror), placement.catalog.cluster);
    let ticket = writer::submit(&mirror, write, deadline)?;
    Ok(async move {
        let committed = answer_in_time(ticket).await?;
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
