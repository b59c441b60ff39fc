//! The changes in a shard's log, and the updates that carry them to a cache.

use crate::{Assoc, AssocKey, CommitId, Id, ListKey, Object, Otype, Position, Shard};

/// What a change touches and a query reads. A list and its count are one item.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub enum Item {
    Object(Id),
    List(ListKey),
}

/// The log record at one position. It holds the new values themselves, never a difference.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Change {
    Object {
        id: Id,
        otype: Otype,
        state: ObjectState,
        commit: Option<CommitId>,
    },
    Assoc(AssocChange),
    /// The list was counted afresh, since its rows may have been changed by hand. Caches drop it.
    Recounted {
        list: ListKey,
        count: u64,
    },
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum ObjectState {
    Written(Object),
    /// The object is too large to send, or was changed by hand. Caches drop their copy.
    Invalidated,
    Deleted,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct AssocChange {
    pub key: AssocKey,
    /// The entry's previous time, if it existed, so that a cache need not search for it.
    pub old_time: Option<i64>,
    pub new: Option<Assoc>,
    /// The length of the list afterwards.
    pub count: u64,
    pub commit: Option<CommitId>,
}

/// A position in a named shard.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Mark {
    pub shard: Shard,
    pub position: Position,
}

/// The positions strictly between `after` and `until`, which were skipped when an epoch began. A
/// token with such a position comes from a write that the database has lost.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Gap {
    pub after: Position,
    pub until: Position,
}

/// Moves a cache's copy of one shard forward. A repeated or stale update has no effect.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Update {
    pub shard: Shard,
    /// The newest position that the sender knew. The changes may stop short of it.
    pub head: Position,
    pub body: UpdateBody,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum UpdateBody {
    /// The changes at `after + 1`, `after + 2` and so on.
    Changes { after: Position, changes: Vec<Change> },
    /// The changes cannot be replayed, so the cache must drop the shard and restart at `head`.
    Reset { gaps: Vec<Gap> },
}

impl Item {
    /// The id that decides the shard.
    pub fn id(self) -> Id {
        match self {
            Self::Object(id) => id,
            Self::List(list) => list.id1,
        }
    }
}

impl Change {
    /// Objects with more encoded fields than this travel as invalidations.
    const INLINE_OBJECT_BYTES: usize = 64 << 10;

    pub fn written(object: Object) -> Self {
        let (id, otype) = (object.id, object.otype);
        let state = if object.fields.len() > Self::INLINE_OBJECT_BYTES {
            ObjectState::Invalidated
        } else {
            ObjectState::Written(object)
        };
        Self::Object { id, otype, state, commit: None }
    }

    /// The `Commit` that made the change, if one did.
    pub fn commit(&self) -> Option<CommitId> {
        match self {
            Self::Object { commit, .. } | Self::Assoc(AssocChange { commit, .. }) => *commit,
            Self::Recounted { .. } => None,
        }
    }

    #[must_use]
    pub fn made_by(mut self, id: Option<CommitId>) -> Self {
        if let Self::Object { commit, .. } | Self::Assoc(AssocChange { commit, .. }) = &mut self {
            *commit = id;
        }
        self
    }

    pub fn item(&self) -> Item {
        match self {
            Self::Object { id, .. } => Item::Object(*id),
            Self::Assoc(change) => Item::List(change.key.list),
            Self::Recounted { list, .. } => Item::List(*list),
        }
    }

    /// Roughly the memory that this takes, and at least its size when encoded.
    pub fn weight_bytes(&self) -> usize {
        let fields = match self {
            Self::Object { state: ObjectState::Written(object), .. } => object.fields.len(),
            Self::Assoc(AssocChange { new: Some(assoc), .. }) => assoc.fields.len(),
            _ => 0,
        };
        size_of::<Self>() + fields
    }
}

impl Gap {
    pub fn contains(self, position: Position) -> bool {
        self.after < position && position < self.until
    }
}

impl Update {
    /// The changes that follow `after` and end at the head.
    pub fn complete(after: Mark, changes: Vec<Change>) -> Self {
        let head = after.position.plus(changes.len());
        Self {
            shard: after.shard,
            head,
            body: UpdateBody::Changes { after: after.position, changes },
        }
    }

    pub fn head_mark(&self) -> Mark {
        Mark { shard: self.shard, position: self.head }
    }

    /// The position of a cache's copy after it has applied this update.
    pub fn end(&self) -> Position {
        match &self.body {
            UpdateBody::Changes { after, changes } => after.plus(changes.len()),
            UpdateBody::Reset { .. } => self.head,
        }
    }

    /// Empty for a reset.
    pub fn changes(&self) -> &[Change] {
        match &self.body {
            UpdateBody::Changes { changes, .. } => changes,
            UpdateBody::Reset { .. } => &[],
        }
    }

    /// The changes after `position`. Empty if this update begins later than `position`.
    pub fn changes_since(&self, position: Position) -> &[Change] {
        let UpdateBody::Changes { after, changes } = &self.body else { return &[] };
        let known = position.0.checked_sub(after.0).and_then(|n| usize::try_from(n).ok());
        known.and_then(|known| changes.get(known..)).unwrap_or_default()
    }
}
