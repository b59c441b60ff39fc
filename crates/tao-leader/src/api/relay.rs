//! Accepts the calls that leaders of other regions relay here, for databases whose primary is here.
//!
//! If the primary is no longer here, the call is refused. It is never passed on as a whole.

use std::sync::Arc;

use futures_util::FutureExt;
use tao_model::{Id, Mark, Result, Update, UpdateBody, decode, encode};
use tao_proto::peer::{call, relay, reply};
use tao_proto::{marks_within, peer, write};
use tao_rpc::{Deadline, Handling, unknown_call};

use crate::changelog::Changelog;
use crate::jobs::listing;
use crate::topology::database::no_primary;
use crate::topology::databases::Databases;
use crate::topology::schema_change::barriers;
use crate::write::commit::phase::Phase;
use crate::write::intent_batch;
use crate::write::router::Router;

/// A caller that lacks more changes than this gets them by replication, or pulls them.
const MAX_MISSED_CHANGES: u64 = 32;

pub enum Relayed {
    Handled(Handling),
    /// The primary is here, so the call is answered like the same call from a follower.
    AsIfLocal(call::Kind),
}

pub fn accept(
    databases: &Databases,
    changelog: &Arc<Changelog>,
    router: &Router,
    relay: peer::Relay,
    deadline: Deadline,
) -> Result<Relayed> {
    let (placement, changelog) = (databases.placement(), Arc::clone(changelog));
    let sharding = placement.catalog.sharding;
    let known = marks_within(relay.known, sharding)?;
    let if_primary =
        |shard, call| placement.of(shard).check_primary().map(|()| Relayed::AsIfLocal(call));
    let written = match relay.kind.ok_or_else(unknown_call)? {
        relay::Kind::Write(operation) => router.write_here(operation, deadline)?,
        relay::Kind::Mend(pair) => {
            router.reconcile_here(write::parse_pair(&placement.catalog.schema, pair)?, deadline)?
        }
        relay::Kind::Fetch(fetch) => {
            return if_primary(sharding.shard(Id(fetch.id)), call::Kind::Fetch(fetch));
        }
        relay::Kind::Pull(pull) => {
            let shard = pull.after.unwrap_or_default().within(sharding)?.shard;
            return if_primary(shard, call::Kind::Pull(pull));
        }
        relay::Kind::Scan(scan) => {
            return if_primary(scan.within(sharding)?.shard, call::Kind::Scan(scan));
        }
        relay::Kind::ApplySchema(request) => {
            placement.catalog_database().check_primary()?;
            return Ok(Relayed::AsIfLocal(call::Kind::ApplySchema(request)));
        }
        relay::Kind::ListJobs(request) => {
            placement.catalog_database().check_primary()?;
            return Ok(Relayed::AsIfLocal(call::Kind::ListJobs(request)));
        }
        relay::Kind::SchemaBarrier(barrier) => {
            let executor = Arc::clone(&router.executor);
            let answer = async move {
                barriers::raise(&executor, barrier)
                    .await
                    .map(|()| reply::Kind::Pong(Default::default()))
            };
            return Ok(Relayed::Handled(Handling::Write(answer.boxed())));
        }
        relay::Kind::JobsOf(call) => {
            let databases = Arc::clone(&router.executor.databases);
            let answer =
                async move { listing::of_shards(&databases, call).await.map(reply::Kind::Jobs) };
            return Ok(Relayed::Handled(Handling::Read(answer.boxed())));
        }
        relay::Kind::HeadsOf(name) => {
            let database = placement.named(&name).ok_or_else(no_primary)?;
            database.check_primary()?;
            let (heads, until) = changelog.feed.survey(&placement.shards_of(database));
            let age_ms = until.and_then(|until| (until.elapsed().as_millis() + 1).try_into().ok());
            let heads = peer::Heads { marks: heads.into_iter().map(Into::into).collect(), age_ms };
            return Ok(Relayed::Handled(Handling::Answered(reply::Kind::Heads(heads))));
        }
        relay::Kind::Phase(encoded) => {
            let phase: Phase = decode(&encoded).map_err(|_| unknown_call())?;
            phase.check_shards(&placement.catalog)?;
            let executing = router.executor.run_here(phase, deadline)?;
            let answer = async move {
                let mut executed = executing.await?;
                add_missed_changes(&changelog, &known, &mut executed.updates).await;
                let updates = executed.updates.iter().map(Into::into).collect();
                Ok(reply::Kind::PhaseDone(peer::PhaseDone {
                    result: encode(&executed.outcome).into(),
                    updates,
                }))
            };
            return Ok(Relayed::Handled(Handling::Write(answer.boxed())));
        }
        relay::Kind::Parcel(wire) => {
            let (term, batch) = (wire.term, intent_batch::from_wire(wire, sharding)?);
            // A replaced primary's intents may come from writes that were lost, so refuse them.
            if term < placement.of(batch.route.from).status.lock().newest_term().number {
                return Err(no_primary());
            }
            let delivery = router.executor.dispatcher.receive(batch)?;
            let answer = async move {
                let (received, mut delivered) = delivery.await?;
                add_missed_changes(&changelog, &known, &mut delivered.updates).await;
                Ok(reply::Kind::Delivered(peer::Delivered {
                    received: received.0,
                    applied: delivered.applied as u64,
                    updates: delivered.updates.iter().map(Into::into).collect(),
                }))
            };
            return Ok(Relayed::Handled(Handling::Write(answer.boxed())));
        }
    };
    let answer = async move {
        let mut written = written.await?;
        add_missed_changes(&changelog, &known, &mut written.updates).await;
        Ok(written.into())
    };
    Ok(Relayed::Handled(Handling::Write(answer.boxed())))
}

/// Prepends the changes that the caller lacks to a write's own changes. Otherwise the caller's next
/// read of the shard would have to pull them from another region.
async fn add_missed_changes(changelog: &Changelog, known: &[Mark], updates: &mut Vec<Update>) {
    for &mark in known {
        let first = updates.iter().find(|update| update.shard == mark.shard);
        let Some(&UpdateBody::Changes { after, .. }) = first.map(|update| &update.body) else {
            continue;
        };
        let missed = after.0.saturating_sub(mark.position.0);
        if (1..=MAX_MISSED_CHANGES).contains(&missed)
            && changelog.cache.require(Mark { position: after, ..mark }).await.is_ok()
        {
            let recent = changelog.feed.after(mark);
            let changes = recent.iter().flat_map(Update::changes).take(missed as usize);
            updates.insert(0, Update::complete(mark, changes.cloned().collect()));
        }
    }
}
