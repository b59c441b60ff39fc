//! Scans: a shard's rows page by page, in an order of the store's own.

use crate::schema::Type;
use crate::{Assoc, AssocKey, Atype, Id, ListKey, Object, Otype, Shard};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Scan {
    pub shard: Shard,
    pub sweep: Sweep,
    pub limit: u32,
}

/// The kind of row to scan, the one type to read if not all are wanted, and the last row that was read.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Sweep {
    Objects { only: Option<Otype>, after: Option<Id> },
    Assocs { only: Option<Atype>, after: Option<AssocKey> },
}

impl Sweep {
    pub const OBJECTS: Self = Self::Objects { only: None, after: None };
    pub const ASSOCS: Self = Self::Assocs { only: None, after: None };

    /// The rows of one type. `after` has an association's two ids, or an object's id first.
    pub fn of(only: Type, after: Option<(Id, Id)>) -> Self {
        match only {
            Type::Object(otype) => {
                Self::Objects { only: Some(otype), after: after.map(|(id, _)| id) }
            }
            Type::Assoc(atype) => Self::Assocs {
                only: Some(atype),
                after: after.map(|(id1, id2)| AssocKey::new(id1, atype, id2)),
            },
        }
    }
}

/// One page, which has rows of one kind.
#[derive(Debug, Default, PartialEq, Eq)]
pub struct Scanned {
    pub objects: Vec<Object>,
    pub assocs: Vec<(ListKey, Assoc)>,
}

impl Scan {
    /// The scan for the page after `page`, or `None` if `page` was the last.
    pub fn after(self, page: &Scanned) -> Option<Self> {
        let last = (self.limit as usize).checked_sub(1)?;
        let sweep = match self.sweep {
            Sweep::Objects { only, .. } => {
                Sweep::Objects { only, after: Some(page.objects.get(last)?.id) }
            }
            Sweep::Assocs { only, .. } => {
                let (list, assoc) = page.assocs.get(last)?;
                Sweep::Assocs { only, after: Some(AssocKey { list: *list, id2: assoc.id2 }) }
            }
        };
        Some(Self { sweep, ..self })
    }
}
