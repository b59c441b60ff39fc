//! How servers read requests and write replies.
//!
//! Replies are bytes that the handler has already encoded, so a hit never builds message structs.
//! Lists of calls arrive undecoded, so that they can be counted before memory is spent on them, and
//! so that a malformed call does not fail the others.

use std::marker::PhantomData;
use std::ops::Range;

use bytes::{Buf, BufMut, Bytes};
use prost::encoding::{self, DecodeContext, WireType};
use prost::{DecodeError, Message};
use tao_model::{Reason, Result, limits};
use tonic::Status;
use tonic::codec::{Codec, DecodeBuf, Decoder, EncodeBuf, Encoder};

use crate::request::{check_size, malformed};
use crate::{to_status, v1};

/// A reply message in protobuf's wire form.
#[derive(Debug, Default)]
pub struct Encoded(pub Vec<u8>);

impl Encoded {
    pub fn of(message: &impl Message) -> Self {
        Self(message.encode_to_vec())
    }
}

/// The entries of a message's repeated field number 1, each still encoded.
#[derive(Debug, Default)]
pub struct Frames {
    message: Bytes,
    /// Where each entry lies in `message`.
    spans: Vec<Range<u32>>,
}

impl Frames {
    pub fn len(&self) -> usize {
        self.spans.len()
    }

    pub fn is_empty(&self) -> bool {
        self.spans.is_empty()
    }

    /// The memory that the message holds.
    pub fn bytes(&self) -> usize {
        self.message.len() + size_of_val(self.spans.as_slice())
    }

    #[inline]
    pub fn get(&self, index: usize) -> &[u8] {
        let Range { start, end } = self.spans[index];
        &self.message[start as usize..end as usize]
    }

    /// An entry that keeps the whole message alive.
    pub fn share(&self, index: usize) -> Bytes {
        self.message.slice_ref(self.get(index))
    }
}

/// A `QueryRequest` whose steps are still encoded.
#[derive(Message)]
pub struct FramedQuery {
    #[prost(bytes = "bytes", repeated, tag = "1")]
    pub steps: Vec<Bytes>,
    #[prost(message, optional, tag = "2")]
    pub options: Option<v1::ReadOptions>,
}

pub trait Incoming: Sized + Send + 'static {
    fn read(input: &mut impl Buf) -> Result<Self>;
}

impl<M: Message + Default + 'static> Incoming for M {
    fn read(input: &mut impl Buf) -> Result<Self> {
        check_size(input.remaining())?;
        M::decode(input).map_err(malformed)
    }
}

impl Incoming for Frames {
    fn read(input: &mut impl Buf) -> Result<Self> {
        let message = input.copy_to_bytes(input.remaining());
        let (mut rest, mut spans) =
            (&message[..], Vec::with_capacity(message.len().min(2048) / 16));
        while let Some(len) = skip_frame(&mut rest).map_err(malformed)? {
            if spans.len() == limits::BATCH_OPERATIONS {
                return Err(Reason::OverLimit.because(
                    "operations has more than 1,000 entries; send them in several messages",
                ));
            }
            let end = message.len() - rest.len();
            spans.push((end - len) as u32..end as u32);
        }
        Ok(Self { message, spans })
    }
}

/// Moves past the next entry, and returns the length of its content.
#[inline]
fn skip_frame(input: &mut &[u8]) -> Result<Option<usize>, DecodeError> {
    // Nearly every entry is shorter than 128 bytes.
    if let [0x0a, len @ ..0x80, rest @ ..] = *input
        && let Some(after) = rest.get(usize::from(*len)..)
    {
        *input = after;
        return Ok(Some(usize::from(*len)));
    }
    while input.has_remaining() {
        let (number, wire_type): (u32, WireType) = encoding::decode_key(input)?;
        if number == 1 {
            encoding::check_wire_type(WireType::LengthDelimited, wire_type)?;
            let len = encoding::decode_varint(&mut &**input)?;
            encoding::skip_field(wire_type, number, input, DecodeContext::default())?;
            return Ok(Some(len as usize));
        }
        encoding::skip_field(wire_type, number, input, DecodeContext::default())?;
    }
    Ok(None)
}

pub struct ServerCodec<T>(PhantomData<T>);

impl<T> Default for ServerCodec<T> {
    fn default() -> Self {
        Self(PhantomData)
    }
}

impl<T: Incoming> Codec for ServerCodec<T> {
    type Encode = Encoded;
    type Decode = T;
    type Encoder = Self;
    type Decoder = Self;

    fn encoder(&mut self) -> Self {
        Self::default()
    }

    fn decoder(&mut self) -> Self {
        Self::default()
    }
}

impl<T> Encoder for ServerCodec<T> {
    type Item = Encoded;
    type Error = Status;

    fn encode(&mut self, reply: Encoded, out: &mut EncodeBuf<'_>) -> Result<(), Status> {
        out.put_slice(&reply.0);
        Ok(())
    }
}

impl<T: Incoming> Decoder for ServerCodec<T> {
    type Item = T;
    type Error = Status;

    fn decode(&mut self, input: &mut DecodeBuf<'_>) -> Result<Option<T>, Status> {
        T::read(input).map(Some).map_err(to_status)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn frames_are_counted_before_they_are_decoded() {
        let read = |count| Frames::read(&mut b"\x0a\x01\xff".repeat(count).as_slice());
        let frames = read(1000).unwrap();
        assert!((0..frames.len()).map(|index| frames.get(index)).eq([b"\xff"; 1000]));
        assert_eq!(read(1001).unwrap_err().reason, Reason::OverLimit);
    }

    #[test]
    fn unknown_fields_are_skipped_and_a_cut_frame_is_refused() {
        let message = [&b"\x10\x05\x0a\x01a\x0a\x00\x0a\x80\x01"[..], &[7; 128]].concat();
        let frames = Frames::read(&mut message.as_slice()).unwrap();
        assert!((0..frames.len()).map(|index| frames.share(index)).eq([&b"a"[..], b"", &[7; 128]]));
        assert_eq!(Frames::read(&mut &b"\x0a\x05a"[..]).unwrap_err().reason, Reason::Malformed);
    }
}
