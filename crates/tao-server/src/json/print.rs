//! From protobuf's binary form, as this server writes it, to JSON.

use bytes::Buf;
use prost::encoding::{WireType, decode_key, decode_varint};
use prost_reflect::{FieldDescriptor, Kind, MessageDescriptor};
use serde_json::Value;

use super::scalar::{self, Wire};

/// `None` if the bytes are not such a message.
pub fn print(descriptor: &MessageDescriptor, encoded: &[u8]) -> Option<Vec<u8>> {
    let mut out = Vec::with_capacity(2 * encoded.len());
    message(&mut out, descriptor, encoded).map(|()| out)
}

/// Takes the next field's number and value.
fn take_field<'a>(input: &mut &'a [u8]) -> Option<(u32, Wire<&'a [u8]>)> {
    let (number, wire_type) = decode_key(input).ok()?;
    let value = match wire_type {
        WireType::Varint => Wire::Varint(decode_varint(input).ok()?),
        WireType::SixtyFourBit => Wire::Fixed64(input.try_get_u64_le().ok()?),
        WireType::LengthDelimited => {
            let len = decode_varint(input).ok()?.try_into().ok()?;
            Wire::Delimited(input.split_off(..len)?)
        }
        _ => return None,
    };
    Some((number, value))
}

/// The values of one field. Those of a list need not be next to each other.
fn values(mut encoded: &[u8], number: u32) -> impl Iterator<Item = Wire<&[u8]>> {
    let fields = std::iter::from_fn(move || take_field(&mut encoded));
    fields.filter(move |field| field.0 == number).map(|field| field.1)
}

fn message(out: &mut Vec<u8>, descriptor: &MessageDescriptor, encoded: &[u8]) -> Option<()> {
    let (mut rest, mut numbers) = (encoded, Vec::new());
    while !rest.is_empty() {
        let (number, _) = take_field(&mut rest)?;
        if !numbers.contains(&number) {
            numbers.push(number);
        }
    }
    let fields = numbers.into_iter().filter_map(|number| descriptor.get_field(number));
    separated(out, *b"{}", fields, |out, field| {
        out.extend([b"\"", field.json_name().as_bytes(), b"\":"].into_iter().flatten());
        let (kind, values) = (field.kind(), values(encoded, field.number()));
        match kind.as_message() {
            Some(of) if field.is_map() => {
                separated(out, *b"{}", values, |out, it| entry(out, of, it))
            }
            _ if field.is_packed() => {
                separated(out, *b"[]", values.flat_map(unpack), |out, it| one(out, &kind, it))
            }
            _ if field.is_list() => separated(out, *b"[]", values, |out, it| one(out, &kind, it)),
            _ => one(out, &kind, values.last()?),
        }
    })
}

fn separated<T>(
    out: &mut Vec<u8>,
    [open, close]: [u8; 2],
    items: impl Iterator<Item = T>,
    mut append: impl FnMut(&mut Vec<u8>, T) -> Option<()>,
) -> Option<()> {
    out.push(open);
    for (index, item) in items.enumerate() {
        out.extend((index > 0).then_some(b','));
        append(out, item)?;
    }
    out.push(close);
    Some(())
}

/// The numbers of a packed list, or the one number of an entry that is not packed.
fn unpack(value: Wire<&[u8]>) -> impl Iterator<Item = Wire<&[u8]>> {
    let (mut packed, single) = match value {
        Wire::Delimited(packed) => (packed, None),
        single => (&[][..], Some(single)),
    };
    std::iter::from_fn(move || decode_varint(&mut packed).ok().map(Wire::Varint)).chain(single)
}

fn entry(out: &mut Vec<u8>, of: &MessageDescriptor, entry: Wire<&[u8]>) -> Option<()> {
    let Wire::Delimited(entry) = entry else { return None };
    // An entry leaves out a key or value that is zero or empty.
    let part = |field: FieldDescriptor| {
        let zero = match field.kind() {
            Kind::String | Kind::Bytes | Kind::Message(_) => Wire::Delimited(&[][..]),
            Kind::Double => Wire::Fixed64(0),
            _ => Wire::Varint(0),
        };
        (field.kind(), values(entry, field.number()).last().unwrap_or(zero))
    };
    let [key, value] = [of.map_entry_key_field(), of.map_entry_value_field()].map(part);
    let key = match scalar::print(&key.0, key.1)? {
        Value::String(text) => text,
        other => other.to_string(),
    };
    serde_json::to_writer(&mut *out, &key).ok()?;
    out.push(b':');
    one(out, &value.0, value.1)
}

fn one(out: &mut Vec<u8>, kind: &Kind, value: Wire<&[u8]>) -> Option<()> {
    match (scalar::as_object(kind), value) {
        (Some(descriptor), Wire::Delimited(encoded)) => message(out, descriptor, encoded),
        _ => serde_json::to_writer(out, &scalar::print(kind, value)?).ok(),
    }
}
