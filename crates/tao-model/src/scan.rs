//! Scans: a shard's rows page by page, in an order of the store's own.

use crate::{Assoc, AssocKey, Id, ListKey, Object, Shard};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Scan {
    pub shard: Shard,
    pub sweep: Sweep,
    pub limit: u32,
}

/// The kind of row to scan, and the last row that was read.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Sweep {
    Objects { after: Option<Id> },
    Assocs { after: Option<AssocKey> },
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
            Sweep::Objects { .. } => Sweep::Objects { after: Some(page.objects.get(last)?.id) },
            Sweep::Assocs { .. } => {
                let (list, assoc) = page.assocs.get(last)?;
                Sweep::Assocs { after: Some(AssocKey { list: *list, id2: assoc.id2 }) }
            }
        };
        Some(Self { sweep, ..self })
    }
}
