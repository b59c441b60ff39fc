//! Reads the entries of a [short list](super::short) from the bytes of its reply.

use prost::encoding::decode_varint;
use tao_model::{AssocRef, Id};

/// Consecutive entries of a short list.
#[derive(Clone, Copy)]
pub struct EncodedAssocs<'a>(pub(super) &'a [u8]);

impl<'a> EncodedAssocs<'a> {
    /// The entries as they stand in a response, without the defaults of their fields.
    #[inline]
    pub fn as_bytes(&self) -> &'a [u8] {
        self.0
    }

    /// Splits off the leading entries for which `is_taken` holds, but no more than `most`.
    #[inline]
    pub(super) fn split(self, most: u64, is_taken: impl Fn(AssocRef<'_>) -> bool) -> (Self, Self) {
        let (mut rest, mut next) = (self, self);
        for _ in 0..most {
            if !next.next().is_some_and(&is_taken) {
                break;
            }
            rest = next;
        }
        (Self(&self.0[..self.0.len() - rest.0.len()]), rest)
    }
}

impl<'a> Iterator for EncodedAssocs<'a> {
    type Item = AssocRef<'a>;

    #[inline]
    fn next(&mut self) -> Option<AssocRef<'a>> {
        let after_key = |input: &mut &[u8]| {
            *input = input.get(1..)?;
            decode_varint(input).ok()
        };
        let len = after_key(&mut self.0)?;
        let mut entry = self.0.split_off(..len as usize)?;
        let (id2, time) = (after_key(&mut entry)?, after_key(&mut entry)?);
        Some(AssocRef { id2: Id(id2), time: time.cast_signed(), fields: entry })
    }
}
