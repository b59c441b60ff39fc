//! Reads and writes the gRPC messages of a stream. tonic would do that with two buffers for each
//! stream, which stay as large as its largest messages for as long as it is open.

use std::convert::Infallible;

use bytes::{Buf, Bytes};
use futures_util::{StreamExt, stream};
use http_body::Frame;
use http_body_util::{BodyExt, Full, StreamBody};
use hyper::HeaderMap;
use tao_model::limits::REQUEST_BYTES;
use tao_proto::{Encoded, Frames, Incoming, ServerCodec, to_status};
use tonic::body::Body;
use tonic::codec::CompressionEncoding::Gzip;
use tonic::{Status, Streaming};

use crate::context::{ReplyStream, RequestStream};

/// Each message comes after a flag for compression, and its length.
pub const HEADER_BYTES: usize = 5;

pub struct Reader {
    body: Body,
    unread: Bytes,
    /// Empty until the body has ended.
    pub trailers: HeaderMap,
}

impl Reader {
    pub fn new(body: Body) -> Self {
        Self { body, unread: Bytes::new(), trailers: HeaderMap::new() }
    }

    /// `None` if the body ends first.
    async fn take(&mut self, len: usize) -> Result<Option<Bytes>, Status> {
        let mut gathered = Vec::new();
        while gathered.len() + self.unread.len() < len {
            gathered.extend_from_slice(&std::mem::take(&mut self.unread));
            let Some(frame) = self.body.frame().await else {
                return if gathered.is_empty() { Ok(None) } else { Err(cut_short()) };
            };
            match frame?.into_data() {
                Ok(data) => self.unread = data,
                Err(frame) => self.trailers = frame.into_trailers().unwrap_or_default(),
            }
        }
        let last = self.unread.split_to(len - gathered.len());
        if gathered.is_empty() {
            return Ok(Some(last));
        }
        gathered.extend_from_slice(&last);
        Ok(Some(gathered.into()))
    }

    /// The next message and the flags before it.
    pub async fn frame(&mut self, max_bytes: usize) -> Result<Option<(u8, Bytes)>, Status> {
        let Some(header) = self.take(HEADER_BYTES).await? else { return Ok(None) };
        let len = (&header[1..]).get_u32() as usize;
        check_len(len, max_bytes)?;
        Ok(Some((header[0], self.take(len).await?.ok_or_else(cut_short)?)))
    }

    async fn message(&mut self) -> Result<Option<Frames>, Status> {
        let Some((flags, mut message)) = self.frame(REQUEST_BYTES).await? else { return Ok(None) };
        if flags == 0 {
            return Frames::read(&mut message).map(Some).map_err(to_status);
        }
        let whole = Full::new(frame(flags, &message));
        Streaming::new_request(ServerCodec::default(), whole, Some(Gzip), Some(REQUEST_BYTES))
            .message()
            .await
    }
}

pub fn check_len(bytes: usize, max_bytes: usize) -> Result<(), Status> {
    if bytes > max_bytes {
        let limit = bytesize::ByteSize(max_bytes as u64).to_string().replace(".0", "");
        let message = format!("a message of {bytes} bytes is over the limit of {limit}");
        return Err(Status::out_of_range(message));
    }
    Ok(())
}

fn cut_short() -> Status {
    Status::internal("the stream ends inside a message")
}

pub fn messages(body: Body) -> RequestStream {
    let reader = Reader::new(body);
    let next = async |mut reader: Reader| Ok(reader.message().await?.map(|it| (it, reader)));
    stream::try_unfold(reader, next).boxed()
}

pub fn body(replies: ReplyStream) -> Body {
    let frames = stream::unfold(Some(replies), async |replies| {
        let mut replies = replies?;
        let (frame, rest) = match replies.next().await {
            Some(Ok(Encoded(reply))) => (Frame::data(frame(0, &reply)), Some(replies)),
            Some(Err(status)) => (trailers(&status), None),
            None => (trailers(&Status::ok("")), None),
        };
        Some((Ok::<_, Infallible>(frame), rest))
    });
    Body::new(StreamBody::new(frames))
}

pub fn frame(flags: u8, message: &[u8]) -> Bytes {
    [&[flags][..], &(message.len() as u32).to_be_bytes(), message].concat().into()
}

fn trailers(status: &Status) -> Frame<Bytes> {
    let mut headers = HeaderMap::new();
    // `add_header` escapes the message, so it cannot fail.
    _ = status.add_header(&mut headers);
    Frame::trailers(headers)
}

#[cfg(test)]
mod tests {
    use futures_util::FutureExt;
    use rand::prelude::*;

    use super::*;

    /// The frames of a body that arrives in pieces, and whether it ends without an error.
    fn read(bytes: &[u8], piece_bytes: usize) -> (Vec<Bytes>, bool) {
        let piece = |it| Ok::<_, Infallible>(Frame::data(Bytes::copy_from_slice(it)));
        let pieces = Vec::from_iter(bytes.chunks(piece_bytes).map(piece));
        let mut reader = Reader::new(Body::new(StreamBody::new(stream::iter(pieces))));
        let mut frames = Vec::new();
        loop {
            match reader.frame(100).now_or_never().unwrap() {
                Ok(Some((flags, message))) => frames.push(frame(flags, &message)),
                end => return (frames, end.is_ok()),
            }
        }
    }

    #[test]
    fn a_body_reads_the_same_in_any_pieces_and_no_byte_is_lost_without_an_error() {
        let random = &mut StdRng::seed_from_u64(1);
        for _ in 0..2000 {
            let frames = Vec::from_iter((0..random.random_range(1..5)).map(|_| {
                frame(random.random(), &vec![random.random(); random.random_range(0..=100)])
            }));
            let (mut bytes, piece_bytes) = (frames.concat(), random.random_range(1..40));
            assert_eq!(read(&bytes, piece_bytes), (frames, true));

            let at = random.random_range(0..bytes.len());
            if random.random() {
                bytes[at] = random.random()
            } else {
                bytes.truncate(at)
            }
            let (frames, is_whole) = read(&bytes, piece_bytes);
            assert!(bytes.starts_with(&frames.concat()));
            assert_eq!(is_whole, frames.concat() == bytes);
        }
    }
}
