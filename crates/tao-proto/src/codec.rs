//! How servers read requests and write replies.
//!
//! Replies are bytes that the handler has already encoded, so a hit never builds message structs.
//! Lists of calls arrive undecoded, so that they can be counted before memory is spent on them, and
//! so that a malformed call does not fail the others.

use std::marker::PhantomData;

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
#[derive(Debug)]
pub struct Frames(pub Vec<Bytes>);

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
        let mut input = input.copy_to_bytes(input.remaining());
        let mut frames = Vec::new();
        while let Some(frame) = next_frame(&mut input).map_err(malformed)? {
            if frames.len() == limits::BATCH_OPERATIONS {
                return Err(Reason::OverLimit.because(
                    "operations has more than 1,000 entries; send them in several messages",
                ));
            }
            frames.push(frame);
        }
        Ok(Self(frames))
    }
}

fn next_frame(input: &mut Bytes) -> Result<Option<Bytes>, DecodeError> {
    while input.has_remaining() {
        let (number, wire_type): (u32, WireType) = encoding::decode_key(input)?;
        if number == 1 {
            let mut frame = Bytes::new();
            encoding::bytes::merge(wire_type, &mut frame, input, DecodeContext::default())?;
            return Ok(Some(frame));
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
        assert_eq!(read(1000).unwrap().0, vec![&b"\xff"[..]; 1000]);
        assert_eq!(read(1001).unwrap_err().reason, Reason::OverLimit);
    }

    #[test]
    fn unknown_fields_are_skipped_and_a_cut_frame_is_refused() {
        assert_eq!(Frames::read(&mut &b"\x10\x05\x0a\x01a"[..]).unwrap().0, [&b"a"[..]]);
        assert_eq!(Frames::read(&mut &b"\x0a\x05a"[..]).unwrap_err().reason, Reason::Malformed);
    }
}
