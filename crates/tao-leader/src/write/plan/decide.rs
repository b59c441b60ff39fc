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
    let request_id = proposal.request_id(catalog.sharding);
    match receipts::replay(workspace, request_id)? {
        Some((reply, Some((first, shards)))) => return Ok(Outcome::Replayed(reply, first, shards)),
        Some((reply, None)) => {
            // The first attempt may have been a plain write, whose intent is still on its way.
            wait_for_intents(workspace, shards, proposal);
            return Ok(Outcome::Reply(reply));
        }
        None => {}
    }
    let others = Vec::from_iter(
        proposal.footprint.shards(catalog).into_iter().filter(|it| !shards.contains(it)),
    );
    admit(workspace, shards, &others, proposal)?;
    check_routes(workspace, shards, proposal, proposal.footprint.routes(catalog))?;

    let mut stage = Stage::new(workspace, shards, Some(proposal));
    let staged = mutations::stage(&mut stage, &proposal.write, proposal.schema_version);
    let writes = stage.writes;
    // A single write that changes nothing may still reveal an earlier write to its pair. So it waits
    // for that write's intent, as it would if it had not run as a commit.
    let changes_nothing =
        staged.as_ref().map_or_else(|it| matches!(it, Halt::Refused(_)), |_| writes.is_empty());
    if changes_nothing && proposal.write.as_single().is_some() {
        wait_for_intents(workspace, shards, proposal);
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

/// Makes the reply wait for the intents that the write's routes have sent to other databases.
fn wait_for_intents(workspace: &mut Workspace<'_>, shards: &[Shard], proposal: &Proposal) {
    for route in proposal.footprint.routes(workspace.catalog) {
        if shards.contains(&route.from) && !shards.contains(&route.to) {
            workspace.send(route, Vec::new(), None);
        }
    }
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
    routes: BTreeSet<Route>,
) -> Result<(), Obstacle> {
    let mut unsettled = Vec::new();
    for route in routes.into_iter().filter(|route| shards.contains(&route.to)) {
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
