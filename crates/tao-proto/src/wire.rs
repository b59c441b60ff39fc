//! Writes protobuf by hand, for the replies that are built straight from cached bytes.
//!
//! Field numbers must be below 16, so that a key is one byte.

use prost::Message;
use prost::encoding::{encode_varint, encoded_len_varint};

/// A `uint64`, `int64` or `bool` field, left out if zero as proto3 does.
#[inline]
pub fn varint(out: &mut Vec<u8>, number: u8, value: u64) {
    if value != 0 {
        out.push(number << 3);
        encode_varint(value, out);
    }
}

#[inline]
pub fn string(out: &mut Vec<u8>, number: u8, text: &str) {
    nested(out, number, |out| out.extend_from_slice(text.as_bytes()));
}

pub fn message(out: &mut Vec<u8>, number: u8, message: &impl Message) {
    prost::encoding::message::encode(number.into(), message, out);
}

/// A message field whose content `fill` appends.
#[inline]
pub fn nested<R>(out: &mut Vec<u8>, number: u8, fill: impl FnOnce(&mut Vec<u8>) -> R) -> R {
    // The length is not known yet. Guess that it takes one byte, and make room if not.
    out.extend_from_slice(&[number << 3 | 2, 0]);
    let start = out.len();
    let result = fill(out);
    let len = out.len() - start;
    if len < 0x80 {
        out[start - 1] = len as u8;
    } else {
        let extra = encoded_len_varint(len as u64) - 1;
        out.resize(out.len() + extra, 0);
        out.copy_within(start..start + len, start + extra);
        encode_varint(len as u64, &mut &mut out[start - 1..start + extra]);
    }
    result
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::v1;

    #[test]
    fn the_bytes_equal_those_of_prost_at_every_length_boundary() {
        for len in [1, 110, 127, 128, 16_383, 16_384, 1 << 21] {
            let otype = "x".repeat(len);
            let mut out = Vec::new();
            nested(&mut out, 1, |out| {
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
