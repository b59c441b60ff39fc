//! The planner's rules for associations and their inverses.
//!
//! A pair's writes are ordered at its **home**, the shard of the smaller id. Where the other side
//! lives in another database, a write leaves an intent for it.
//!
//! One write must start away from home: a type change from the larger id, where only one of the
//! types has an inverse. It changes its own side and sends the other home. Home takes that as a
//! write to the whole pair and sends it back, so that home's order is still the last word.

use tao_model::{
    Assoc, AssocChange, AssocKey, Atype, Change, Fields, Intent, Reason, Result, Route, Sequence,
    Step,
};

use super::courier::Parcel;
use super::plan::{Outcome, Planner};
use super::request::{Action, Write};

impl Planner<'_> {
    /// The association, as told by whichever of its sides is in this database.
    pub(super) fn assoc(&self, key: AssocKey) -> Option<&Assoc> {
        let near = self.catalog.schema.sides(key).find(|side| !self.is_far(*side))?;
        self.rows.assocs.get(&near)
    }

    /// Refuses a write that may not know of a type's present inverse.
    pub(super) fn check_fences(&self, write: &Write, action: &Action) -> Result<()> {
        let is_fenced = |key: &AssocKey| {
            self.rows.fences.get(&key.list.atype).is_some_and(|it| *it > write.schema_version)
        };
        if self.rows.fences.is_empty() || !action.named_assocs().iter().any(is_fenced) {
            return Ok(());
        }
        Err(Reason::Unreachable.because("the type's inverse is being changed; retry, and if this lasts, run `tao schema apply` again"))
    }

    /// Two shards that have come to share a database go on by intents until none is under way, which
    /// closes this race:
    ///
    /// 1. An add commits at home, and its intent waits.
    /// 2. The home shard moves to the far one's database, where a delete changes both sides at once.
    /// 3. The intent arrives, and leaves one side for ever.
    pub(super) fn has_intents_under_way(&self, route: Route) -> bool {
        let [forth, back] = [route, route.reversed()]
            .map(|it| self.rows.routes.get(&it).copied().unwrap_or_default());
        forth.sent > back.received || back.sent > forth.received
    }

    fn is_far(&self, key: AssocKey) -> bool {
        self.route.is_some_and(|route| route.to == self.catalog.shard(key.list.id1))
    }

    pub(super) fn change_type(&mut self, key: AssocKey, new_atype: Atype) -> Result<bool> {
        let Some(Assoc { time, fields, .. }) = self.assoc(key).cloned() else { return Ok(false) };
        let (new_key, new_type) =
            (key.with_type(new_atype), self.catalog.schema.assoc_type(new_atype)?);
        if self.assoc(new_key).is_some() {
            return Err(Reason::AssocExists.because(format!(
                "an association of new_atype {} from {} to {} exists already; delete it first",
                new_type.name, key.list.id1, key.id2
            )));
        }
        let fields = new_type.encode(fields.decode()?)?;
        self.put_pair(key, None);
        self.put_pair(new_key, Some((time, fields)));
        Ok(true)
    }

    /// Sets an association and its inverse to a time and fields, or deletes both.
    pub(super) fn put_pair(&mut self, key: AssocKey, state: Option<(i64, Fields)>) {
        for key in self.catalog.schema.sides(key) {
            let step = Step { key, state: state.clone() };
            if self.is_far(key) { self.far_steps.push(step) } else { self.put_side(step) }
        }
    }

    fn put_side(&mut self, Step { key, state }: Step) {
        let new = state.map(|(time, fields)| Assoc { id2: key.id2, time, fields });
        if self.rows.assocs.get(&key) == new.as_ref() {
            return;
        }
        let old = self.rows.assocs.remove(&key);
        self.rows.assocs.extend(new.clone().map(|new| (key, new)));
        let count = self.rows.counts.entry(key.list).or_default();
        *count = (*count + u64::from(new.is_some())).saturating_sub(old.is_some().into());
        let change = AssocChange { key, old_time: old.map(|old| old.time), new, count: *count };
        self.log(Change::Assoc(change));
    }

    pub(super) fn deliver(&mut self, parcel: &Parcel) -> Outcome {
        let back = parcel.route.reversed();
        let mut state = self.rows.routes.get(&back).copied().unwrap_or_default();
        let before = state.received;
        let new =
            parcel.intents.iter().filter(|new| parcel.after <= before && before < new.sequence);
        for intent in new.clone() {
            for step in intent.steps.iter().cloned() {
                let is_home = step.key.list.id1 < step.key.id2;
                if is_home { self.put_pair(step.key, step.state) } else { self.put_side(step) }
            }
            state.received = intent.sequence;
            self.rows.routes.insert(back, state);
            self.effects.routes.insert(back, state);
        }
        Outcome::Delivered { received: state.received, applied: new.count() }
    }

    /// Stores the far steps of the write just planned as an intent. Without any, the parcel only
    /// waits for earlier intents, whose effects the write's reply may have told of.
    pub(super) fn pack(&mut self, route: Route) -> Parcel {
        let state = self.rows.routes.entry(route).or_default();
        let after = state.sent;
        if self.far_steps.is_empty() {
            return Parcel { route, after, intents: Vec::new(), until: after };
        }
        // Positions jump when an epoch begins, so a restored database repeats no sequence.
        state.sent = Sequence(self.positions[&route.from].0.max(after.0.saturating_add(1)));
        let intent = Intent { sequence: state.sent, steps: std::mem::take(&mut self.far_steps) };
        self.effects.routes.insert(route, *state);
        self.effects.intents.push((route, intent.clone()));
        Parcel { route, after, until: intent.sequence, intents: vec![intent] }
    }
}
