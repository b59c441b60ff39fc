//! Guesses from a few bytes of each operation which item it reads, so that the cache can prefetch.
//! It expects fields in the order of their numbers, and a wrong guess costs only time.

use bytes::Bytes;
use prost::encoding::decode_varint;
use tao_coherence::ReadThrough;
use tao_model::{Id, Item, ListKey, Schema};
use tao_proto::v1;

use crate::read::request::ReadRequest;

/// With fewer operations, there are too few memory stalls for prefetching to overlap.
const MIN_OPERATIONS: usize = 8;

pub fn operations(cache: &ReadThrough, operations: &[Bytes]) {
    if operations.len() >= MIN_OPERATIONS {
        let schema = &cache.catalog().schema;
        cache.local().prefetch(operations.iter().filter_map(|op| item(op, schema)));
    }
}

#[inline]
fn item(mut operation: &[u8], schema: &Schema) -> Option<Item> {
    let rest = &mut operation;
    if let Some(tag) = rest.strip_prefix(&[0x08]) {
        *rest = tag;
        decode_varint(rest).ok()?;
    }
    let call_field = decode_varint(rest).ok()? as u32 >> 3;
    decode_varint(rest).ok()?;
    *rest = rest.strip_prefix(&[0x08])?;
    let id = Id(decode_varint(rest).ok()?);
    match (call_field, *rest) {
        (v1::ObjGetRequest::FIELD, _) => Some(Item::Object(id)),
        (
            v1::AssocGetRequest::FIELD
            | v1::AssocCountRequest::FIELD
            | v1::AssocRangeRequest::FIELD
            | v1::AssocTimeRangeRequest::FIELD,
            [0x12, len, name @ ..],
        ) => {
            let name = name.get(..usize::from(*len))?;
            let atype = schema.assoc_types().iter().find(|atype| atype.name.as_bytes() == name)?;
            Some(Item::List(ListKey { id1: id, atype: atype.number }))
        }
        _ => None,
    }
}

#[cfg(test)]
mod tests {
    use prost::Message;
    use tao_model::Atype;
    use tao_proto::v1::operation::Call;
    use tao_proto::v1::{AssocCountRequest, ObjGetRequest, Operation};

    use super::*;

    #[test]
    fn reads_are_recognised_and_cut_ones_do_no_harm() {
        let schema = Schema::default().evolve("[assocs.likes]").unwrap();
        let object = ObjGetRequest { id: Some(300), ..Default::default() };
        let count = AssocCountRequest { id1: Some(0), atype: "likes".into(), options: None };
        let list = Item::List(ListKey { id1: Id(0), atype: Atype(0) });
        for (tag, call, expected) in
            [(0, Call::ObjGet(object), Item::Object(Id(300))), (999, Call::AssocCount(count), list)]
        {
            let encoded = Operation { tag, call: Some(call), timeout_ms: 0 }.encode_to_vec();
            assert_eq!(item(&encoded, &schema), Some(expected));
            assert!((0..encoded.len()).all(|len| item(&encoded[..len], &schema).is_none()));
        }
    }
}
