//! The values of fields.

use std::collections::BTreeMap;

use tao_proto::v1;
use tao_proto::v1::value::Kind;

/// The fields of an object or association, by name.
pub type Fields = BTreeMap<String, Value>;

/// The value of one field.
#[derive(Clone, Debug, PartialEq)]
#[non_exhaustive]
#[allow(missing_docs)]
pub enum Value {
    String(String),
    Int(i64),
    Float(f64),
    Bool(bool),
    Bytes(Vec<u8>),
}

macro_rules! values_from {
    ($($source:ty => $variant:ident),*) => {$(
        impl From<$source> for Value {
            fn from(value: $source) -> Self {
                Self::$variant(value.into())
            }
        }
    )*};
}
values_from!(
    String => String, &str => String, i64 => Int, i32 => Int, f64 => Float, bool => Bool,
    Vec<u8> => Bytes, &[u8] => Bytes
);

impl Value {
    /// The text, if this is a string.
    pub fn as_str(&self) -> Option<&str> {
        if let Self::String(text) = self { Some(text) } else { None }
    }

    /// The number, if this is an integer.
    pub fn as_int(&self) -> Option<i64> {
        if let Self::Int(n) = self { Some(*n) } else { None }
    }

    pub(crate) fn into_wire(self) -> v1::Value {
        let kind = match self {
            Self::String(text) => Kind::StringValue(text),
            Self::Int(n) => Kind::IntValue(n),
            Self::Float(x) => Kind::FloatValue(x),
            Self::Bool(flag) => Kind::BoolValue(flag),
            Self::Bytes(bytes) => Kind::BytesValue(bytes),
        };
        v1::Value { kind: Some(kind) }
    }
}

/// Leaves out fields of a kind that only a later release knows.
pub fn from_wire(fields: BTreeMap<String, v1::Value>) -> Fields {
    let value = |kind| match kind {
        Kind::StringValue(text) => Value::String(text),
        Kind::IntValue(n) => Value::Int(n),
        Kind::FloatValue(x) => Value::Float(x),
        Kind::BoolValue(flag) => Value::Bool(flag),
        Kind::BytesValue(bytes) => Value::Bytes(bytes),
    };
    fields.into_iter().filter_map(|(name, wire)| Some((name, value(wire.kind?)))).collect()
}
