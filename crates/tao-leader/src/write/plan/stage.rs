//! The effects of one task, held apart from the rows until the planner decides to keep them.

use std::collections::BTreeMap;

use tao_model::{
    Assoc, AssocChange, AssocKey, Catalog, Change, Id, Mark, Object, ObjectState, Position, Shard,
    SideWrite, Version,
};
use tao_store::Rows;

/// Reads through a stage see its own effects on top of the rows.
pub struct Stage<'a> {
    pub catalog: &'a Catalog,
    pub now_ms: i64,
    pub rows: &'a Rows,
    pub positions: &'a BTreeMap<Shard, Position>,
    /// The shard that this task can change only by an intent.
    pub far_shard: Option<Shard>,
    pub staged: Staged,
}

#[derive(Default)]
pub struct Staged {
    pub log: Vec<(Mark, Change)>,
    /// The new state of each object, since the log leaves large objects out.
    pub objects: BTreeMap<Id, Option<Object>>,
    /// What the far shard must do.
    pub far_sides: Vec<SideWrite>,
}

impl Stage<'_> {
    pub fn object(&self, id: Id) -> Option<&Object> {
        self.staged.objects.get(&id).map_or_else(|| self.rows.objects.get(&id), Option::as_ref)
    }

    /// Stores the object under its next version, and returns that version.
    pub fn put_object(&mut self, mut object: Object) -> Version {
        let version = Version(self.next_mark(object.id).position.0);
        object.version = version;
        self.staged.objects.insert(object.id, Some(object.clone()));
        self.log(Change::written(object));
        version
    }

    /// Returns false if there is no such object.
    pub fn delete_object(&mut self, id: Id) -> bool {
        let Some(&Object { otype, .. }) = self.object(id) else { return false };
        self.staged.objects.insert(id, None);
        self.log(Change::Object { id, otype, state: ObjectState::Deleted });
        true
    }

    pub fn is_far(&self, key: AssocKey) -> bool {
        self.far_shard == Some(self.catalog.shard(key.list.id1))
    }

    /// One side of a pair, which must not be on the far shard.
    pub fn side(&self, key: AssocKey) -> Option<&Assoc> {
        let staged = self.assoc_changes().find(|change| change.key == key);
        staged.map_or_else(|| self.rows.assocs.get(&key), |change| change.new.as_ref())
    }

    /// Sets or deletes one side of a pair, and updates the count. An unchanged side logs nothing.
    pub fn put_side(&mut self, side: SideWrite) {
        if self.is_far(side.key) {
            return self.staged.far_sides.push(side);
        }
        let SideWrite { key, state } = side;
        let (old, new) =
            (self.side(key), state.map(|(time, fields)| Assoc { id2: key.id2, time, fields }));
        if old == new.as_ref() {
            return;
        }
        let staged = self.assoc_changes().find(|change| change.key.list == key.list);
        let count = staged.map(|change| &change.count).or(self.rows.counts.get(&key.list));
        let count = count.copied().unwrap_or(0) + u64::from(new.is_some());
        let (count, old_time) =
            (count.saturating_sub(old.is_some().into()), old.map(|old| old.time));
        self.log(Change::Assoc(AssocChange { key, old_time, new, count }));
    }

    /// The staged changes to associations, newest first.
    fn assoc_changes(&self) -> impl Iterator<Item = &AssocChange> {
        self.staged.log.iter().rev().filter_map(|(_, change)| {
            if let Change::Assoc(change) = change { Some(change) } else { None }
        })
    }

    fn next_mark(&self, id: Id) -> Mark {
        let shard = self.catalog.shard(id);
        let last = self.staged.log.iter().rfind(|(mark, _)| mark.shard == shard);
        let position = last.map_or_else(|| self.positions[&shard], |(mark, _)| mark.position);
        Mark { shard, position: position.plus(1) }
    }

    fn log(&mut self, change: Change) {
        self.staged.log.push((self.next_mark(change.item().id()), change));
    }
}
