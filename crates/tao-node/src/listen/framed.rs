//! Sends a stream's replies as gRPC messages. tonic would do that with one buffer for each stream,
//! which stays as large as the largest reply for as long as the stream is open.

use std::convert::Infallible;

use bytes::Bytes;
use futures_util::{StreamExt, stream};
use http_body::Frame;
use http_body_util::StreamBody;
use hyper::HeaderMap;
use tao_proto::Encoded;
use tonic::Status;
use tonic::body::Body;

use crate::context::ReplyStream;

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

/// A message comes after a flag for compression, and its length.
fn message(Encoded(reply): &Encoded) -> Frame<Bytes> {
    Frame::data([&[0][..], &(reply.len() as u32).to_be_bytes(), reply].concat().into())
}

fn trailers(status: &Status) -> Frame<Bytes> {
    let mut headers = HeaderMap::new();
    // It escapes the message, so every status can be written.
    _ = status.add_header(&mut headers);
    Frame::trailers(headers)
}
