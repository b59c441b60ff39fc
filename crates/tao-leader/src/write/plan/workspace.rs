//! The rows of a group's transaction as its tasks change them, and the effects to store.

use std::collections::{BTreeMap, BTreeSet};

use tao_model::{
    Assoc, AssocChange, AssocKey, Catalog, Change, CommitId, Cursor, Fields, Id, Intent,
    IntentBatch, JobKind, ListKey, Mark, Object, ObjectState, Position, Route, RowWrite, Sequence,
    Shard, SideWrite, Version,
};
use tao_store::{Effects, RouteState, Rows};

use crate::write::outcome::Versions;

pub struct Workspace<'a> {
    pub catalog: &'a Catalog,
    /// The rows and positions as they are after the tasks planned so far.
    pub rows: Rows,
    positions: BTreeMap<Shard, Position>,
    pub effects: Effects,
    /// The batches that the current task sends.
    pub outgoing: Vec<IntentBatch>,
    /// The lists with timers that the current task has written, each with how many entries it gained.
    pub touched_lists: BTreeMap<ListKey, usize>,
    pub touched_objects: BTreeSet<Id>,
}

impl<'a> Workspace<'a> {
    pub fn new(catalog: &'a Catalog, marks: &[Mark], mut rows: Rows, effects: Effects) -> Self {
        // No task names the entries that this adds, so none misses their fields.
        for (&list, oldest) in &rows.oldest {
            for &Cursor { time, id2 } in oldest {
                rows.assocs.entry(AssocKey { list, id2 }).or_insert(Assoc {
                    id2,
                    time,
                    fields: Fields::default(),
                });
            }
        }
        let (outgoing, touched_lists, touched_objects) = Default::default();
        let positions = marks.iter().map(|mark| (mark.shard, mark.position)).collect();
        Self { catalog, rows, positions, effects, outgoing, touched_lists, touched_objects }
    }

    pub fn marks(&self, shards: &[Shard]) -> Vec<Mark> {
        shards.iter().map(|&shard| Mark { shard, position: self.position(shard) }).collect()
    }

    fn position(&self, shard: Shard) -> Position {
        self.positions.get(&shard).copied().unwrap_or(Position(0))
    }

    /// Writes a row on a locked shard. An object's real version is added to `versions`.
    pub fn write(&mut self, write: RowWrite, commit: Option<CommitId>, versions: &mut Versions) {
        if let RowWrite::Object(id, _) = write {
            self.touched_objects.insert(id);
        }
        match write {
            RowWrite::Side(side) => self.write_side(side, commit),
            RowWrite::Object(id, None) => self.delete_object(id, commit),
            RowWrite::Object(id, Some(object)) => {
                let version = Version(self.position(self.catalog.shard(id)).plus(1).0);
                versions.0.push((object.version, version));
                let object = Object { version, ..object };
                self.rows.objects.insert(id, object.clone());
                self.effects.objects.insert(id, Some(object.clone()));
                self.log(Change::written(object).made_by(commit));
            }
        }
    }

    fn delete_object(&mut self, id: Id, commit: Option<CommitId>) {
        let Some(Object { otype, .. }) = self.rows.objects.remove(&id) else { return };
        self.effects.objects.insert(id, None);
        self.log(Change::Object { id, otype, state: ObjectState::Deleted, commit });
    }

    /// Stores a side, and notes what it touches. Writing a timer, even unchanged, has it set afresh.
    pub fn write_side(&mut self, side: SideWrite, commit: Option<CommitId>) {
        let AssocKey { list, id2 } = side.key;
        match JobKind::of(list.atype) {
            Some(JobKind::ListTimer(atype)) => {
                _ = self.touched_lists.entry(ListKey { id1: id2, atype }).or_default()
            }
            Some(JobKind::ObjectTimer) => _ = self.touched_objects.insert(id2),
            None if self.catalog.schema.assoc_type(list.atype).is_ok_and(|it| it.has_timers()) => {
                let is_new = side.state.is_some() && !self.rows.assocs.contains_key(&side.key);
                *self.touched_lists.entry(list).or_default() += usize::from(is_new);
            }
            Some(JobKind::Purge | JobKind::Backfill) | None => {}
        }
        self.store_side(side, commit);
    }

    /// Sets or deletes one side of a pair, and updates the count. An unchanged side logs nothing.
    pub fn store_side(&mut self, SideWrite { key, state }: SideWrite, commit: Option<CommitId>) {
        let new = state.map(|(time, fields)| Assoc { id2: key.id2, time, fields });
        let old = match new.clone() {
            Some(new) => self.rows.assocs.insert(key, new),
            None => self.rows.assocs.remove(&key),
        };
        if old == new {
            return;
        }
        let count = self.rows.counts.entry(key.list).or_default();
        *count = (*count + u64::from(new.is_some())).saturating_sub(old.is_some().into());
        let (count, old_time) = (*count, old.map(|old| old.time));
        self.log(Change::Assoc(AssocChange { key, old_time, new, count, commit }));
    }

    fn log(&mut self, change: Change) {
        let shard = self.catalog.shard(change.item().id());
        let position = self.position(shard).plus(1);
        self.positions.insert(shard, position);
        self.effects.log.push((Mark { shard, position }, change));
    }

    pub fn route(&self, route: Route) -> RouteState {
        self.rows.routes.get(&route).copied().unwrap_or_default()
    }

    fn set_route(&mut self, route: Route, state: RouteState) {
        self.rows.routes.insert(route, state);
        self.effects.routes.insert(route, state);
    }

    /// Two shards that have moved into one database keep using intents until all their intents are
    /// applied. This closes a race:
    ///
    /// 1. An add commits at its home, and its intent waits.
    /// 2. The home shard moves to the far shard's database, where a delete removes both sides.
    /// 3. The intent arrives, and leaves a one-sided pair for ever.
    pub fn has_intents_under_way(&self, route: Route) -> bool {
        let (forth, back) = (self.route(route), self.route(route.reversed()));
        forth.sent > back.received || back.sent > forth.received
    }

    /// With no sides, nothing is stored, and the batch only waits for the route's earlier intents.
    pub fn store_intent(
        &mut self,
        route: Route,
        sides: Vec<SideWrite>,
        commit: Option<CommitId>,
    ) -> IntentBatch {
        if sides.is_empty() {
            let after = self.route(route).sent;
            return IntentBatch { route, after, intents: Vec::new(), until: after };
        }
        self.append_intent(route, sides, commit)
    }

    pub fn append_intent(
        &mut self,
        route: Route,
        sides: Vec<SideWrite>,
        commit: Option<CommitId>,
    ) -> IntentBatch {
        let state = self.route(route);
        let after = state.sent;
        // The sequence follows the shard's position, which jumps when an epoch begins. So a
        // restored database never uses a sequence twice.
        let sequence = Sequence(self.position(route.from).0.max(after.0.saturating_add(1)));
        let intent = Intent { sequence, sides, commit };
        self.set_route(route, RouteState { sent: sequence, ..state });
        self.effects.intents.push((route, intent.clone()));
        IntentBatch { route, after, until: sequence, intents: vec![intent] }
    }

    /// Stores an intent, and has the current task deliver it.
    pub fn send(&mut self, route: Route, sides: Vec<SideWrite>, commit: Option<CommitId>) {
        let batch = self.store_intent(route, sides, commit);
        self.outgoing.push(batch);
    }

    /// Holds the current task's reply until the route's earlier intents have been applied.
    pub fn wait_for_intents(&mut self, route: Route) {
        self.send(route, Vec::new(), None);
    }

    /// Applies the intents that are new, unless an earlier intent is missing. Returns the last intent
    /// that the route has applied, and how many were new.
    pub fn receive(&mut self, batch: &IntentBatch) -> (Sequence, usize) {
        let (back, mut inverses) = (batch.route.reversed(), Vec::new());
        let before = self.route(back).received;
        let new = batch.intents.iter().filter(|new| batch.after <= before && before < new.sequence);
        for intent in new.clone() {
            for side in &intent.sides {
                // A side that arrives at its pair's home is sent back. See `pairs`.
                if side.key.list.id1 < side.key.id2 {
                    let keys = self.catalog.schema.sides(side.key).skip(1);
                    inverses.extend(keys.map(|key| SideWrite { key, state: side.state.clone() }));
                }
                self.write_side(side.clone(), intent.commit);
            }
            self.set_route(back, RouteState { received: intent.sequence, ..self.route(back) });
        }
        if !inverses.is_empty() {
            self.send(back, inverses, None);
        }
        (self.route(back).received, new.count())
    }
}
