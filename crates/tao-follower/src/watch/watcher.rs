//! One watcher's filter and marks, and the response that is being gathered for it. It does no I/O.

use std::collections::{BTreeSet, VecDeque};

use tao_model::{
    AssocChange, Catalog, Change, Checkpoint, Id, Mark, ObjectState, Position, Reason, Result,
    Schema, Shard, Token, Update, UpdateBody,
};
use tao_proto::v1::ChangeKind;
use tao_proto::{v1, wire};

use crate::api::selection::Selection;
use crate::read::render;

const MAX_IDS: usize = 10_000;
const RESPONSE_BYTES: usize = 1 << 20;

pub struct Watcher {
    types: Selection,
    /// The ids to watch. Empty means all ids.
    ids: BTreeSet<Id>,
    /// The shards that can have a change which passes the filter.
    shards: VecDeque<Shard>,
    checkpoint: Checkpoint,
    /// The encoded changes since the last response.
    changes: Vec<u8>,
    has_moved: bool,
}

impl Watcher {
    /// If the request has no checkpoint, the caller must set each start position with `set_position`.
    pub fn new(catalog: &Catalog, request: &v1::WatchRequest) -> Result<Self> {
        if request.ids.len() > MAX_IDS {
            let message =
                format!("ids has {} ids; send 10,000 at most, or watch all", request.ids.len());
            return Err(Reason::OverLimit.because(message));
        }
        let ids: BTreeSet<_> = request.ids.iter().copied().map(Id).collect();
        let named: BTreeSet<_> = ids.iter().map(|id| catalog.shard(*id)).collect();
        let shards =
            catalog.sharding.shards().filter(|shard| ids.is_empty() || named.contains(shard));
        Ok(Self {
            types: Selection::parse(&catalog.schema, &request.otypes, &request.atypes)?,
            shards: shards.collect(),
            checkpoint: parse_checkpoint(catalog, &request.checkpoint)?,
            ids,
            changes: Vec::new(),
            has_moved: false,
        })
    }

    pub fn mark(&self, shard: Shard) -> Mark {
        Mark { shard, position: self.checkpoint.positions[shard.index()] }
    }

    pub fn set_position(&mut self, Mark { shard, position }: Mark) {
        self.has_moved |= position != self.mark(shard).position;
        self.checkpoint.positions[shard.index()] = position;
    }

    /// The shards to poll, rotated at random because a leader serves the first shards first.
    pub fn next_round(&mut self) -> Vec<Shard> {
        self.shards.rotate_left(rand::random_range(0..self.shards.len().max(1)));
        self.shards.iter().copied().collect()
    }

    pub fn has_changes(&self) -> bool {
        !self.changes.is_empty()
    }

    pub fn has_moved(&self) -> bool {
        self.has_moved
    }

    /// Appends the update's new changes. If it returns a full response, call it again for the rest.
    pub fn take(&mut self, schema: &Schema, update: &Update) -> Result<Option<Vec<u8>>> {
        let mut mark = self.mark(update.shard);
        if let UpdateBody::Changes { after, .. } = update.body {
            mark.position = mark.position.max(after);
            self.set_position(mark);
        }
        for change in update.changes_since(mark.position) {
            mark.position = mark.position.plus(1);
            if self.wants(schema, change) {
                self.append(schema, mark, change)?;
            }
            self.set_position(mark);
            if self.changes.len() >= RESPONSE_BYTES {
                return Ok(Some(self.response()));
            }
        }
        Ok(None)
    }

    pub fn response(&mut self) -> Vec<u8> {
        let mut out = std::mem::take(&mut self.changes);
        wire::string(&mut out, 2, &self.checkpoint.encode());
        self.has_moved = false;
        out
    }

    fn wants(&self, schema: &Schema, change: &Change) -> bool {
        let has_atype = |atype| schema.is_declared(atype) && self.types.has_atype(atype);
        let has_type = match change {
            Change::Object { otype, .. } => {
                !schema.is_dropped(*otype) && self.types.has_otype(*otype)
            }
            Change::Assoc(change) => has_atype(change.key.list.atype),
            Change::Recounted { list, .. } => has_atype(list.atype),
        };
        has_type && (self.ids.is_empty() || self.ids.contains(&change.item().id()))
    }

    fn append(&mut self, schema: &Schema, mark: Mark, change: &Change) -> Result<()> {
        let mut message = v1::Change {
            id: change.item().id().0,
            shard: mark.shard.0.into(),
            position: mark.position.0,
            token: Token { cluster: self.checkpoint.cluster, marks: vec![mark] }.encode(),
            commit: change.commit().map(|id| id.0.to_string()).unwrap_or_default(),
            ..Default::default()
        };
        let (kind, name, fields) = match change {
            Change::Object { otype, state, .. } => {
                let otype = schema.object_type(*otype)?;
                match state {
                    ObjectState::Written(object) => {
                        message.time = object.created_ms;
                        (
                            ChangeKind::ObjectWritten,
                            &otype.name,
                            Some((&otype.fields, &object.fields)),
                        )
                    }
                    ObjectState::Invalidated => (ChangeKind::ObjectInvalidated, &otype.name, None),
                    ObjectState::Deleted => (ChangeKind::ObjectDeleted, &otype.name, None),
                }
            }
            Change::Assoc(AssocChange { key, old_time, new, count, .. }) => {
                let atype = schema.assoc_type(key.list.atype)?;
                (message.id2, message.count) = (key.id2.0, *count);
                message.time = new.as_ref().map(|new| new.time).or(*old_time).unwrap_or_default();
                let kind = match (old_time, new) {
                    (_, None) => ChangeKind::AssocDeleted,
                    (None, Some(_)) => ChangeKind::AssocAdded,
                    (Some(_), Some(_)) => ChangeKind::AssocReplaced,
                };
                (kind, &atype.name, new.as_ref().map(|new| (&atype.fields, &new.fields)))
            }
            Change::Recounted { list, count } => {
                message.count = *count;
                (ChangeKind::ListInvalidated, &schema.assoc_type(list.atype)?.name, None)
            }
        };
        (message.kind, message.r#type) = (kind.into(), name.clone());
        wire::nested(&mut self.changes, 1, 0x80, |out| {
            out.extend(prost::Message::encode_to_vec(&message));
            if let Some((rules, stored)) = fields {
                render::fields(out, rules, stored.as_bytes());
            }
        });
        Ok(())
    }
}

fn parse_checkpoint(catalog: &Catalog, text: &str) -> Result<Checkpoint> {
    let (cluster, shards) = (catalog.cluster, catalog.sharding.count());
    match Checkpoint::decode(text) {
        _ if text.is_empty() => Ok(Checkpoint { cluster, positions: vec![Position(0); shards] }),
        Some(checkpoint) if checkpoint.cluster != cluster => Err(Reason::HistoryLost.because(
            "the checkpoint is from another cluster; export the graph again, and watch from there",
        )),
        Some(checkpoint) if checkpoint.positions.len() == shards => Ok(checkpoint),
        _ => Err(Reason::Malformed
            .because("checkpoint is damaged or is none; pass that of a response unchanged")),
    }
}
