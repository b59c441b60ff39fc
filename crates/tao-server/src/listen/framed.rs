//! Reads and writes the gRPC messages of a stream. tonic would do that with two buffers for each
//! stream, which stay as large as its largest messages for as long as it is open.

use std::convert::Infallible;

use bytes::{Buf, Bytes};
use futures_util::{StreamExt, stream};
use http_body::Frame;
use http_body_util::{BodyDataStream, BodyExt, Full, StreamBody};
use hyper::HeaderMap;
use tao_model::limits::REQUEST_BYTES;
use tao_proto::{Encoded, Frames, Incoming, ServerCodec, to_status};
use tonic::body::Body;
use tonic::codec::CompressionEncoding::Gzip;
use tonic::{Status, Streaming};

use crate::context::{ReplyStream, RequestStream};

/// Each message comes after a flag for compression, and its length.
pub const HEADER_BYTES: usize = 5;

struct Reader {
    body: BodyDataStream<Body>,
    unread: Bytes,
}

impl Reader {
    /// `None` if the body ends first.
    async fn take(&mut self, len: usize) -> Result<Option<Bytes>, Status> {
        let mut gathered = Vec::new();
        while gathered.len() + self.unread.len() < len {
            gathered.extend_from_slice(&std::mem::take(&mut self.unread));
            let Some(chunk) = self.body.next().await else {
                return if gathered.is_empty() { Ok(None) } else { Err(cut_short()) };
            };
            self.unread = chunk?;
        }
        let last = self.unread.split_to(len - gathered.len());
        if gathered.is_empty() {
            return Ok(Some(last));
        }
        gathered.extend_from_slice(&last);
        Ok(Some(gathered.into()))
    }

    async fn message(&mut self) -> Result<Option<Frames>, Status> {
        let Some(header) = self.take(HEADER_BYTES).await? else { return Ok(None) };
        let len = (&header[1..]).get_u32() as usize;
        if len > REQUEST_BYTES {
            return Err(Status::out_of_range(format!(
                "a message of {len} bytes is over the limit of 8 MiB"
            )));
        }
        let mut message = self.take(len).await?.ok_or_else(cut_short)?;
        if header[0] == 0 {
            return Frames::read(&mut message).map(Some).map_err(to_status);
        }
        let whole = Full::new(Bytes::from([header, message].concat()));
        Streaming::new_request(ServerCodec::default(), whole, Some(Gzip), Some(REQUEST_BYTES))
            .message()
            .await
    }
}

fn cut_short() -> Status {
    Status::internal("the stream ends inside a message")
}

pub fn messages(body: Body) -> RequestStream {
    let reader = Reader { body: body.into_data_stream(), unread: Bytes::new() };
    let next = async |mut reader: Reader| Ok(reader.message().await?.map(|it| (it, reader)));
    stream::try_unfold(reader, next).boxed()
}

pub fn body(replies: ReplyStream) -> Body {
    let frames = stream::unfold(Some(replies), async |replies| {
        let mut replies = replies?;
        let (frame, rest) = match replies.next().await {
            Some(Ok(reply)) => (message(&reply), Some(replies)),
            Some(Err(status)) => (trailers(&status), None),
            None => (trailers(&Status::ok("")), None),
        };
        Some((Ok::<_, Infallible>(frame), rest))
    });
    Body::new(StreamBody::new(frames))
}

fn message(Encoded(reply): &Encoded) -> Frame<Bytes> {
    Frame::data([&[0][..], &(reply.len() as u32).to_be_bytes(), reply].concat().into())
}

fn trailers(status: &Status) -> Frame<Bytes> {
    let mut headers = HeaderMap::new();
    // `add_header` escapes the message, so it cannot fail.
    _ = status.add_header(&mut headers);
    Frame::trailers(headers)
}
