//! The rows that one write would leave behind, held apart until all of the write has passed.

use std::collections::BTreeSet;

use tao_model::{
    AssocKey, Catalog, Fields, Id, ListKey, LockMode, Lockable, Object, Otype, RowWrite, Shard,
    SideWrite, Version,
};
use tao_store::Rows;

use super::workspace::Workspace;
use crate::write::commit::phase::{Prepared, Proposal};
use crate::write::outcome::Versions;

/// Reads through a stage see its own writes on top of the rows.
pub struct Stage<'a> {
    pub catalog: &'a Catalog,
    pub now_ms: i64,
    rows: &'a Rows,
    /// The shards that `rows` covers. The rows of the others come with the proposal.
    shards: &'a [Shard],
    proposal: Option<&'a Proposal>,
    /// The shard that a plain write can change only by an intent, and cannot read.
    pub far_shard: Option<Shard>,
    pub writes: Vec<RowWrite>,
    /// The types of the objects that the write adds, updates or deletes.
    pub otypes: Vec<Otype>,
    /// The claims that the write has read.
    pub claims: BTreeSet<AssocKey>,
    /// Whether the write has needed a row that it has not locked, so that its result is worthless.
    pub lacks_locks: bool,
}

impl<'a> Stage<'a> {
    pub fn new(
        workspace: &'a Workspace<'_>,
        shards: &'a [Shard],
        proposal: Option<&'a Proposal>,
    ) -> Self {
        let (catalog, now_ms, rows) =
            (workspace.catalog, workspace.effects.now_ms, &workspace.rows);
        let (writes, otypes, claims) = Default::default();
        Self {
            catalog,
            now_ms,
            rows,
            shards,
            proposal,
            far_shard: None,
            writes,
            otypes,
            claims,
            lacks_locks: false,
        }
    }

    /// Whether the write has locked an item that only the stored rows or a newer schema reveal.
    pub fn require_lock(&mut self, what: Lockable, mode: LockMode) -> bool {
        let held = self.proposal.and_then(|proposal| proposal.footprint.locks.get(&what));
        let is_held = held.is_some_and(|held| [mode, LockMode::Exclusive].contains(held));
        self.lacks_locks |= !is_held;
        is_held
    }

    fn prepared(&self, id: Id) -> Option<&'a Prepared> {
        let proposal = self.proposal.filter(|_| !self.shards.contains(&self.catalog.shard(id)))?;
        Some(&proposal.prepared)
    }

    /// The object as this write has left it so far, if the write has changed it.
    pub fn staged_object(&self, id: Id) -> Option<Option<&Object>> {
        self.writes.iter().rev().find_map(|write| match write {
            RowWrite::Object(written, object) => (*written == id).then_some(object.as_ref()),
            RowWrite::Side(_) => None,
        })
    }

    pub fn object(&self, id: Id) -> Option<&Object> {
        let stored = || self.prepared(id).map_or(&self.rows.objects, |it| &it.objects).get(&id);
        self.staged_object(id).unwrap_or_else(stored)
    }

    /// Returns the object's provisional version.
    pub fn put_object(&mut self, object: Object) -> Version {
        let version = Versions::provisional(self.writes.len());
        self.writes.push(RowWrite::Object(object.id, Some(Object { version, ..object })));
        version
    }

    /// The time and fields of one side of a pair, which must not be on the far shard.
    pub fn side(&self, key: AssocKey) -> Option<(i64, Fields)> {
        let staged = self.writes.iter().rev().find_map(|write| match write {
            RowWrite::Side(side) => (side.key == key).then_some(&side.state),
            RowWrite::Object(..) => None,
        });
        staged.cloned().unwrap_or_else(|| {
            let stored =
                self.prepared(key.list.id1).map_or(&self.rows.assocs, |it| &it.assocs).get(&key)?;
            Some((stored.time, stored.fields.clone()))
        })
    }

    pub fn put_side(&mut self, key: AssocKey, state: Option<(i64, Fields)>) {
        self.writes.push(RowWrite::Side(SideWrite { key, state }));
    }

    /// The length of a list before the write.
    pub fn stored_count(&self, list: ListKey) -> u64 {
        self.prepared(list.id1)
            .map_or(&self.rows.counts, |it| &it.counts)
            .get(&list)
            .copied()
            .unwrap_or(0)
    }

    /// The oldest version of the schema under which a type may be written.
    pub fn schema_barrier(&self, key: tao_model::Atype) -> u64 {
        self.rows.schema_barriers.get(&key).copied().unwrap_or(0)
    }
}
