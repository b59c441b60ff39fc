//! The values of fields.

use std::collections::BTreeMap;

use tao_proto::v1;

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

    /// The number, if this is a float.
    pub fn as_float(&self) -> Option<f64> {
        if let Self::Float(x) = self { Some(*x) } else { None }
    }

    /// The flag, if this is a boolean.
    pub fn as_bool(&self) -> Option<bool> {
        if let Self::Bool(flag) = self { Some(*flag) } else { None }
    }

    /// The bytes, if this is a byte string.
    pub fn as_bytes(&self) -> Option<&[u8]> {
        if let Self::Bytes(bytes) = self { Some(bytes) } else { None }
    }

    pub(crate) fn into_wire(self) -> v1::Value {
        self.into_model().into()
    }

    /// `None` for a kind of value that only a later release knows.
    pub(crate) fn from_wire(wire: v1::Value) -> Option<Self> {
        wire.into_model().map(Self::from_model)
    }

    /// Internal, for tao's command line: it may change in any release.
    #[doc(hidden)]
    pub fn into_model(self) -> tao_model::Value {
        match self {
            Self::String(text) => tao_model::Value::String(text),
            Self::Int(n) => tao_model::Value::Int(n),
            Self::Float(x) => tao_model::Value::Float(x),
            Self::Bool(flag) => tao_model::Value::Bool(flag),
            Self::Bytes(bytes) => tao_model::Value::Bytes(bytes),
        }
    }

    /// Internal, for tao's command line: it may change in any release.
    #[doc(hidden)]
    pub fn from_model(value: tao_model::Value) -> Self {
        match value {
            tao_model::Value::String(text) => Self::String(text),
            tao_model::Value::Int(n) => Self::Int(n),
            tao_model::Value::Float(x) => Self::Float(x),
            tao_model::Value::Bool(flag) => Self::Bool(flag),
            tao_model::Value::Bytes(bytes) => Self::Bytes(bytes),
        }
    }
}

pub fn to_wire(fields: Fields) -> impl Iterator<Item = (String, v1::Value)> {
    fields.into_iter().map(|(name, value)| (name, value.into_wire()))
}

/// Leaves out the fields of a kind that only a later release knows.
pub fn from_wire(fields: BTreeMap<String, v1::Value>) -> Fields {
    fields.into_iter().filter_map(|(name, wire)| Some((name, Value::from_wire(wire)?))).collect()
}
