//! Objects and associations as JSON that an import reads back exactly.
//!
//! Many programs hold JSON's numbers as floats, so an integer from 2^53 up is written as a string.
//! A field's value that plain JSON would not tell from a string is tagged with its kind.

use std::collections::BTreeMap;

use serde_json::{Value as Json, json};
use tao_model::Value;
use tao_proto::v1;

use crate::value::{self, EXACT_IN_FLOAT};

pub fn integer(number: impl Into<i128>) -> Json {
    let number = number.into();
    if number.unsigned_abs() < EXACT_IN_FLOAT.into() {
        json!(number as i64)
    } else {
        json!(number.to_string())
    }
}

pub fn fields(fields: BTreeMap<String, v1::Value>) -> Json {
    let known =
        fields.into_iter().filter_map(|(name, value)| Some((name, field(value.into_model()?))));
    Json::Object(known.collect())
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

/// Without its version, which is the cluster's own.
pub fn object(object: v1::Object) -> Json {
    json!({
        "id": integer(object.id),
        "otype": object.otype,
        "created": integer(object.created),
        "fields": fields(object.fields),
    })
}

pub fn association(assoc: v1::Association) -> Json {
    json!({
        "id1": integer(assoc.id1),
        "atype": assoc.atype,
        "id2": integer(assoc.id2),
        "time": integer(assoc.time),
        "fields": fields(assoc.fields),
    })
}
