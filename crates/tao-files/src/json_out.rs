//! Objects and associations as JSON that an import reads back exactly.
//!
//! Many programs parse JSON numbers as floats, so an integer from 2^53 up is written as a string. A
//! field value that would be mistaken for a string is tagged with its kind.

use serde_json::{Value as Json, json};
use tao_model::{FieldMap, Value};

use crate::integer::EXACT_IN_FLOAT;
use crate::value;

pub fn integer(number: impl Into<i128>) -> Json {
    let number = number.into();
    if number.unsigned_abs() < EXACT_IN_FLOAT.into() {
        json!(number as i64)
    } else {
        json!(number.to_string())
    }
}

pub fn fields(fields: FieldMap) -> Json {
    Json::Object(fields.into_iter().map(|(name, value)| (name, field(value))).collect())
}

fn field(value: Value) -> Json {
    match value {
        Value::String(text) => json!(text),
        Value::Bool(flag) => json!(flag),
        Value::Int(n) if n.unsigned_abs() < EXACT_IN_FLOAT => json!(n),
        Value::Float(x) if x.is_finite() => json!(x),
        other => json!({ other.kind().to_string(): value::text(&other) }),
    }
}

/// An object as JSON. The version is left out, since it has no meaning in another cluster.
pub fn object(id: u64, otype: &str, created_ms: i64, values: FieldMap) -> Json {
    json!({ "id": integer(id), "otype": otype, "created": integer(created_ms), "fields": fields(values) })
}

pub fn association(id1: u64, atype: &str, id2: u64, time: i64, values: FieldMap) -> Json {
    json!({
        "id1": integer(id1),
        "atype": atype,
        "id2": integer(id2),
        "time": integer(time),
        "fields": fields(values),
    })
}
