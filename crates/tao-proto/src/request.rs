//! Checks on the parts that many requests share.

use std::collections::BTreeMap;

use prost::{DecodeError, Message};
use tao_model::{Error, Excerpt, FieldMap, Id, ListKey, Reason, Result, Schema, Value, limits};

use crate::v1;
use crate::v1::value::Kind;

pub fn malformed(error: DecodeError) -> Error {
    Reason::Malformed.because(format!("the request is not valid protobuf: {error}"))
}

/// Refuses an operation before memory is spent on decoding it.
#[inline]
pub fn check_size(bytes: usize) -> Result<()> {
    if bytes <= limits::OPERATION_BYTES {
        return Ok(());
    }
    Err(Reason::OverLimit.because(
        "the request takes over 2 MiB, but fields may take 1 MiB in an object and 64 KiB in an \
         association; send less, or split a commit",
    ))
}

/// Extracts the tag from an operation that is too large or too malformed to decode.
pub fn tag_of(operation: &[u8]) -> u64 {
    // prost decodes a `u64` as a message with the value in field 1, which is the tag's field.
    let mut tag = 0_u64;
    _ = tag.merge(operation);
    tag
}

pub fn id(field: &str, id: Option<u64>) -> Result<Id> {
    id.map(Id).ok_or_else(|| {
        Reason::MissingId.because(format!("{field} is missing; set it (0 is a valid id)"))
    })
}

pub fn list(schema: &Schema, id1: Option<u64>, atype: &str) -> Result<ListKey> {
    Ok(ListKey { id1: id("id1", id1)?, atype: schema.assoc_type_named("atype", atype)?.number })
}

pub fn fields(fields: BTreeMap<String, v1::Value>) -> Result<FieldMap> {
    let converted = fields.into_iter().map(|(name, value)| {
        let value = value.into_model().ok_or_else(|| {
            Reason::WrongKind.because(format!(
                "field {} has no value; set one of string_value, int_value, float_value, \
                     bool_value and bytes_value",
                Excerpt(&name)
            ))
        })?;
        Ok((name, value))
    });
    converted.collect()
}

impl v1::Value {
    pub fn into_model(self) -> Option<Value> {
        Some(match self.kind? {
            Kind::StringValue(text) => Value::String(text),
            Kind::IntValue(n) => Value::Int(n),
            Kind::FloatValue(x) => Value::Float(x),
            Kind::BoolValue(flag) => Value::Bool(flag),
            Kind::BytesValue(bytes) => Value::Bytes(bytes),
        })
    }
}

impl From<Value> for v1::Value {
    fn from(value: Value) -> Self {
        let kind = match value {
            Value::String(text) => Kind::StringValue(text),
            Value::Int(n) => Kind::IntValue(n),
            Value::Float(x) => Kind::FloatValue(x),
            Value::Bool(flag) => Kind::BoolValue(flag),
            Value::Bytes(bytes) => Kind::BytesValue(bytes),
        };
        Self { kind: Some(kind) }
    }
}
