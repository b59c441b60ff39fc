//! What calls return.

use tao_proto::v1;

use crate::{Fields, value};

/// A node of the graph.
#[derive(Clone, Debug, PartialEq)]
#[non_exhaustive]
pub struct Object {
    /// Unique across all object types.
    pub id: u64,
    /// The name of its type.
    pub otype: String,
    /// Includes the schema's defaults for fields that were not set.
    pub fields: Fields,
    /// Grows with every write to this id.
    pub version: u64,
    /// When it was added, in Unix milliseconds.
    pub created_ms: i64,
}

/// One entry of a list.
#[derive(Clone, Debug, PartialEq)]
#[non_exhaustive]
pub struct Assoc {
    /// The id that it points to.
    pub id2: u64,
    /// The sort key: a list runs from the latest time to the earliest.
    pub time: i64,
    /// Includes the schema's defaults for fields that were not set.
    pub fields: Fields,
}

/// An association together with the list that it is in, as queries and exports return it.
#[derive(Clone, Debug, PartialEq)]
#[non_exhaustive]
pub struct Association {
    /// The id whose list it is in.
    pub id1: u64,
    /// The name of its type.
    pub atype: String,
    /// The id that it points to.
    pub id2: u64,
    /// The sort key: a list runs from the latest time to the earliest.
    pub time: i64,
    /// In an export, only the fields that were set. Otherwise the schema's defaults too.
    pub fields: Fields,
}

/// A place in a list: the time and `id2` of the last entry read.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
#[allow(missing_docs)]
pub struct Cursor {
    pub time: i64,
    pub id2: u64,
}

/// Part of a list.
#[derive(Clone, Debug, PartialEq)]
#[non_exhaustive]
pub struct Page {
    /// May be fewer than were asked for, even if the list goes on.
    pub assocs: Vec<Assoc>,
    /// Whether more entries follow.
    pub has_more: bool,
}

/// Some of the objects of a type.
#[derive(Clone, Debug, PartialEq)]
#[non_exhaustive]
pub struct ObjectPage {
    /// In no useful order.
    pub objects: Vec<Object>,
    /// Where the next page begins, if there is one.
    pub next: Option<String>,
}

/// The result of [`Client::obj_add`](crate::Client::obj_add).
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
#[allow(missing_docs)]
pub struct AddedObject {
    pub id: u64,
    pub version: u64,
}

/// The result of [`Client::assoc_add`](crate::Client::assoc_add).
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct AddedAssoc {
    /// False if the association existed.
    pub created: bool,
    /// The time that it has now.
    pub time: i64,
}

impl Object {
    pub(crate) fn from_wire(object: v1::Object) -> Self {
        let v1::Object { id, otype, fields, version, created } = object;
        Self { id, otype, fields: value::from_wire(fields), version, created_ms: created }
    }
}

impl Association {
    pub(crate) fn from_wire(
        v1::Association { id1, atype, id2, time, fields }: v1::Association,
    ) -> Self {
        Self { id1, atype, id2, time, fields: value::from_wire(fields) }
    }
}

impl Assoc {
    /// The place just after this entry.
    pub fn cursor(&self) -> Cursor {
        Cursor::new(self.time, self.id2)
    }
}

impl Cursor {
    /// Rebuilds a cursor from its parts, for example after passing them through a URL or a form.
    pub fn new(time: i64, id2: u64) -> Self {
        Self { time, id2 }
    }
}

impl Page {
    /// Where the next page begins, if there is one.
    pub fn next(&self) -> Option<Cursor> {
        self.assocs.last().filter(|_| self.has_more).map(Assoc::cursor)
    }

    pub(crate) fn from_wire(assocs: Vec<v1::Assoc>, has_more: bool) -> Self {
        let assoc =
            |v1::Assoc { id2, time, fields }| Assoc { id2, time, fields: value::from_wire(fields) };
        Self { assocs: assocs.into_iter().map(assoc).collect(), has_more }
    }
}
