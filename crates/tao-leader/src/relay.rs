//! Answers the leaders of other regions, for the databases whose primary is here.

use std::sync::Arc;

use futures_util::FutureExt;
use tao_cache::Now;
use tao_link::Deadline;
use tao_model::{Id, Mark, Result, Update, UpdateBody};
use tao_node::exchange::{self, Dispatch, Step};
use tao_proto::peer;
use tao_proto::peer::{call, relay, reply};

use crate::Leader;
use crate::database::no_primary;
use crate::databases::LeaderMirror;
use crate::write::{self, Intention, Parcel};

/// A caller that is further behind than this gets the changes by replication, or pulls them.
const MAX_BRIDGE: u64 = 32;

impl Leader {
    pub(crate) fn take_relayed(
        self: &Arc<Self>,
        relay: peer::Relay,
        deadline: Deadline,
        now: Now,
    ) -> Result<Step> {
        let (mirror, placement) = (Arc::clone(&self.mirror), self.mirror.source().placement());
        let sharding = placement.catalog.sharding;
        let known = relay.known.into_iter().map(|mark| mark.within(sharding));
        let known: Vec<_> = known.collect::<Result<_>>()?;
        let (operation, intention) = match relay.kind.ok_or_else(exchange::unknown_call)? {
            relay::Kind::Write(operation) => (operation, Intention::AsAsked),
            relay::Kind::Mend(operation) => (operation, Intention::Mend),
            relay::Kind::Fetch(fetch) => {
                placement.of(sharding.shard(Id(fetch.id))).check_primary()?;
                return self.dispatch(call::Kind::Fetch(fetch), deadline, now);
            }
            relay::Kind::Pull(pull) => {
                placement
                    .of(pull.after.unwrap_or_default().within(sharding)?.shard)
                    .check_primary()?;
                return self.dispatch(call::Kind::Pull(pull), deadline, now);
            }
            relay::Kind::Scan(scan) => {
                placement.of(scan.within(sharding)?.shard).check_primary()?;
                return self.dispatch(call::Kind::Scan(scan), deadline, now);
            }
            relay::Kind::ApplySchema(request) => {
                placement.home().check_primary()?;
                return self.dispatch(call::Kind::ApplySchema(request), deadline, now);
            }
            relay::Kind::HeadsOf(name) => {
                let database = placement.named(&name).ok_or_else(no_primary)?;
                database.check_primary()?;
                let (heads, until) = mirror.source().feed.survey(&placement.shards_of(database));
                let age_ms =
                    until.and_then(|until| (until.elapsed().as_millis() + 1).try_into().ok());
                let marks = heads.into_iter().map(Into::into).collect();
                return Ok(Step::Now(reply::Kind::Heads(peer::Heads { marks, age_ms })));
            }
            relay::Kind::Parcel(parcel) => {
                let (term, parcel) = (parcel.term, Parcel::from_wire(parcel, sharding)?);
                if term < placement.of(parcel.route.from).knowledge.lock().newest_term().number {
                    return Err(no_primary());
                }
                let delivery = write::receive(&mirror, parcel)?;
                let answer = async move {
                    let (received, mut delivered) = delivery.await?;
                    bridge(&mirror, &known, &mut delivered.updates).await;
                    let updates = delivered.updates.iter().map(Into::into).collect();
                    let applied = delivered.applied as u64;
                    Ok(reply::Kind::Delivered(peer::Delivered {
                        received: received.0,
                        applied,
                        updates,
                    }))
                };
                return Ok(Step::Write(answer.boxed()));
            }
        };
        let written = write::start_here(&mirror, operation, intention, deadline)?;
        let answer = async move {
            let mut written = written.await?;
            bridge(&mirror, &known, &mut written.updates).await;
            Ok(written.into())
        };
        Ok(Step::Write(answer.boxed()))
    }
}

/// Puts in front of a write's updates the changes that the caller lacks before them. Without those,
/// its next read of the shard would have to come back for them.
async fn bridge(mirror: &LeaderMirror, known: &[Mark], updates: &mut Vec<Update>) {
    for &mark in known {
        let first = updates.iter().find(|update| update.shard == mark.shard);
        let Some(&UpdateBody::Changes { after, .. }) = first.map(|update| &update.body) else {
            continue;
        };
        let is_worth_it = (1..=MAX_BRIDGE).contains(&after.0.saturating_sub(mark.position.0));
        if is_worth_it && mirror.require(Mark { position: after, ..mark }).await.is_ok() {
            let recent = mirror.source().feed.after(mark);
            let lacking =
                recent.iter().flat_map(Update::changes).take((after.0 - mark.position.0) as usize);
            updates.insert(0, Update::complete(mark, lacking.cloned().collect()));
        }
    }
}
