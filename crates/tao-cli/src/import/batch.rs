//! Prepares rows for one batch, whose writes may take effect in any order.

use std::collections::HashMap;
use std::collections::hash_map::Entry;

use tao_files::{Key, Row};
use tao_model::{Id, Schema, Value};
use tokio::sync::OwnedSemaphorePermit;

pub struct Queued {
    pub row: Row,
    /// The memory that it takes.
    pub room: OwnedSemaphorePermit,
}

/// Roughly its memory, and at least its size in a request.
pub fn weight_bytes(row: &Row) -> usize {
    let content = |value: &Value| match value {
        Value::String(text) => text.len(),
        Value::Bytes(bytes) => bytes.len(),
        _ => 0,
    };
    512 + row.fields.iter().map(|(name, value)| 64 + name.len() + content(value)).sum::<usize>()
}

/// The same for the two sides of a pair.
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

/// Of rows with one key, one is left that does what all of them would in their order.
pub fn coalesce(schema: &Schema, rows: impl IntoIterator<Item = Row>) -> Vec<Row> {
    let (mut kept, mut places) = (Vec::<Row>::new(), HashMap::new());
    for row in rows {
        match places.entry(identity(schema, row.key)) {
            Entry::Vacant(place) => {
                place.insert(kept.len());
                kept.push(row);
            }
            Entry::Occupied(place) => {
                let earlier = &mut kept[*place.get()];
                *earlier = Row { time: row.time.or(earlier.time), ..row };
            }
        }
    }
    kept
}
