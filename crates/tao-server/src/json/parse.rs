//! From JSON to protobuf's binary form.
//!
//! An unknown field is refused, since a misspelt `if_version` must not become an unconditional write.

use std::fmt;

use prost::encoding::encode_varint;
use prost_reflect::{FieldDescriptor, Kind, MessageDescriptor};
use serde::de::{self, Deserialize, DeserializeSeed, Deserializer, MapAccess, SeqAccess, Visitor};
use serde_json::value::RawValue;
use tao_model::{Excerpt, Reason, Result};
use tao_proto::wire;

use super::scalar::{self, Wire};

/// An empty text stands for an empty message.
pub fn parse(descriptor: &MessageDescriptor, json: &[u8]) -> Result<Vec<u8>> {
    let (json, mut out) = (json.strip_prefix("\u{feff}".as_bytes()).unwrap_or(json), Vec::new());
    if !json.is_empty() {
        let mut input = serde_json::Deserializer::from_slice(json);
        let parsed = input.deserialize_any(Message { descriptor, out: &mut out });
        parsed.and_then(|()| input.end()).map_err(|error| {
            let message = error.to_string();
            // serde quotes a string of the wrong type in full, and ends with what it expected.
            let cause = &message[message.floor_char_boundary(message.len().saturating_sub(600))..];
            Reason::Malformed.because(format!("the JSON is no {}: {cause}", descriptor.name()))
        })?;
    }
    Ok(out)
}

struct Message<'a> {
    descriptor: &'a MessageDescriptor,
    out: &'a mut Vec<u8>,
}

impl<'de> Visitor<'de> for Message<'_> {
    type Value = ();

    fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(
            f,
            "a {}: an object that may have {}",
            self.descriptor.name(),
            names(self.descriptor)
        )
    }

    fn visit_map<A: MapAccess<'de>>(self, mut map: A) -> Result<(), A::Error> {
        let (Self { descriptor, out }, mut set) = (self, Vec::<FieldDescriptor>::new());
        while let Some(name) = map.next_key::<String>()? {
            let found = descriptor.get_field_by_json_name(&name);
            let field = found.or_else(|| descriptor.get_field_by_name(&name)).ok_or_else(|| {
                let (message, name, known) = (descriptor.name(), Excerpt(&name), names(descriptor));
                de::Error::custom(format!("{message} has no field {name}; it has {known}"))
            })?;
            if !map.next_value_seed(Field { field: &field, out })? {
                continue;
            }
            let oneof = field.containing_oneof();
            let excludes =
                |it: &&FieldDescriptor| oneof.is_some() && it.containing_oneof() == oneof;
            if set.contains(&field) {
                return Err(de::Error::custom(format!("{name} is set twice")));
            }
            if let Some(other) = set.iter().find(excludes) {
                return Err(de::Error::custom(format!(
                    "set only one of {} and {name}",
                    other.name()
                )));
            }
            set.push(field);
        }
        Ok(())
    }
}

fn names(descriptor: &MessageDescriptor) -> String {
    let names = Vec::from_iter(descriptor.fields().map(|field| field.name().to_owned()));
    if names.is_empty() { "no fields".into() } else { names.join(", ") }
}

/// All that follows a field's name. The result is false for `null`, which leaves the field unset.
struct Field<'a> {
    field: &'a FieldDescriptor,
    out: &'a mut Vec<u8>,
}

impl<'de> DeserializeSeed<'de> for Field<'_> {
    type Value = bool;

    fn deserialize<D: Deserializer<'de>>(self, input: D) -> Result<bool, D::Error> {
        input.deserialize_option(self)
    }
}

impl<'de> Visitor<'de> for Field<'_> {
    type Value = bool;

    fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let shape = if self.field.is_map() { "an object" } else { "an array" };
        write!(f, "{shape} for {}", self.field.name())
    }

    fn visit_none<E>(self) -> Result<bool, E> {
        Ok(false)
    }

    fn visit_some<D: Deserializer<'de>>(self, input: D) -> Result<bool, D::Error> {
        let Self { field, out } = self;
        match (field.is_map(), field.is_list()) {
            (true, _) => input.deserialize_map(Field { field, out }),
            (_, true) => input.deserialize_seq(Field { field, out }),
            _ => One::of(field, out).deserialize(input).map(|()| true),
        }
    }

    fn visit_seq<A: SeqAccess<'de>>(self, mut items: A) -> Result<bool, A::Error> {
        let Self { field, out } = self;
        let is_packed = field.is_packed();
        let mut append_all = |out: &mut Vec<u8>| {
            while items.next_element_seed(One { is_packed, ..One::of(field, out) })?.is_some() {}
            Ok(true)
        };
        match is_packed {
            true => wire::nested(out, field.number(), 0, append_all),
            false => append_all(out),
        }
    }

    fn visit_map<A: MapAccess<'de>>(self, mut entries: A) -> Result<bool, A::Error> {
        let (Self { field, out }, mut keys) = (self, Vec::new());
        let Kind::Message(entry) = field.kind() else { return Ok(false) };
        let (key_kind, value) = (entry.map_entry_key_field().kind(), entry.map_entry_value_field());
        while let Some(text) = entries.next_key::<String>()? {
            let key = scalar::parse(&key_kind, &text, true).map_err(|takes| {
                de::Error::custom(format!("a key of {} must be {takes}", field.name()))
            })?;
            // Writing the entry's length may move the entry, so its key is located from the end.
            let key_to_end = wire::nested(out, field.number(), 0, |out| {
                let start = out.len();
                key.append(out, 1);
                let len = out.len() - start;
                entries.next_value_seed(One { name: &text, ..One::of(&value, out) })?;
                Ok((out.len() - start, len))
            });
            let (to_end, len) = key_to_end?;
            keys.push(out.len() - to_end..out.len() - to_end + len);
        }
        keys.sort_unstable_by_key(|key| &out[key.clone()]);
        match keys.windows(2).any(|pair| out[pair[0].clone()] == out[pair[1].clone()]) {
            true => Err(de::Error::custom(format!("{} has one key twice", field.name()))),
            false => Ok(true),
        }
    }
}

/// One value of a field, a list or a map.
struct One<'a> {
    field: &'a FieldDescriptor,
    /// What an error calls the value.
    name: &'a str,
    is_packed: bool,
    out: &'a mut Vec<u8>,
}

impl<'a> One<'a> {
    fn of(field: &'a FieldDescriptor, out: &'a mut Vec<u8>) -> Self {
        Self { field, name: field.name(), is_packed: false, out }
    }
}

impl<'de> DeserializeSeed<'de> for One<'_> {
    type Value = ();

    fn deserialize<D: Deserializer<'de>>(self, input: D) -> Result<(), D::Error> {
        let Self { field, name, is_packed, out } = self;
        let kind = field.kind();
        if let Some(descriptor) = scalar::as_object(&kind) {
            let content = |out: &mut _| input.deserialize_map(Message { descriptor, out });
            return wire::nested(out, field.number(), 0, content);
        }
        // The raw text keeps every digit of a number.
        let raw = <&RawValue>::deserialize(input)?.get();
        let string = raw.starts_with('"').then(|| serde_json::from_str::<String>(raw));
        let string = string.transpose().map_err(|_| {
            de::Error::custom(format!("{} has half of a surrogate pair", Excerpt(name)))
        })?;
        let text = string.as_deref().unwrap_or(raw);
        let value = scalar::parse(&kind, text, string.is_some()).map_err(|takes| {
            de::Error::custom(format!("{} is {}, but takes {takes}", Excerpt(name), Excerpt(text)))
        })?;
        match value {
            Wire::Varint(number) if is_packed => encode_varint(number, out),
            value => value.append(out, field.number()),
        }
        Ok(())
    }
}
