//! Short ways to write requests.

use std::collections::BTreeMap;

use tao_model::Value;
pub use tao_proto::v1::obj_add_request::Placement;
pub use tao_proto::v1::operation::Call;
pub use tao_proto::v1::outcome::Reply;
pub use tao_proto::v1::*;

pub type FieldMap = BTreeMap<String, tao_proto::v1::Value>;

pub fn field(name: &str, value: Value) -> FieldMap {
    [(name.to_owned(), value.into())].into()
}

pub fn named(name: &str) -> FieldMap {
    field("name", Value::String(name.into()))
}

pub fn sized(bytes: usize) -> FieldMap {
    named(&"x".repeat(bytes))
}

pub fn uuid() -> String {
    uuid::Uuid::new_v4().to_string()
}

pub fn critical() -> Option<ReadOptions> {
    Some(ReadOptions { critical: true, ..Default::default() })
}

pub fn at_least(token: &str) -> Option<ReadOptions> {
    Some(ReadOptions { at_least: vec![token.into()], ..Default::default() })
}

pub fn within_ms(ms: i32) -> Option<ReadOptions> {
    let max_staleness =
        prost_types::Duration { seconds: (ms / 1000).into(), nanos: ms % 1000 * 1_000_000 };
    Some(ReadOptions { max_staleness: Some(max_staleness), ..Default::default() })
}

pub fn obj_add(id: u64, otype: &str, fields: FieldMap) -> ObjAddRequest {
    ObjAddRequest {
        otype: otype.into(),
        fields,
        placement: Some(Placement::Id(id)),
        ..Default::default()
    }
}

pub fn obj_get(id: u64) -> ObjGetRequest {
    ObjGetRequest { id: Some(id), ..Default::default() }
}

pub fn obj_update(id: u64, fields: FieldMap) -> ObjUpdateRequest {
    ObjUpdateRequest { id: Some(id), fields, ..Default::default() }
}

pub fn obj_delete(id: u64) -> ObjDeleteRequest {
    ObjDeleteRequest { id: Some(id), ..Default::default() }
}

pub fn add(id1: u64, atype: &str, id2: u64, time: i64) -> AssocAddRequest {
    AssocAddRequest {
        id1: Some(id1),
        atype: atype.into(),
        id2: Some(id2),
        time: Some(time),
        ..Default::default()
    }
}

pub fn delete(id1: u64, atype: &str, id2: u64) -> AssocDeleteRequest {
    AssocDeleteRequest { id1: Some(id1), atype: atype.into(), id2: Some(id2), ..Default::default() }
}

pub fn change_type(id1: u64, atype: &str, id2: u64, new_atype: &str) -> AssocChangeTypeRequest {
    let (atype, new_atype) = (atype.into(), new_atype.into());
    AssocChangeTypeRequest {
        id1: Some(id1),
        atype,
        id2: Some(id2),
        new_atype,
        ..Default::default()
    }
}

pub fn get(id1: u64, atype: &str, id2s: impl IntoIterator<Item = u64>) -> AssocGetRequest {
    AssocGetRequest {
        id1: Some(id1),
        atype: atype.into(),
        id2s: id2s.into_iter().collect(),
        ..Default::default()
    }
}

pub fn count(id1: u64, atype: &str) -> AssocCountRequest {
    AssocCountRequest { id1: Some(id1), atype: atype.into(), options: None }
}

pub fn range(id1: u64, atype: &str, pos: u64, limit: u32) -> AssocRangeRequest {
    AssocRangeRequest { id1: Some(id1), atype: atype.into(), pos, limit, ..Default::default() }
}

pub fn id2s(assocs: &[Assoc]) -> Vec<u64> {
    assocs.iter().map(|assoc| assoc.id2).collect()
}
