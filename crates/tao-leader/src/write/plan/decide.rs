//! Plans a commit in its deciding database, from that database's rows and the prepared rows of the
//! others. Every refusal comes from here, after the request's receipt has been looked for.

use std::collections::{BTreeMap, BTreeSet};

use tao_model::{Cause, Decision, Mark, Route, RowWrite, Shard, Target, Token, limits};
use tao_proto::routing;

use super::stage::Stage;
use super::workspace::Workspace;
use super::{locks, mutations, participant, receipts};
use crate::write::commit::phase::{Proposal, oversized};
use crate::write::outcome::{Halt, Obstacle, Outcome, Versions};

/// The record of an abort is trimmed like any receipt, which takes far longer than this. So a
/// coordinator that wakes after its abort is forgotten cannot commit without its locks.
const MAX_AGE_MS: u64 = 60_000;

/// `shards` are those of the proposal's shards that are in this database.
pub fn decide(workspace: &mut Workspace<'_>, shards: &[Shard], proposal: &Proposal) -> Outcome {
    let outcome = run(workspace, shards, proposal).unwrap_or_else(Outcome::from);
    if !matches!(outcome, Outcome::Blocked(_)) {
        locks::release(workspace, proposal.owner.attempt, shards, |_| false);
    }
    outcome
}

fn run(
    workspace: &mut Workspace<'_>,
    shards: &[Shard],
    proposal: &Proposal,
) -> Result<Outcome, Halt> {
    let (catalog, attempt) = (workspace.catalog, proposal.owner.attempt);
    if proposal.has_locks() && receipts::is_aborted(workspace, attempt) {
        return Err(Obstacle::Aborted.into());
    }
    let (request_id, routes) =
        (proposal.request_id(catalog.sharding), proposal.footprint.routes(catalog));
    match receipts::replay(workspace, request_id)? {
        Some((reply, Some((first, shards)))) => return Ok(Outcome::Replayed(reply, first, shards)),
        Some((reply, None)) => {
            // The first attempt may have been a plain write, whose intent is still on its way.
            for route in outgoing(&routes, shards) {
                workspace.wait_for_intents(route);
            }
            return Ok(Outcome::Reply(reply));
        }
        None => {}
    }
    let others = Vec::from_iter(
        proposal.footprint.shards(catalog).into_iter().filter(|it| !shards.contains(it)),
    );
    admit(workspace, shards, &others, proposal)?;
    check_routes(workspace, shards, proposal, &routes)?;

    let mut stage = Stage::new(workspace, shards, Some(proposal));
    let staged = mutations::stage(&mut stage, &proposal.write, proposal.schema_version);
    let writes = stage.writes;
    // A write that changes nothing may still reveal an earlier write to one of its pairs. So its
    // reply waits for that write's intent, like the reply to a plain write.
    let changes_nothing =
        staged.as_ref().map_or_else(|it| matches!(it, Halt::Refused(_)), |_| writes.is_empty());
    for route in outgoing(&routes, shards).filter(|_| changes_nothing) {
        let received = proposal.prepared.received.get(&route).copied().unwrap_or_default();
        if workspace.route(route).sent > received {
            workspace.wait_for_intents(route);
        }
    }
    let mut reply = staged?;
    if writes.iter().map(RowWrite::field_bytes).sum::<usize>() > limits::COMMIT_BYTES {
        return Err(oversized().into());
    }
    let mut decision =
        Decision { commit: proposal.write.commit, shards: others, ..Decision::default() };
    distribute(workspace, shards, writes, &mut decision).fill_in(&mut reply);
    if let Some(token) = routing::token_of(&mut reply) {
        let prepared =
            proposal.prepared.positions.iter().filter(|(shard, _)| !shards.contains(shard));
        let mut marks = workspace.marks(shards);
        marks.extend(prepared.map(|(&shard, &position)| Mark { shard, position }));
        *token = Token { cluster: catalog.cluster, marks }.encode();
    }
    let parts = (!decision.is_empty()).then(|| (attempt, decision.shards.clone()));
    if let Some(id) = request_id {
        receipts::record_reply(workspace, id, &reply, parts);
    }
    if decision.is_empty() {
        return Ok(Outcome::Reply(reply));
    }
    workspace.rows.decisions.insert(attempt, decision.clone());
    workspace.effects.decisions.insert(attempt, decision.clone());
    Ok(Outcome::Decided(reply, decision))
}

/// The routes that lead from the shards to other databases.
fn outgoing(routes: &BTreeSet<Route>, shards: &[Shard]) -> impl Iterator<Item = Route> {
    routes.iter().copied().filter(|it| shards.contains(&it.from) && !shards.contains(&it.to))
}

/// Checks that the attempt is recent, has its locks, and can be planned here.
fn admit(
    workspace: &Workspace<'_>,
    shards: &[Shard],
    others: &[Shard],
    proposal: &Proposal,
) -> Result<(), Halt> {
    let Proposal { owner, footprint, prepared, .. } = proposal;
    let age_ms = workspace.effects.now_ms.abs_diff((owner.since_us / 1000).cast_signed());
    if proposal.has_locks() && age_ms > MAX_AGE_MS {
        let message =
            "the commit took over a minute, or two leaders' clocks differ by that much; retry";
        return Err(Cause::Timeout.because(message).into());
    }
    if workspace.catalog.schema_version() < proposal.schema_version {
        return Err(Obstacle::Outdated.into());
    }
    if !others.iter().all(|shard| prepared.positions.contains_key(shard)) {
        return Err(Obstacle::Unprepared.into());
    }
    // Where the attempt has been granted its locks, any conflicting attempt is only waiting.
    let is_granted = |shard: &Shard| {
        prepared.positions.contains_key(shard)
            && workspace.rows.locks.contains_key(&(*shard, owner.attempt.id))
    };
    let unlocked = Vec::from_iter(shards.iter().copied().filter(|shard| !is_granted(shard)));
    let blockers = locks::blockers(workspace, &unlocked, &footprint.locks, Some(owner));
    if !blockers.is_empty() {
        return Err(Obstacle::Locked(blockers).into());
    }
    // The limit is the same in one database as in several, so that a rebalance breaks nothing.
    let mut bytes = prepared.bytes.clone();
    bytes.extend(participant::field_bytes(workspace, shards, &footprint.locks));
    if prepared.is_oversized() || bytes.values().sum::<usize>() > limits::COMMIT_BYTES {
        return Err(oversized().into());
    }
    Ok(())
}

/// A far side in this database is written directly, which is safe only after every intent that its
/// pair's home has sent. Otherwise:
///
/// 1. An add commits at the pair's home, and its intent stalls.
/// 2. A commit deletes both sides.
/// 3. The intent arrives, and leaves a one-sided pair for ever.
fn check_routes(
    workspace: &Workspace<'_>,
    shards: &[Shard],
    proposal: &Proposal,
    routes: &BTreeSet<Route>,
) -> Result<(), Obstacle> {
    let mut unsettled = Vec::new();
    for &route in routes.iter().filter(|route| shards.contains(&route.to)) {
        if !shards.contains(&route.from) {
            let sent = proposal.prepared.sent.get(&route).copied().unwrap_or_default();
            unsettled
                .extend(Some(route).filter(|_| sent > workspace.route(route.reversed()).received));
        } else if workspace.has_intents_under_way(route) {
            unsettled.extend([route, route.reversed()]);
        }
    }
    if unsettled.is_empty() { Ok(()) } else { Err(Obstacle::IntentsUnderWay(unsettled)) }
}

/// Writes the rows of this database, and adds the others to the decision. A far side in another
/// database must follow the pair's other writes, so it goes through its pair's home.
fn distribute(
    workspace: &mut Workspace<'_>,
    shards: &[Shard],
    writes: Vec<RowWrite>,
    decision: &mut Decision,
) -> Versions {
    let (catalog, mut versions) = (workspace.catalog, Versions::default());
    let mut far_sides = BTreeMap::<_, Vec<_>>::new();
    for write in writes {
        let home = match write.target() {
            Target::Object(id) => id,
            Target::Assoc(key) => catalog.schema.home_side(key).list.id1,
        };
        let route = Route { from: catalog.shard(home), to: catalog.shard(write.target().id()) };
        match write {
            _ if shards.contains(&route.to) => {
                workspace.write(write, decision.commit, &mut versions)
            }
            RowWrite::Side(side) if shards.contains(&route.from) => {
                far_sides.entry(route).or_default().push(side)
            }
            RowWrite::Side(_) | RowWrite::Object(..) => {
                if route.from != route.to && !decision.routes.contains(&route) {
                    decision.routes.push(route);
                }
                decision.writes.push((route.from, write));
            }
        }
    }
    for (route, sides) in far_sides {
        decision.intents.push(workspace.store_intent(route, sides, decision.commit));
    }
    versions
}
