//! Prepares rows for one batch, whose writes may take effect in any order.

use std::collections::HashMap;
use std::collections::hash_map::Entry;

use tao_files::{Key, Row};
use tao_model::{Id, Schema, Shard, Value};
use tokio::sync::OwnedSemaphorePermit;

use super::job::Job;

pub struct Queued {
    pub row: Row,
    pub shard: Shard,
    /// The row's reservation in the memory budget for queued rows.
    pub room: OwnedSemaphorePermit,
}

/// Estimates a row's memory. The estimate is at least the row's size in a request.
pub fn weight_bytes(row: &Row) -> usize {
    let content = |value: &Value| match value {
        Value::String(text) => text.len(),
        Value::Bytes(bytes) => bytes.len(),
        _ => 0,
    };
    512 + row.fields.iter().map(|(name, value)| 64 + name.len() + content(value)).sum::<usize>()
}

/// A canonical key, which is the same for an association and its inverse.
pub fn identity(schema: &Schema, key: Key) -> Key {
    match key {
        Key::Assoc(key) => Key::Assoc(schema.sides(key).min().unwrap_or(key)),
        object => object,
    }
}

pub fn home(key: Key) -> Id {
    match key {
        Key::Object(id, _) => id,
        Key::Assoc(key) => key.list.id1,
    }
}

/// Merges rows with the same key into one row that has the effect of writing them in order.
pub fn coalesce(
    Job { schema, if_absent, .. }: &Job,
    rows: impl IntoIterator<Item = Row>,
) -> Vec<Row> {
    let (mut kept, mut indexes) = (Vec::<Row>::new(), HashMap::new());
    for row in rows {
        match indexes.entry(identity(schema, row.key)) {
            Entry::Vacant(index) => {
                index.insert(kept.len());
                kept.push(row);
            }
            Entry::Occupied(_) if *if_absent => {}
            Entry::Occupied(index) => {
                let earlier = &mut kept[*index.get()];
                *earlier = Row { time: row.time.or(earlier.time), ..row };
            }
        }
    }
    kept
}
