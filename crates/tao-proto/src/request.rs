//! Checks on the parts that many requests share.

use std::collections::BTreeMap;

use prost::DecodeError;
use tao_model::{Error, Excerpt, FieldMap, Id, ListKey, Reason, Result, Schema, Value};

use crate::v1;
use crate::v1::value::Kind;

pub fn malformed(error: DecodeError) -> Error {
    Reason::Malformed.because(format!("the request is not valid protobuf: {error}"))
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
        let value = match value.kind {
            Some(Kind::StringValue(text)) => Value::String(text),
            Some(Kind::IntValue(n)) => Value::Int(n),
            Some(Kind::FloatValue(x)) => Value::Float(x),
            Some(Kind::BoolValue(flag)) => Value::Bool(flag),
            Some(Kind::BytesValue(bytes)) => Value::Bytes(bytes),
            None => {
                return Err(Reason::WrongKind.because(format!(
                    "field {} has no value; set one of string_value, int_value, float_value, \
                     bool_value and bytes_value",
                    Excerpt(&name)
                )));
            }
        };
        Ok((name, value))
    });
    converted.collect()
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
