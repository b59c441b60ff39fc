//! Digests a pipeline's outcomes in place. Decoding them into messages would cost the load generator
//! several times what a hit costs the server, and the server would mostly be idle.

use std::collections::BTreeMap;

use prost::Message;
use prost::bytes::Bytes;
use prost::encoding::{WireType, decode_key, decode_varint};
use tao_proto::v1::outcome::Reply;
use tao_proto::v1::{self, value};

use crate::{Digest, Done};

/// The field that holds a payload.
pub(crate) const FIELD: &str = "data";

/// A `PipelineResponse` whose outcomes are still encoded.
#[derive(Message)]
pub struct Outcomes {
    #[prost(bytes = "bytes", repeated, tag = "1")]
    pub outcomes: Vec<Bytes>,
}

/// A message's fields, each with its number, its value if it is a varint, and its content if not.
fn fields(mut message: &[u8]) -> impl Iterator<Item = (u32, u64, &[u8])> {
    std::iter::from_fn(move || {
        let (number, wire_type) =
            (!message.is_empty()).then(|| decode_key(&mut message).ok())??;
        let (value, len) = match wire_type {
            WireType::Varint => (decode_varint(&mut message).ok()?, 0),
            WireType::LengthDelimited => (0, decode_varint(&mut message).ok()?),
            _ => (0, 8),
        };
        Some((number, value, message.split_off(..len as usize)?))
    })
}

/// The value or the content of the first field with a number. Both are empty if there is none.
fn field(message: &[u8], wanted: u32) -> (u64, &[u8]) {
    fields(message).find(|(number, ..)| *number == wanted).map_or((0, &[]), |it| (it.1, it.2))
}

/// The bytes value of the `data` field of an `Object` or an `Assoc`.
fn payload(message: &[u8]) -> &[u8] {
    let mut entries = fields(message).filter(|(number, ..)| *number == 3);
    let entry = entries.find(|(.., entry)| field(entry, 1).1 == FIELD.as_bytes());
    entry.map_or(&[], |(.., entry)| field(field(entry, 2).1, 5).1)
}

pub fn done(outcome: &[u8]) -> Done {
    let (tag, empty) = (field(outcome, 1).0, Digest::default());
    let answer = match fields(outcome).find(|(number, ..)| *number != 1) {
        Some((2, _, response)) => Ok(empty.payload(payload(field(response, 1).1))),
        Some((4, _, response)) => Ok(empty.number(field(response, 1).0)),
        Some((3 | 5 | 6, _, response)) => {
            let assocs = fields(response).filter(|(number, ..)| *number == 1);
            Ok(assocs.fold(empty, |digest, (.., it)| {
                digest.edge(field(it, 1).0, field(it, 2).0.cast_signed(), payload(it))
            }))
        }
        _ => match v1::Outcome::decode(outcome).map(|outcome| outcome.reply) {
            Ok(Some(reply)) => digest_of(reply),
            _ => Err("an outcome is empty or unreadable".into()),
        },
    };
    Done { tag, answer }
}

fn payload_of(fields: &BTreeMap<String, v1::Value>) -> &[u8] {
    match fields.get(FIELD).and_then(|value| value.kind.as_ref()) {
        Some(value::Kind::BytesValue(bytes)) => bytes,
        _ => &[],
    }
}

/// Digests a reply. An error caused by the graph's state, such as `NO_OBJECT`, is no failure.
pub fn digest_of(reply: Reply) -> Result<Digest, String> {
    let empty = Digest::default();
    match reply {
        Reply::ObjGet(v1::ObjGetResponse { object, .. })
        | Reply::ObjLookup(v1::ObjLookupResponse { object }) => {
            Ok(object.map_or(empty, |object| empty.payload(payload_of(&object.fields))))
        }
        Reply::AssocCount(response) => Ok(empty.number(response.count)),
        Reply::AssocGet(v1::AssocGetResponse { assocs })
        | Reply::AssocRange(v1::AssocRangeResponse { assocs, .. })
        | Reply::AssocTimeRange(v1::AssocTimeRangeResponse { assocs, .. }) => {
            Ok(assocs.iter().fold(empty, |digest, assoc| {
                digest.edge(assoc.id2, assoc.time, payload_of(&assoc.fields))
            }))
        }
        Reply::Error(error)
            if !["NO_OBJECT", "ID_TAKEN", "ASSOC_EXISTS"].contains(&error.reason.as_str()) =>
        {
            Err(error.message)
        }
        Reply::Error(_)
        | Reply::ObjAdd(_)
        | Reply::ObjUpdate(_)
        | Reply::ObjDelete(_)
        | Reply::AssocAdd(_)
        | Reply::AssocDelete(_)
        | Reply::AssocUpdate(_)
        | Reply::Commit(_)
        | Reply::AssocChangeType(_) => Ok(empty),
    }
}

#[cfg(test)]
mod tests {
    use tao_model::Value;
    use tao_proto::v1::outcome::Reply;

    use super::*;

    #[test]
    fn an_outcome_has_the_digest_of_its_decoded_reply() {
        let values = [("a", Value::Float(1.5)), ("data", Value::Bytes(vec![7; 200]))];
        let fields = values.map(|(name, value)| (name.to_owned(), value.into())).into();
        let assoc = v1::Assoc { id2: 1 << 60, time: -3, fields };
        let object = Some(v1::Object { id: 4, fields: assoc.fields.clone(), ..Default::default() });
        let assocs = vec![v1::Assoc::default(), assoc];
        for reply in [
            Reply::ObjGet(v1::ObjGetResponse { object, hot: true, not_modified: false }),
            Reply::AssocCount(v1::AssocCountResponse { count: 9 }),
            Reply::AssocGet(v1::AssocGetResponse::default()),
            Reply::AssocRange(v1::AssocRangeResponse { assocs, has_more: true }),
            Reply::Error(v1::Error { message: "no".into(), ..Default::default() }),
        ] {
            let done = done(&v1::Outcome { tag: 5, reply: Some(reply.clone()) }.encode_to_vec());
            assert_eq!((done.tag, done.answer), (5, digest_of(reply)));
        }
    }
}
