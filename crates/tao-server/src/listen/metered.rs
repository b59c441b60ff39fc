//! The bodies of a call's request and reply, which charge their bytes to the call's account.

use std::pin::Pin;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::task::{Context, Poll, ready};

use bytes::{Buf, Bytes};
use futures_util::FutureExt;
use futures_util::future::BoxFuture;
use http_body::Frame;

use tao_model::{Result, limits};
use tao_proto::to_status;
use tonic::Status;
use tonic::body::Body;

use super::eviction::OpenCall;
use super::eviction::STREAM_WINDOW_BYTES;
use super::framed::HEADER_BYTES;
use super::request_body::RequestBody;
use tao_rpc::budget::Charge;

/// A request up to this size is covered by the call's base charge.
pub const SMALL_REQUEST_BYTES: usize = 4 << 10;
/// The size limit of a health check, which anyone may send without a key.
pub const MAX_KEYLESS_BYTES: usize = 1 << 10;
/// A reply goes to the network in parts of this size, so that a reset can drop the rest.
const CHUNK_BYTES: usize = 128 << 10;

type Polled = Poll<Option<Result<Frame<Bytes>, Status>>>;

/// Follows gRPC's framing: each message comes after a flag and its length.
#[derive(Default)]
struct Framing {
    header: [u8; HEADER_BYTES],
    header_len: usize,
    /// The bytes still to come of the message whose header is complete.
    missing_bytes: usize,
    /// The message's last four bytes so far. A gzip message ends with its uncompressed length.
    tail: u32,
}

impl Framing {
    /// Consumes `data`. Returns the largest message length found in a header or a gzip trailer.
    fn advance(&mut self, mut data: &[u8]) -> usize {
        let mut longest = 0;
        loop {
            let skipped = self.missing_bytes.min(data.len());
            self.missing_bytes -= skipped;
            if self.header[0] == 1 && skipped > 0 {
                let last = &data[skipped.saturating_sub(4)..skipped];
                self.tail =
                    last.iter().fold(self.tail, |tail, byte| tail >> 8 | u32::from(*byte) << 24);
                if self.missing_bytes == 0 {
                    longest = longest.max(self.tail as usize);
                }
            }
            data.advance(skipped);
            let Ok(byte) = data.try_get_u8() else { return longest };
            self.header[self.header_len] = byte;
            self.header_len = (self.header_len + 1) % HEADER_BYTES;
            if self.header_len == 0 {
                self.missing_bytes = (&self.header[1..]).get_u32() as usize;
                longest = longest.max(self.missing_bytes);
            }
        }
    }

    fn is_inside_message(&self) -> bool {
        self.header_len > 0 || self.missing_bytes > 0
    }
}

/// A request body. A large message is read only once the budget has room for all of it.
pub struct Requests {
    body: RequestBody,
    call: Arc<OpenCall>,
    framing: Framing,
    /// For a stream, the charge for unread bytes that the transport may be buffering.
    window: Option<Charge>,
    waiting: Option<(Bytes, BoxFuture<'static, Result<Charge>>)>,
}

impl Requests {
    pub fn new(body: RequestBody, call: Arc<OpenCall>, is_stream: bool) -> Self {
        let window = is_stream.then(|| call.account.charge(0));
        Self { body, call, framing: Framing::default(), window, waiting: None }
    }
}

impl http_body::Body for Requests {
    type Data = Bytes;
    type Error = Status;

    fn poll_frame(self: Pin<&mut Self>, cx: &mut Context<'_>) -> Polled {
        let Self { body, call, framing, window, waiting } = self.get_mut();
        loop {
            if let Some((data, room)) = waiting {
                let (room, data) = (ready!(room.poll_unpin(cx)), std::mem::take(data));
                *waiting = None;
                *call.request.lock() = room.map_err(to_status)?;
                call.note_progress();
                return Poll::Ready(Some(Ok(Frame::data(data))));
            }
            let polled = Pin::new(&mut *body).poll_frame(cx);
            let is_inside = framing.is_inside_message();
            call.awaits_request.store(polled.is_pending() && is_inside, Relaxed);
            if let Some(window) = window {
                let has_more = matches!(polled, Poll::Ready(Some(Ok(_))));
                window.resize(if has_more { STREAM_WINDOW_BYTES } else { 0 });
                if !is_inside {
                    call.request.lock().resize(0);
                }
            }
            let frame = ready!(polled).transpose()?;
            let data = match frame.map(Frame::into_data) {
                Some(Ok(data)) => data,
                Some(Err(trailers)) => return Poll::Ready(Some(Ok(trailers))),
                None => return Poll::Ready(None),
            };
            let message_bytes = framing.advance(&data);
            if framing.is_inside_message() {
                call.note_progress();
            }
            // A message over the limit needs no reservation, since the service refuses it.
            match message_bytes {
                ..=SMALL_REQUEST_BYTES => {}
                bytes if call.account.is_peer() => call.request.lock().resize(bytes),
                bytes @ ..=limits::REQUEST_BYTES => {
                    // Release the reservation for a gzip message's compressed length first.
                    call.request.lock().resize(0);
                    *waiting = Some((data, Arc::clone(call).admit(bytes).boxed()));
                    continue;
                }
                _ => {}
            }
            return Poll::Ready(Some(Ok(Frame::data(data))));
        }
    }
}

pub struct Replies {
    body: Body,
    call: Arc<OpenCall>,
    /// What is left of a large frame, and the charge for all of it.
    rest: Option<(Bytes, Charge)>,
}

/// A reply chunk. The transport drops it after writing it to the socket.
struct Unsent {
    data: Bytes,
    call: Arc<OpenCall>,
    _charge: Charge,
}

impl AsRef<[u8]> for Unsent {
    fn as_ref(&self) -> &[u8] {
        &self.data
    }
}

impl Drop for Unsent {
    fn drop(&mut self) {
        self.call.note_sent();
    }
}

impl Replies {
    pub fn new(body: Body, call: Arc<OpenCall>) -> Self {
        Self { body, call, rest: None }
    }

    fn hand_over(&self, data: Bytes) -> Polled {
        self.call.note_unsent();
        let (_charge, call) = (self.call.account.charge(data.len()), Arc::clone(&self.call));
        Poll::Ready(Some(Ok(Frame::data(Bytes::from_owner(Unsent { data, call, _charge })))))
    }
}

impl http_body::Body for Replies {
    type Data = Bytes;
    type Error = Status;

    fn poll_frame(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Polled {
        let (mut rest, charge) = match self.rest.take() {
            Some(rest) => rest,
            None => match ready!(Pin::new(&mut self.body).poll_frame(cx))
                .transpose()?
                .map(Frame::into_data)
            {
                Some(Ok(data)) if data.len() <= CHUNK_BYTES => return self.hand_over(data),
                Some(Ok(data)) => {
                    let charge = self.call.account.charge(data.len());
                    (data, charge)
                }
                Some(Err(trailers)) => return Poll::Ready(Some(Ok(trailers))),
                None => return Poll::Ready(None),
            },
        };
        // A copy, since a slice would keep the whole frame alive.
        let chunk = Bytes::copy_from_slice(&rest.split_to(rest.len().min(CHUNK_BYTES)));
        self.rest = (!rest.is_empty()).then_some((rest, charge));
        self.hand_over(chunk)
    }

    fn is_end_stream(&self) -> bool {
        self.rest.is_none() && self.body.is_end_stream()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn messages_are_found_wherever_the_bytes_are_cut() {
        let bytes =
            [&[0, 0, 0, 0, 0][..], &[1, 0, 0, 1, 2], &[9; 254], &[1, 2, 0, 0], &[0, 0, 0, 0, 1, 9]]
                .concat();
        for size in 1..=bytes.len() {
            let mut framing = Framing::default();
            let longest = bytes.chunks(size).map(|chunk| framing.advance(chunk)).max();
            assert_eq!((longest, framing.is_inside_message()), (Some(513), false));
            framing.advance(&[0]);
            assert!(framing.is_inside_message());
        }
    }
}
