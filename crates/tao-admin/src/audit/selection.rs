//! What one batch of an audit looks at.

use std::collections::BTreeSet;

use tao_model::{AssocKey, Item, ListKey, Schema};

#[derive(Default)]
pub struct Selection {
    pub items: BTreeSet<Item>,
    /// The lists in `items` for which every entry is compared with its inverse.
    pub whole_lists: BTreeSet<ListKey>,
    pub pairs: BTreeSet<Pair>,
}

/// An association and its inverse. `home` is the side of the smaller id, where writes are ordered.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Pair {
    pub home: AssocKey,
    pub far: AssocKey,
}

impl Pair {
    /// `None` if the association has no other side, or need not have one yet.
    pub fn of(key: AssocKey, schema: &Schema) -> Option<Self> {
        let other =
            schema.sides(key).find(|side| *side != key && !schema.is_filling(key.list.atype))?;
        Some(Self { home: key.min(other), far: key.max(other) })
    }
}

impl Selection {
    pub fn add_whole(&mut self, item: Item) {
        self.items.insert(item);
        if let Item::List(list) = item {
            self.whole_lists.insert(list);
        }
    }

    pub fn len(&self) -> usize {
        self.items.len() + self.pairs.len()
    }
}
