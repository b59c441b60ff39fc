//! The named values of an object or association.
//!
//! [`Fields`] holds them exactly as the public `Object` and `Assoc` messages do on the wire (map
//! entries under field number 3), sorted by name. A hit therefore copies them into its reply
//! without decoding, and equal fields have equal bytes.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

use bytes::Bytes;
use prost::Message;
use prost::encoding::decode_varint;

use crate::{Corrupt, Reason, Result};

#[derive(Clone, PartialEq, prost::Oneof, Serialize, Deserialize)]
pub enum Value {
    #[prost(string, tag = "1")]
    String(String),
    #[prost(sint64, tag = "2")]
    Int(i64),
    #[prost(double, tag = "3")]
    Float(f64),
    #[prost(bool, tag = "4")]
    Bool(bool),
    #[prost(bytes = "vec", tag = "5")]
    Bytes(Vec<u8>),
}

#[derive(
    Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, strum::Display, strum::EnumString,
)]
#[strum(serialize_all = "lowercase")]
pub enum Kind {
    String,
    Int,
    Float,
    Bool,
    Bytes,
    /// An int of Unix milliseconds.
    Time,
    /// A string that holds one JSON value.
    Json,
}

impl Kind {
    /// The kind of the values that a field of this kind holds.
    #[must_use]
    pub fn stored(self) -> Self {
        match self {
            Self::Time => Self::Int,
            Self::Json => Self::String,
            other => other,
        }
    }
}

impl Value {
    pub fn kind(&self) -> Kind {
        match self {
            Self::String(_) => Kind::String,
            Self::Int(_) => Kind::Int,
            Self::Float(_) => Kind::Float,
            Self::Bool(_) => Kind::Bool,
            Self::Bytes(_) => Kind::Bytes,
        }
    }
}

pub type FieldMap = BTreeMap<String, Value>;

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Fields(Bytes);

#[derive(Message)]
struct WireFields {
    #[prost(btree_map = "string, message", tag = "3")]
    fields: BTreeMap<String, WireValue>,
}

#[derive(PartialEq, Message)]
struct WireValue {
    #[prost(oneof = "Value", tags = "1, 2, 3, 4, 5")]
    value: Option<Value>,
}

impl Fields {
    pub fn encode(map: FieldMap) -> Self {
        let fields = map.into_iter().map(|(name, value)| (name, WireValue { value: Some(value) }));
        Self(WireFields { fields: fields.collect() }.encode_to_vec().into())
    }

    /// Takes bytes that came from [`Self::as_bytes`].
    pub fn from_encoded(bytes: impl Into<Bytes>) -> Self {
        Self(bytes.into())
    }

    pub fn decode(&self) -> Result<FieldMap, Corrupt> {
        let entries = WireFields::decode(self.as_bytes())?.fields.into_iter();
        let map = entries.map(|(name, wire)| Some((name, wire.value?))).collect::<Option<_>>();
        map.ok_or_else(|| Corrupt("a field has no value".into()))
    }

    /// Refuses fields that are too large for their `owner`.
    pub fn within(self, max_bytes: usize, owner: &str) -> Result<Self> {
        if self.len() > max_bytes {
            return Err(Reason::OverLimit.because(format!(
                "fields take {} bytes, but {owner} may have {max_bytes}; store less",
                self.len()
            )));
        }
        Ok(self)
    }

    pub fn as_bytes(&self) -> &[u8] {
        &self.0
    }

    pub fn into_bytes(self) -> Bytes {
        self.0
    }

    pub fn len(&self) -> usize {
        self.0.len()
    }

    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    /// The names in encoded fields, in order, skipping over the values.
    pub(crate) fn names(mut encoded: &[u8]) -> impl Iterator<Item = &[u8]> {
        std::iter::from_fn(move || take_delimited(&mut take_delimited(&mut encoded)?))
    }

    /// The names and values in encoded fields, in order, without a copy.
    #[inline]
    pub(crate) fn entries(mut encoded: &[u8]) -> impl Iterator<Item = (&[u8], EncodedValue<'_>)> {
        std::iter::from_fn(move || {
            let mut entry = take_delimited(&mut encoded)?;
            Some((take_delimited(&mut entry)?, EncodedValue(take_delimited(&mut entry)?)))
        })
    }
}

/// The bytes of a `Value` message.
#[derive(Clone, Copy)]
pub(crate) struct EncodedValue<'a>(&'a [u8]);

impl<'a> EncodedValue<'a> {
    const INT_KEY: u8 = 2 << 3;
    const BYTES_KEY: u8 = 5 << 3 | 2;

    #[inline]
    pub fn int(self) -> Option<i64> {
        let zigzag = decode_varint(&mut self.0.strip_prefix(&[Self::INT_KEY])?).ok()?;
        Some((zigzag >> 1).cast_signed() ^ -(zigzag & 1).cast_signed())
    }

    #[inline]
    pub fn bytes(mut self) -> Option<&'a [u8]> {
        self.0.starts_with(&[Self::BYTES_KEY]).then(|| take_delimited(&mut self.0))?
    }
}

/// Splits off one length-delimited protobuf field that has a one-byte key.
#[inline]
fn take_delimited<'a>(input: &mut &'a [u8]) -> Option<&'a [u8]> {
    *input = input.get(1..)?;
    let len = prost::decode_length_delimiter(&mut *input).ok()?;
    input.split_off(..len)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn zero_values_keep_their_kind() {
        let values = [
            Value::String(String::new()),
            Value::Int(0),
            Value::Float(0.0),
            Value::Bool(false),
            Value::Bytes(vec![]),
        ];
        let map: FieldMap = values.into_iter().map(|v| (v.kind().to_string(), v)).collect();
        let fields = Fields::encode(map.clone());
        assert_eq!(fields.decode().unwrap(), map);
        assert!(Fields::names(fields.as_bytes()).eq(map.keys().map(String::as_bytes)));
    }
}
