//! Makes rows into the operations of one batch, which may take effect in any order.

use std::collections::HashMap;
use std::collections::hash_map::Entry;

use tao_files::{Key, Row};
use tao_model::{Id, Result, Schema, Value};
use tao_proto::v1;
use tao_proto::v1::obj_add_request::Placement;
use tao_proto::v1::operation::Call;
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

/// It has no request id: a repeat does the same again, and receipts would cost a third of the speed.
pub fn write(schema: &Schema, row: Row) -> Result<Call> {
    let fields = row.fields.into_iter().map(|(name, value)| (name, value.into())).collect();
    Ok(match row.key {
        Key::Object(id, otype) => Call::ObjAdd(v1::ObjAddRequest {
            otype: schema.object_type(otype)?.name.clone(),
            placement: Some(Placement::Id(id.0)),
            created: row.time,
            replace: true,
            fields,
            request_id: String::new(),
        }),
        Key::Assoc(key) => Call::AssocAdd(v1::AssocAddRequest {
            id1: Some(key.list.id1.0),
            atype: schema.assoc_type(key.list.atype)?.name.clone(),
            id2: Some(key.id2.0),
            time: row.time,
            fields,
            request_id: String::new(),
        }),
    })
}

/// Finds out who has an object's id, without filling a cache.
pub fn look_up(row: &Row) -> Call {
    let options = Some(v1::ReadOptions { no_fill: true, ..Default::default() });
    Call::ObjGet(v1::ObjGetRequest { id: Some(home(row.key).0), options, known_version: 0 })
}
