//! Plans a group's tasks in order, so that each one sees the effects of those before it.

use tao_model::{Catalog, IntentBatch, Mark, Position, Update};
use tao_store::{Effects, Needs, Rows};

use super::workspace::Workspace;
use super::{decide, locks, participant, plain, receipts, retention};
use crate::write::commit::phase::Phase;
use crate::write::outcome::{Outcome, extend_token};
use crate::write::task::{Task, Work};

pub struct Plan {
    pub effects: Effects,
    pub tasks: Vec<Planned>,
}

/// What the transaction does for one task.
pub struct Planned {
    pub outcome: Outcome,
    /// For each of the task's shards, the task's changes, or just the position if it made none.
    pub updates: Vec<Update>,
    /// What must be delivered to far shards before the task's caller gets a reply.
    pub intents: Vec<IntentBatch>,
}

/// `marks` must cover every shard of the tasks, and `rows` must cover their `needs`.
/// `effects` supplies the transaction's id and time.
pub fn plan(
    catalog: &Catalog,
    marks: &[Mark],
    (needs, rows): (&Needs, Rows),
    effects: Effects,
    tasks: &[&Task],
) -> Plan {
    let mut workspace = Workspace::new(catalog, marks, rows, effects);
    let tasks = tasks.iter().map(|task| plan_task(&mut workspace, needs, task)).collect();
    Plan { effects: workspace.effects, tasks }
}

pub(super) fn plan_task(workspace: &mut Workspace<'_>, needs: &Needs, task: &Task) -> Planned {
    let (mut before, logged) = (workspace.marks(&task.shards), workspace.effects.log.len());
    let mut outcome = match &task.work {
        Work::Write(write, schema_version) => plain::write(workspace, task, write, *schema_version),
        Work::Intents(batch) => {
            let (received, applied) = workspace.receive(batch);
            Outcome::Delivered { received, applied }
        }
        Work::Phase(phase) => plan_phase(workspace, task, phase),
    };
    let has_evicted = retention::enforce(workspace, needs);
    // An evicted inverse may be on a shard that the task does not name.
    for &(Mark { shard, position }, _) in
        workspace.effects.log[logged..].iter().filter(|_| has_evicted)
    {
        if before.iter().all(|it| it.shard != shard) {
            before.push(Mark { shard, position: Position(position.0 - 1) });
        }
    }
    let update = |after: Mark| {
        let own = workspace.effects.log[logged..].iter().filter(|(at, _)| at.shard == after.shard);
        Update::complete(after, own.map(|(_, change)| change.clone()).collect())
    };
    let updates: Vec<_> = before.into_iter().map(update).collect();
    if let (true, Outcome::Reply(reply) | Outcome::Decided(reply, _)) = (has_evicted, &mut outcome)
    {
        extend_token(reply, &updates);
    }
    Planned { outcome, updates, intents: std::mem::take(&mut workspace.outgoing) }
}

fn plan_phase(workspace: &mut Workspace<'_>, task: &Task, phase: &Phase) -> Outcome {
    match phase {
        Phase::Prepare(locks, routes) => {
            participant::prepare(workspace, &task.shards, locks, routes)
        }
        Phase::Decide(proposal) => decide::decide(workspace, &task.shards, proposal),
        Phase::Resolve(attempt) => {
            let decision = workspace.rows.decisions.get(attempt).cloned();
            if decision.is_none() {
                receipts::record_abort(workspace, *attempt);
            }
            Outcome::Resolved(decision)
        }
        Phase::Apply { attempt, part, .. } => participant::apply(workspace, *attempt, part),
        Phase::Release(attempt, shards) => {
            locks::release(workspace, *attempt, shards, |_| false);
            Outcome::Done
        }
        &Phase::Flush { route, is_forced } => {
            if is_forced {
                let batch = workspace.append_intent(route, Vec::new(), None);
                workspace.outgoing.push(batch);
            } else {
                workspace.wait_for_intents(route);
            }
            Outcome::Done
        }
        // It needs no transaction, so the executor has dealt with it.
        Phase::Forget(..) => Outcome::Done,
    }
}
