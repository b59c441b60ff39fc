//! The changed rows that wait for the next commit. It does no I/O.

use crate::item::{Item, Key, Row, id_in};
use crate::writer::{COMMIT_BYTES, COMMIT_ITEMS};

/// One row's change.
pub struct Change {
    pub table: usize,
    /// The key that the row has given up, if any.
    pub removed: Option<Key>,
    pub written: Option<(Key, Row)>,
    pub items: Vec<Item>,
}

#[derive(Default)]
pub struct Batch {
    changes: Vec<Change>,
    /// How many of the changes are of transactions that have ended.
    ended: usize,
}

impl Batch {
    pub fn has_room_for(&self, change: &Change) -> bool {
        let items = || self.changes.iter().chain([change]).flat_map(|it| &it.items);
        self.changes.is_empty()
            || (items().count() <= COMMIT_ITEMS
                && items().map(Item::bytes).sum::<usize>() <= COMMIT_BYTES)
    }

    pub fn push(&mut self, change: Change) {
        self.changes.push(change);
    }

    pub fn end_transaction(&mut self) {
        self.ended = self.changes.len();
    }

    pub fn has_ended(&self) -> bool {
        self.ended > 0
    }

    /// Takes the changes of the transactions that have ended.
    pub fn take_ended(&mut self) -> Vec<Change> {
        self.changes.drain(..std::mem::take(&mut self.ended)).collect()
    }

    /// The row as the batch leaves it, or `None` if the batch does not change it.
    pub fn row(&self, table: usize, key: Key) -> Option<Option<&Row>> {
        self.changes.iter().rev().filter(|it| it.table == table).find_map(|change| {
            match &change.written {
                Some((written, row)) if *written == key => Some(Some(row)),
                _ => (change.removed == Some(key)).then_some(None),
            }
        })
    }

    /// The rows that a change of the batch has given an id in a column.
    pub fn keys_with(&self, table: usize, column: usize, id: u64) -> Vec<Key> {
        let written = self.changes.iter().filter(|it| it.table == table).flat_map(|it| &it.written);
        written.filter(|(_, row)| id_in(row, column) == Some(id)).map(|(key, _)| *key).collect()
    }
}
