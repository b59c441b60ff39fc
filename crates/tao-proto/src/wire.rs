//! Writes protobuf by hand, for the replies that are built straight from cached bytes.

use prost::Message;
use prost::encoding::{encode_varint, encoded_len_varint};

const VARINT: u32 = 0;
const LENGTH_DELIMITED: u32 = 2;

/// Appends a field's key except for the last byte, which the caller appends together with the
/// value. For field numbers below 16, the returned byte is the whole key.
#[inline(always)]
fn begin_key(out: &mut Vec<u8>, number: u32, wire_type: u32) -> u8 {
    let mut key = number << 3 | wire_type;
    while key >= 0x80 {
        out.push(key as u8 | 0x80);
        key >>= 7;
    }
    key as u8
}

/// A `uint64`, `int64` or `bool` field, left out if zero as proto3 does.
#[inline(always)]
pub fn varint(out: &mut Vec<u8>, number: u32, value: u64) {
    if value == 0 {
        return;
    }
    let key = begin_key(out, number, VARINT);
    match value {
        ..0x80 => out.extend_from_slice(&[key, value as u8]),
        // Ids and times take six to eight bytes, which is too many to write one by one.
        0x80..0x100_0000_0000_0000 => {
            let len = encoded_len_varint(value);
            let [a, b, c, d, e, f, g, h] = spread(value, len).to_le_bytes();
            let end = out.len() + 1 + len;
            out.extend_from_slice(&[key, a, b, c, d, e, f, g, h]);
            out.truncate(end);
        }
        _ => {
            out.push(key);
            encode_varint(value, out);
        }
    }
}

/// Encodes a varint of `len` bytes: seven bits per byte, with the top bit set in all but the last.
#[inline]
fn spread(mut value: u64, len: usize) -> u64 {
    value = value & 0x0fff_ffff | (value & 0x00ff_ffff_f000_0000) << 4;
    value = value & 0x0000_3fff_0000_3fff | (value & 0x0fff_c000_0fff_c000) << 2;
    value = value & 0x007f_007f_007f_007f | (value & 0x3f80_3f80_3f80_3f80) << 1;
    value | 0x0080_8080_8080_8080 >> (64 - 8 * len)
}

#[inline]
pub fn string(out: &mut Vec<u8>, number: u32, text: &str) {
    nested(out, number, text.len(), |out| out.extend_from_slice(text.as_bytes()));
}

pub fn message(out: &mut Vec<u8>, number: u32, message: &impl Message) {
    prost::encoding::message::encode(number, message, out);
}

/// A message field whose content `fill` appends. The length precedes the content but is known only
/// afterwards, so the content must be moved if `expected_bytes` is a poor guess.
#[inline]
pub fn nested<R>(
    out: &mut Vec<u8>,
    number: u32,
    expected_bytes: usize,
    fill: impl FnOnce(&mut Vec<u8>) -> R,
) -> R {
    let key = begin_key(out, number, LENGTH_DELIMITED);
    let len_at = out.len() + 1;
    let start = len_at + if expected_bytes < 0x80 { 1 } else { 2 };
    out.extend_from_slice(&[key, 0, 0]);
    out.truncate(start);
    let result = fill(out);
    let len = out.len() - start;
    match (&mut out[len_at..start], len) {
        ([only], ..0x80) => *only = len as u8,
        ([low, high], 0x80..0x4000) => (*low, *high) = (len as u8 | 0x80, (len >> 7) as u8),
        _ => fit_length(out, len_at, start),
    }
    result
}

/// Writes the length of `out[start..]` at `len_at`, and moves the content to follow it directly.
fn fit_length(out: &mut Vec<u8>, len_at: usize, start: usize) {
    let len = out.len() - start;
    let moved = len_at + encoded_len_varint(len as u64);
    out.resize(start.max(moved) + len, 0);
    out.copy_within(start..start + len, moved);
    out.truncate(moved + len);
    encode_varint(len as u64, &mut &mut out[len_at..moved]);
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::v1;

    #[test]
    fn keys_equal_those_of_prost_at_every_field_number() {
        for number in [1, 15, 16, 17, 31, 32, 2047, 2048, (1 << 29) - 1] {
            let (mut ours, mut theirs) = (Vec::new(), Vec::new());
            for value in [1, 300, u64::MAX] {
                varint(&mut ours, number, value);
                prost::encoding::uint64::encode(number, &value, &mut theirs);
            }
            for text in ["short".to_owned(), "long".repeat(100)] {
                string(&mut ours, number, &text);
                prost::encoding::string::encode(number, &text, &mut theirs);
            }
            assert_eq!(ours, theirs, "field {number}");
        }
    }

    #[test]
    fn varints_equal_those_of_prost_at_every_width() {
        for count in
            (0..64).flat_map(|bit| [(1 << bit) - 1, 1 << bit, 0xdead_beef_f00d_cafe >> bit])
        {
            let mut out = Vec::new();
            varint(&mut out, 1, count);
            assert_eq!(out, v1::AssocCountResponse { count }.encode_to_vec(), "{count}");
        }
    }

    #[test]
    fn the_bytes_equal_those_of_prost_at_every_length_boundary() {
        let lens = (100..130).chain(16_350..16_390).chain([1, 1 << 21]);
        for (len, expected_bytes) in lens.flat_map(|len| [(len, 0), (len, 1000)]) {
            let otype = "x".repeat(len);
            let mut out = Vec::new();
            nested(&mut out, 1, expected_bytes, |out| {
                varint(out, 1, u64::MAX);
                string(out, 2, &otype);
                varint(out, 4, 0);
                varint(out, 5, -1_i64 as u64);
            });
            let object =
                Some(v1::Object { id: u64::MAX, otype, created: -1, ..Default::default() });
            assert!(out == v1::ObjGetResponse { object, ..Default::default() }.encode_to_vec());
        }
    }
}
