//! A segment is a block of up to 64 KiB that holds records one after another.
//!
//! ```text
//! | id (8) | expiry (4) | length of the payload (2) | uses (1) | payload | next record ...
//! ```

use tao_model::Id;

use crate::expiry::Expiry;

pub const MAX_SEGMENT_BYTES: usize = 1 << 16;
const HEADER_BYTES: usize = 15;
/// Stands in place of the uses of a record that has been replaced or removed.
pub const DEAD: u8 = u8::MAX;

/// A segment's number and an offset in that segment, in 16 bits each.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Location(pub u32);

impl Location {
    pub fn new(segment: u16, offset: usize) -> Self {
        Self(u32::from(segment) << 16 | offset as u32)
    }

    #[inline]
    pub fn segment(self) -> usize {
        (self.0 >> 16) as usize
    }

    #[inline]
    pub fn offset(self) -> usize {
        (self.0 & 0xffff) as usize
    }
}

#[derive(Clone, Copy)]
pub struct Header {
    pub id: Id,
    pub expiry: Expiry,
    pub payload_bytes: u16,
    pub uses: u8,
}

impl Header {
    pub fn record_bytes(self) -> usize {
        HEADER_BYTES + usize::from(self.payload_bytes)
    }
}

/// Aligned, so that it never straddles two lines of the processor's cache.
#[derive(Default)]
#[repr(align(32))]
pub struct Segment {
    pub bytes: Vec<u8>,
    pub dead_bytes: u32,
    pub is_main: bool,
}

impl Segment {
    #[inline]
    pub fn header(&self, offset: usize) -> Header {
        let [id @ .., e0, e1, e2, e3, low, high, uses]: [u8; HEADER_BYTES] =
            self.bytes[offset..].first_chunk().copied().unwrap_or_default();
        Header {
            id: Id(u64::from_le_bytes(id)),
            expiry: Expiry(u32::from_le_bytes([e0, e1, e2, e3])),
            payload_bytes: u16::from_le_bytes([low, high]),
            uses,
        }
    }

    #[inline]
    pub fn payload(&self, offset: usize, header: Header) -> &[u8] {
        &self.bytes[offset + HEADER_BYTES..offset + header.record_bytes()]
    }

    #[inline]
    pub fn payload_mut(&mut self, offset: usize, header: Header) -> &mut [u8] {
        &mut self.bytes[offset + HEADER_BYTES..offset + header.record_bytes()]
    }

    #[inline]
    pub fn set_uses(&mut self, offset: usize, uses: u8) {
        self.bytes[offset + HEADER_BYTES - 1] = uses;
    }

    /// The offset and header of each record that is not dead.
    pub fn live(&self) -> impl Iterator<Item = (usize, Header)> {
        let at = |offset| (offset < self.bytes.len()).then(|| (offset, self.header(offset)));
        std::iter::successors(at(0), move |(offset, header)| at(offset + header.record_bytes()))
            .filter(|(_, header)| header.uses != DEAD)
    }

    /// Takes `cost` from the uses of each live record, down to zero.
    pub fn age(&mut self, cost: impl Fn(Header) -> u8) {
        let mut offset = 0;
        while offset < self.bytes.len() {
            let header = self.header(offset);
            if header.uses != DEAD {
                self.set_uses(offset, header.uses.saturating_sub(cost(header)));
            }
            offset += header.record_bytes();
        }
    }

    /// Appends a record whose payload is made of `parts`, and returns its offset.
    pub fn push(&mut self, header: Header, parts: &[&[u8]]) -> usize {
        let offset = self.bytes.len();
        self.bytes.extend_from_slice(&header.id.0.to_le_bytes());
        self.bytes.extend_from_slice(&header.expiry.0.to_le_bytes());
        self.bytes.extend_from_slice(&header.payload_bytes.to_le_bytes());
        self.bytes.push(header.uses);
        parts.iter().for_each(|part| self.bytes.extend_from_slice(part));
        offset
    }
}
