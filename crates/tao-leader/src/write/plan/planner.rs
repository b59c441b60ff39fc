//! Plans a group's tasks in order, so that each one sees the effects of those before it.

use std::collections::BTreeMap;

use prost::Message;
use tao_model::{
    Catalog, Cause, Change, Condition, Event, IfTaken, Intent, Mark, Mutation, NewObject, Position,
    Reason, RequestId, Result, Route, Sequence, Shard, SideWrite, Target, Token, Update, Write,
};
use tao_proto::v1::outcome::Reply;
use tao_proto::{routing, v1};
use tao_store::{Effects, Needs, Receipt, Rows};

use super::stage::{Stage, Staged};
use super::{objects, pairs};
use crate::write::intent_batch::IntentBatch;
use crate::write::task::{Task, Work};

pub struct Plan {
    pub effects: Effects,
    /// One for each task. `None` if an id that was drawn for it turned out to be taken.
    pub tasks: Vec<Option<Planned>>,
}

/// What the transaction does for one task.
pub struct Planned {
    pub outcome: Outcome,
    /// For each of the task's shards, the task's changes, or just the position if it made none.
    pub updates: Vec<Update>,
    /// What remains to be done on the far shard.
    pub intents: Option<IntentBatch>,
}

pub enum Outcome {
    Reply(Reply),
    /// `received` is the last intent that the route has applied, and `applied` counts the new ones.
    Delivered {
        received: Sequence,
        applied: usize,
    },
}

/// The rows that the planner must be given for these tasks.
pub fn needs(catalog: &Catalog, tasks: &[&Task]) -> Needs {
    let mut needs = Needs::default();
    for task in tasks {
        for row in task.rows(catalog) {
            match row {
                Target::Object(id) => _ = needs.objects.insert(id),
                Target::Assoc(key) => {
                    needs.assocs.insert(key);
                    needs.counts.insert(key.list);
                }
            }
        }
        if let Work::Write(write) = &task.work {
            needs.schema_barriers.extend(atypes(write));
            needs.receipts.extend(write.request_id.map(|id| id.key));
        }
        let near_route = task.route.filter(|_| task.far_route().is_none());
        needs.routes.extend(task.route.into_iter().chain(near_route.map(Route::reversed)));
    }
    needs
}

fn atypes(write: &Write) -> impl Iterator<Item = tao_model::Atype> {
    write.targets().filter_map(|target| match target {
        Target::Object(_) => None,
        Target::Assoc(key) => Some(key.list.atype),
    })
}

/// Stages one mutation, and returns its reply without a token.
fn apply(stage: &mut Stage<'_>, mutation: &Mutation) -> Result<Reply> {
    let token = String::new();
    Ok(match *mutation {
        Mutation::AddObject(ref new) => {
            let version = objects::add(stage, new)?.0;
            Reply::ObjAdd(v1::ObjAddResponse { id: new.id.0, version, token })
        }
        Mutation::UpdateObject { id, ref set, ref remove } => {
            let version = objects::update(stage, id, set, remove)?.0;
            Reply::ObjUpdate(v1::ObjUpdateResponse { version, token })
        }
        Mutation::DeleteObject { id } => {
            Reply::ObjDelete(v1::ObjDeleteResponse { deleted: stage.delete_object(id), token })
        }
        Mutation::AddAssoc { key, time, ref fields } => {
            let (time, created) = pairs::add(stage, key, time, fields);
            Reply::AssocAdd(v1::AssocAddResponse { created, time, token })
        }
        Mutation::DeleteAssoc { key } => Reply::AssocDelete(v1::AssocDeleteResponse {
            deleted: pairs::delete(stage, key),
            token,
        }),
        Mutation::ChangeAssocType { key, new_atype } => {
            let changed = pairs::change_type(stage, key, new_atype)?;
            Reply::AssocChangeType(v1::AssocChangeTypeResponse { changed, token })
        }
        Mutation::ReconcilePair { key } => {
            pairs::reconcile(stage, key);
            Reply::AssocDelete(Default::default())
        }
    })
}

fn check(stage: &Stage<'_>, condition: &Condition) -> Result<()> {
    match *condition {
        Condition::ObjectVersion { id, version } => objects::check_version(stage, id, version),
    }
}

pub struct Planner<'a> {
    catalog: &'a Catalog,
    /// The rows and positions as they are after the tasks planned so far.
    rows: Rows,
    positions: BTreeMap<Shard, Position>,
    effects: Effects,
}

impl<'a> Planner<'a> {
    /// `marks` must cover every shard of the tasks to come, and `rows` must cover their [`needs`].
    pub fn new(
        catalog: &'a Catalog,
        marks: &[Mark],
        rows: Rows,
        now_ms: i64,
        commit_id: u64,
    ) -> Self {
        let positions = marks.iter().map(|mark| (mark.shard, mark.position)).collect();
        Self {
            catalog,
            rows,
            positions,
            effects: Effects { commit_id, now_ms, ..Effects::default() },
        }
    }

    pub fn plan(mut self, tasks: &[&Task]) -> Plan {
        let tasks = tasks.iter().map(|task| self.plan_task(task)).collect();
        Plan { effects: self.effects, tasks }
    }

    fn plan_task(&mut self, task: &Task) -> Option<Planned> {
        let (before, logged) = (self.marks(task), self.effects.log.len());
        let route = task.far_route().or(task.route.filter(|it| self.has_intents_under_way(*it)));
        let (outcome, intents) = match &task.work {
            Work::Write(write) => {
                let written = match write.request_id.and_then(|id| self.replay(task, id)) {
                    Some(first) => first.map(|reply| (reply, Vec::new())),
                    None if self.has_drawn_a_taken_id(write) => return None,
                    None => self.write(task, write, route),
                };
                let (reply, far_sides) =
                    written.unwrap_or_else(|error| (Reply::Error(error.into()), Vec::new()));
                // Even a write that changes nothing waits for the route's earlier intents, since
                // its reply may reveal their effects.
                (Outcome::Reply(reply), route.map(|route| self.store_intent(route, far_sides)))
            }
            Work::Intents(batch) => {
                let (outcome, far_sides) = self.receive(batch);
                let route = route.filter(|_| !far_sides.is_empty());
                (outcome, route.map(|route| self.store_intent(route, far_sides)))
            }
        };
        let update = |after: Mark| {
            let own = self.effects.log[logged..].iter().filter(|(at, _)| at.shard == after.shard);
            Update::complete(after, own.map(|(_, change)| change.clone()).collect())
        };
        Some(Planned { outcome, updates: before.into_iter().map(update).collect(), intents })
    }

    /// Returns the reply, and the sides for the far shard. An error drops the stage, so a failed
    /// write leaves no trace.
    fn write(
        &mut self,
        task: &Task,
        write: &Write,
        route: Option<Route>,
    ) -> Result<(Reply, Vec<SideWrite>)> {
        self.check_schema_barriers(task, write)?;
        let mut stage = self.stage(route);
        write.conditions.iter().try_for_each(|condition| check(&stage, condition))?;
        let replies = write.mutations.iter().map(|mutation| apply(&mut stage, mutation));
        // Each call of the API has one mutation, whose reply is the call's reply.
        let last = replies.collect::<Result<Vec<_>>>()?.pop();
        let mut reply = last.ok_or_else(tao_proto::write::not_a_write)?;
        let far_sides = self.keep(stage.staged);
        if let Some(token) = routing::token_of(&mut reply) {
            *token = self.token(task);
        }
        if let Some(RequestId { key, fingerprint }) = write.request_id {
            let response = v1::Outcome { tag: 0, reply: Some(reply.clone()) }.encode_to_vec();
            let receipt = Receipt { fingerprint, response };
            self.rows.receipts.insert(key, receipt.clone());
            self.effects.receipts.insert(key, receipt);
        }
        Ok((reply, far_sides))
    }

    /// Applies the intents that are new, unless an earlier intent is missing.
    fn receive(&mut self, batch: &IntentBatch) -> (Outcome, Vec<SideWrite>) {
        let back = batch.route.reversed();
        let mut state = self.rows.routes.get(&back).copied().unwrap_or_default();
        let (before, mut stage) = (state.received, self.stage(Some(back)));
        let new = batch.intents.iter().filter(|new| batch.after <= before && before < new.sequence);
        for intent in new.clone() {
            intent.sides.iter().for_each(|side| pairs::receive(&mut stage, side.clone()));
            state.received = intent.sequence;
        }
        let far_sides = self.keep(stage.staged);
        if state.received != before {
            self.rows.routes.insert(back, state);
            self.effects.routes.insert(back, state);
        }
        (Outcome::Delivered { received: state.received, applied: new.count() }, far_sides)
    }

    fn stage(&self, route: Option<Route>) -> Stage<'_> {
        let Self { catalog, rows, positions, effects } = self;
        let (now_ms, far_shard) = (effects.now_ms, route.map(|route| route.to));
        Stage { catalog, now_ms, rows, positions, far_shard, staged: Staged::default() }
    }

    /// Makes staged effects part of the transaction. Returns the sides that need an intent.
    fn keep(&mut self, Staged { log, objects, far_sides }: Staged) -> Vec<SideWrite> {
        for (mark, change) in &log {
            self.positions.insert(mark.shard, mark.position);
            if let Change::Assoc(change) = change {
                self.rows.counts.insert(change.key.list, change.count);
                self.rows.assocs.remove(&change.key);
                self.rows.assocs.extend(change.new.clone().map(|new| (change.key, new)));
            }
        }
        for (id, object) in objects {
            self.rows.objects.remove(&id);
            self.rows.objects.extend(object.clone().map(|object| (id, object)));
            self.effects.objects.insert(id, object);
        }
        self.effects.log.extend(log);
        far_sides
    }

    /// With no sides, nothing is stored, and the batch only waits for the route's earlier intents.
    fn store_intent(&mut self, route: Route, sides: Vec<SideWrite>) -> IntentBatch {
        let state = self.rows.routes.entry(route).or_default();
        let after = state.sent;
        if sides.is_empty() {
            return IntentBatch { route, after, intents: Vec::new(), until: after };
        }
        // The sequence follows the shard's position, which jumps when an epoch begins. So a
        // restored database never uses a sequence twice.
        state.sent = Sequence(self.positions[&route.from].0.max(after.0.saturating_add(1)));
        let intent = Intent { sequence: state.sent, sides };
        self.effects.routes.insert(route, *state);
        self.effects.intents.push((route, intent.clone()));
        IntentBatch { route, after, until: intent.sequence, intents: vec![intent] }
    }

    /// Two shards that have moved into one database keep using intents until all their intents are
    /// applied. This closes a race:
    ///
    /// 1. An add commits at its home, and its intent waits.
    /// 2. The home shard moves to the far shard's database, where a delete removes both sides.
    /// 3. The intent arrives, and leaves a one-sided pair for ever.
    fn has_intents_under_way(&self, route: Route) -> bool {
        let [forth, back] = [route, route.reversed()]
            .map(|it| self.rows.routes.get(&it).copied().unwrap_or_default());
        forth.sent > back.received || back.sent > forth.received
    }

    /// The reply to the first attempt, if the request id has a receipt.
    fn replay(&self, task: &Task, request_id: RequestId) -> Option<Result<Reply>> {
        let receipt = self.rows.receipts.get(&request_id.key)?;
        if receipt.fingerprint != request_id.fingerprint {
            let message = "request_id was already used for a different request; draw a new UUID for each write";
            return Some(Err(Reason::RequestIdReused.because(message)));
        }
        tracing::debug!(name: Event::ReceiptReplayed.into_str(), "a retry is answered from its receipt");
        let mut first =
            v1::Outcome::decode(receipt.response.as_slice()).ok().and_then(|it| it.reply);
        // The stored token names only the shards that were in this database at the first attempt. A
        // rebalance may have moved the write's other shard here since.
        if let Some(token) = first.as_mut().and_then(routing::token_of)
            && Token::decode(token).is_some_and(|old| old.marks.len() < task.shards.len())
        {
            *token = self.token(task);
        }
        Some(first.ok_or_else(|| {
            Reason::StoreFault.because("the first response to this request is unreadable")
        }))
    }

    fn has_drawn_a_taken_id(&self, write: &Write) -> bool {
        write.mutations.iter().any(|mutation| {
            matches!(mutation, Mutation::AddObject(NewObject { id, if_taken: IfTaken::DrawAgain, .. })
                if self.rows.objects.contains_key(id))
        })
    }

    /// Refuses a write if one of its types has changed its inverse since the write was parsed.
    fn check_schema_barriers(&self, task: &Task, write: &Write) -> Result<()> {
        let barriers = &self.rows.schema_barriers;
        let is_barred = |atype| barriers.get(&atype).is_some_and(|it| *it > task.schema_version);
        if barriers.is_empty() || !atypes(write).any(is_barred) {
            return Ok(());
        }
        Err(Cause::SchemaChanging.because("the type's inverse is being changed; retry, and if this lasts, run `tao schema apply` again"))
    }

    fn marks(&self, task: &Task) -> Vec<Mark> {
        task.shards.iter().map(|&shard| Mark { shard, position: self.positions[&shard] }).collect()
    }

    fn token(&self, task: &Task) -> String {
        Token { cluster: self.catalog.cluster, marks: self.marks(task) }.encode()
    }
}
