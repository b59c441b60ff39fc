//! A small object as the payload of a record.
//!
//! ```text
//! | heat (2) | three widths (1) | type (1 or 2) | version (1 to 8) | created (1 to 8) | fields |
//! ```
//!
//! Each number has as many bytes as it needs. The fields are the bytes of the object's reply.

use tao_model::{Id, Object, ObjectRef, Otype, Version};

use crate::Now;
use crate::heat::Heat;

pub const MAX_PREFIX_BYTES: usize = 21;

/// The bytes that precede the object's fields, and how many of them are used.
pub fn prefix(object: &Object, Heat([stamp, reads]): Heat) -> ([u8; 32], usize) {
    let (mut bytes, mut len) = ([0; 32], 3);
    let numbers = [object.otype.0.into(), object.version.0, object.created_ms.cast_unsigned()];
    let [otype, version, created] = numbers.map(|number: u64| {
        let extra_bytes = number.max(1).ilog2() as u8 / 8;
        bytes[len..len + 8].copy_from_slice(&number.to_le_bytes());
        len += 1 + usize::from(extra_bytes);
        extra_bytes
    });
    bytes[..3].copy_from_slice(&[stamp, reads, otype << 6 | version << 3 | created]);
    (bytes, len)
}

pub fn heat(payload: &[u8]) -> Heat {
    Heat([payload[0], payload[1]])
}

/// Counts a read, and returns whether the object is hot.
#[inline]
pub fn count_read(payload: &mut [u8], now: Now) -> bool {
    let mut heat = heat(payload);
    heat.count_read(now);
    payload[..2].copy_from_slice(&heat.0);
    heat.is_hot()
}

#[inline]
pub fn decode(id: Id, payload: &[u8]) -> ObjectRef<'_> {
    let (widths, mut fields) = (payload[2], &payload[3..]);
    let mut number = |extra_bytes: u8| {
        let (bytes, rest) = fields.split_at(1 + usize::from(extra_bytes & 7));
        // Reading eight bytes and masking them is faster than a copy of variable length.
        let number = match fields.first_chunk() {
            Some(word) => u64::from_le_bytes(*word) & u64::MAX >> (64 - 8 * bytes.len()),
            None => bytes.iter().rfold(0, |number, byte| number << 8 | u64::from(*byte)),
        };
        fields = rest;
        number
    };
    let (otype, version) = (Otype(number(widths >> 6) as u16), Version(number(widths >> 3)));
    let created_ms = number(widths).cast_signed();
    ObjectRef { id, otype, version, created_ms, fields }
}

#[cfg(test)]
mod tests {
    use tao_model::Fields;

    use super::*;

    #[test]
    fn numbers_of_every_width_come_back() {
        for (bits, field_bytes) in (0..=64).flat_map(|bits| [(bits, 0), (bits, 9)]) {
            let number = u64::MAX.unbounded_shr(bits);
            let object = Object {
                id: Id(1),
                otype: Otype((number >> 40) as u16),
                version: Version(number),
                created_ms: (!number.rotate_left(20)).cast_signed(),
                fields: Fields::from_encoded(vec![0xff; field_bytes]),
            };
            let (prefix, len) = prefix(&object, Heat([3, 4]));
            let payload = [&prefix[..len], object.fields.as_bytes()].concat();
            assert_eq!((decode(Id(1), &payload), heat(&payload).0), (object.borrowed(), [3, 4]));
            assert!(len <= MAX_PREFIX_BYTES);
        }
    }
}
