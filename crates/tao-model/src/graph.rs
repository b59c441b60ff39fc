//! Objects, associations and the order of a list.

use serde::{Deserialize, Serialize};

use crate::{Atype, Fields, Id, Otype, Version};

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Object {
    pub id: Id,
    pub otype: Otype,
    pub version: Version,
    pub created_ms: i64,
    pub fields: Fields,
}

/// An [`Object`] whose encoded fields are borrowed.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct ObjectRef<'a> {
    pub id: Id,
    pub otype: Otype,
    pub version: Version,
    pub created_ms: i64,
    pub fields: &'a [u8],
}

/// Names the list of associations that share `id1` and a type.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub struct ListKey {
    pub id1: Id,
    pub atype: Atype,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub struct AssocKey {
    pub list: ListKey,
    pub id2: Id,
}

/// One entry of a list.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Assoc {
    pub id2: Id,
    pub time: i64,
    pub fields: Fields,
}

/// An [`Assoc`] whose encoded fields are borrowed.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct AssocRef<'a> {
    pub id2: Id,
    pub time: i64,
    pub fields: &'a [u8],
}

/// An entry's sort key. A list runs from the greatest cursor to the least.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Cursor {
    pub time: i64,
    pub id2: Id,
}

impl Object {
    pub fn borrowed(&self) -> ObjectRef<'_> {
        let Self { id, otype, version, created_ms, ref fields } = *self;
        ObjectRef { id, otype, version, created_ms, fields: fields.as_bytes() }
    }
}

impl ObjectRef<'_> {
    pub fn owned(&self) -> Object {
        let Self { id, otype, version, created_ms, fields } = *self;
        Object { id, otype, version, created_ms, fields: Fields::from_encoded(fields.to_vec()) }
    }
}

impl ListKey {
    /// The keys of all entries that the list could have.
    pub fn keys(self) -> std::ops::RangeInclusive<AssocKey> {
        AssocKey { list: self, id2: Id(0) }..=AssocKey { list: self, id2: Id(u64::MAX) }
    }
}

impl AssocKey {
    pub fn new(id1: Id, atype: Atype, id2: Id) -> Self {
        Self { list: ListKey { id1, atype }, id2 }
    }

    #[must_use]
    pub fn with_type(self, atype: Atype) -> Self {
        Self::new(self.list.id1, atype, self.id2)
    }
}

impl Assoc {
    pub fn cursor(&self) -> Cursor {
        self.borrowed().cursor()
    }

    pub fn borrowed(&self) -> AssocRef<'_> {
        AssocRef { id2: self.id2, time: self.time, fields: self.fields.as_bytes() }
    }
}

impl Cursor {
    /// Reverses the order of cursors, so that code for a list's newest end also serves its oldest.
    #[must_use]
    pub fn mirrored(self) -> Self {
        Self { time: !self.time, id2: Id(!self.id2.0) }
    }
}

impl AssocRef<'_> {
    #[must_use]
    pub fn mirrored(self) -> Self {
        let Cursor { time, id2 } = self.cursor().mirrored();
        Self { id2, time, ..self }
    }

    pub fn cursor(&self) -> Cursor {
        Cursor { time: self.time, id2: self.id2 }
    }

    pub fn owned(&self) -> Assoc {
        Assoc { id2: self.id2, time: self.time, fields: Fields::from_encoded(self.fields.to_vec()) }
    }
}
