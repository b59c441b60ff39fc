//! A write: conditions and mutations that take effect together or not at all.
//!
//! A request is parsed into a [`Write`] once, and nothing after that looks at the request again.
//! The matches here have no wildcard arms, so a new mutation does not compile until it says which
//! rows it needs and where it is ordered.

#![deny(clippy::wildcard_enum_match_arm)]

use std::collections::{BTreeMap, BTreeSet};

use serde::{Deserialize, Serialize};
use uuid::Uuid;

use crate::{AssocKey, Atype, CommitId, FieldMap, Fields, Id, ListKey, Otype, Schema, Version};

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Write {
    /// All of them are checked before the first mutation.
    pub conditions: Vec<Condition>,
    /// Each one sees the effects of those before it.
    pub mutations: Vec<Mutation>,
    pub request_id: Option<RequestId>,
    /// Set if the write came as a `Commit`.
    pub commit: Option<CommitId>,
    /// Whether it is a commit of `tao sync`, which writes the synced types and no others.
    pub by_sync: bool,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub enum Condition {
    /// The object exists, at this version if one is given.
    Object {
        id: Id,
        version: Option<Version>,
    },
    NoObject {
        id: Id,
    },
    /// The association exists and has these values.
    Assoc {
        key: AssocKey,
        fields: FieldMap,
    },
    NoAssoc {
        key: AssocKey,
    },
    /// The bounds are inclusive.
    Count {
        list: ListKey,
        min: u64,
        max: u64,
    },
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub enum Mutation {
    AddObject(NewObject),
    UpdateObject {
        id: Id,
        patch: Patch,
        if_version: Option<Version>,
    },
    DeleteObject {
        id: Id,
        if_version: Option<Version>,
        /// The row of the job that is to delete the id's lists.
        purge: Option<AssocKey>,
    },
    AddAssoc {
        key: AssocKey,
        time: Option<i64>,
        fields: Fields,
        if_absent: bool,
    },
    UpdateAssoc {
        key: AssocKey,
        time: Option<i64>,
        patch: Patch,
    },
    DeleteAssoc {
        key: AssocKey,
    },
    ChangeAssocType {
        key: AssocKey,
        new_atype: Atype,
    },
    /// Makes the far side of a pair equal to its home side, which is the side of the smaller id.
    ReconcilePair {
        key: AssocKey,
    },
    /// Deletes a pair for a job, unless its time has changed. If it does, it also purges the object
    /// at `id2`, for which `purge` is the job's row.
    EvictAssoc {
        key: AssocKey,
        time: i64,
        purge: Option<AssocKey>,
    },
    /// Stores an object as the schema now wants it, and claims its unique values. An object of a
    /// dropped type is deleted.
    RewriteObject {
        id: Id,
    },
    /// Purges an object if it has expired. `purge` is the job's row.
    ExpireObject {
        id: Id,
        purge: AssocKey,
    },
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct NewObject {
    pub id: Id,
    pub if_taken: IfTaken,
    pub otype: Otype,
    pub fields: Fields,
    pub created_ms: Option<i64>,
}

/// Changes to some fields. A name is in at most one of the three parts.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Patch {
    pub set: FieldMap,
    pub remove: BTreeSet<String>,
    pub increment: BTreeMap<String, i64>,
}

/// What to do when a new object's id is already in use.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum IfTaken {
    Refuse,
    /// Replaces the other object if it is of the same type, and refuses otherwise.
    Replace,
    /// The id was drawn at random, so the leader draws another on the same shard.
    DrawAgain,
}

/// Lets a leader recognise the retry of a write.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct RequestId {
    pub key: ReceiptKey,
    /// A hash of the request, which tells a retry from a different request with the same id.
    pub fingerprint: [u8; 16],
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct ReceiptKey {
    /// The id whose shard holds the receipt.
    pub anchor: Id,
    pub request_id: Uuid,
}

/// One row that a mutation names.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Target {
    Object(Id),
    Assoc(AssocKey),
}

impl Write {
    /// A write of one mutation, with no condition and no request id.
    pub fn of(mutation: Mutation) -> Self {
        Self { mutations: vec![mutation], ..Self::default() }
    }

    /// The mutation, if the write is no more than that.
    pub fn as_single(&self) -> Option<&Mutation> {
        self.mutations.first().filter(|_| {
            self.mutations.len() == 1 && self.conditions.is_empty() && self.commit.is_none()
        })
    }

    /// The id on whose shard the write is ordered, which its first mutation decides.
    pub fn home(&self, schema: &Schema) -> Id {
        self.mutations.first().map_or(Id(0), |first| first.home(schema))
    }

    /// The rows that the mutations name. Inverses are not among them.
    pub fn targets(&self) -> impl Iterator<Item = Target> {
        self.mutations.iter().flat_map(Mutation::targets)
    }

    /// Replaces each id that was drawn at random with what `draw` makes of it.
    pub fn redraw_ids(&mut self, draw: impl Fn(Id) -> Id) {
        for mutation in &mut self.mutations {
            if let Mutation::AddObject(NewObject { id, if_taken: IfTaken::DrawAgain, .. }) =
                mutation
            {
                *id = draw(*id);
            }
        }
    }
}

impl Mutation {
    /// The association that the mutation may create, whose ends must then have their types.
    pub fn added_assoc(&self) -> Option<AssocKey> {
        match *self {
            Self::AddAssoc { key, .. } => Some(key),
            Self::ChangeAssocType { key, new_atype } => Some(key.with_type(new_atype)),
            Self::AddObject(_)
            | Self::UpdateObject { .. }
            | Self::DeleteObject { .. }
            | Self::UpdateAssoc { .. }
            | Self::DeleteAssoc { .. }
            | Self::EvictAssoc { .. }
            | Self::ExpireObject { .. }
            | Self::RewriteObject { .. }
            | Self::ReconcilePair { .. } => None,
        }
    }

    pub fn targets(&self) -> Vec<Target> {
        match *self {
            Self::AddObject(NewObject { id, .. })
            | Self::UpdateObject { id, .. }
            | Self::RewriteObject { id }
            | Self::DeleteObject { id, purge: None, .. } => vec![Target::Object(id)],
            Self::DeleteObject { id, purge: Some(job), .. }
            | Self::ExpireObject { id, purge: job } => vec![Target::Object(id), Target::Assoc(job)],
            Self::EvictAssoc { key, purge: Some(job), .. } => {
                vec![Target::Assoc(key), Target::Object(key.id2), Target::Assoc(job)]
            }
            Self::AddAssoc { key, .. }
            | Self::UpdateAssoc { key, .. }
            | Self::EvictAssoc { key, purge: None, .. }
            | Self::DeleteAssoc { key }
            | Self::ReconcilePair { key } => {
                vec![Target::Assoc(key)]
            }
            Self::ChangeAssocType { key, new_atype } => {
                vec![Target::Assoc(key), Target::Assoc(key.with_type(new_atype))]
            }
        }
    }

    /// A pair is ordered at its smaller id, so that writes from either side meet at one shard. If
    /// any association of the mutation has no inverse, the mutation is ordered at that list's id.
    fn home(&self, schema: &Schema) -> Id {
        let has_inverse = |atype| schema.assoc_type(atype).is_ok_and(|it| it.inverse.is_some());
        let homes = self.targets().into_iter().map(|target| match target {
            Target::Object(id) => id,
            Target::Assoc(key) if has_inverse(key.list.atype) => key.list.id1.min(key.id2),
            Target::Assoc(key) => key.list.id1,
        });
        homes.max().unwrap_or(Id(0))
    }
}

impl Target {
    /// The id on whose shard the row is stored.
    pub fn id(self) -> Id {
        match self {
            Self::Object(id) => id,
            Self::Assoc(key) => key.list.id1,
        }
    }

    /// This row, and then its inverse if it has one.
    pub fn with_inverse(self, schema: &Schema) -> Vec<Self> {
        match self {
            Self::Object(_) => vec![self],
            Self::Assoc(key) => schema.sides(key).map(Self::Assoc).collect(),
        }
    }
}
