//! Runs independent calls from one stream and returns their replies as they become ready.
//!
//! The work is driven by the transport asking for the next message. A peer that stops reading is
//! therefore no longer read from, and costs only what is already under way. Calls that must wait run
//! in tasks of their own, so such a peer cannot hold up what they share with others.

use std::collections::VecDeque;
use std::pin::Pin;
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::task::{Context, Poll};

use bytes::Bytes;
use futures_util::future::BoxFuture;
use futures_util::{Stream, StreamExt};
use tao_cache::Now;
use tao_model::limits;
use tao_proto::{Encoded, Frames};
use tokio::task::{JoinSet, coop};
use tonic::Status;

/// A message is sent once it holds this much, or when nothing more is ready.
const FLUSH_BYTES: usize = 64 << 10;
/// Finished replies that the peer has not taken. Beyond this, large ones are dropped and redone.
const MAX_PARKED_BYTES: usize = 1 << 20;
const SMALL_REPLY_BYTES: usize = 4 << 10;
/// How many calls count as one unit of tokio's budget, after 128 of which other tasks get a turn.
const CALLS_PER_TURN: usize = 4;

pub trait Handler: Send + Sync + 'static {
    /// The most calls of one stream that may be waiting, and the most bytes that they may have.
    const MAX_WAITING: (usize, usize);

    fn now(&self) -> Now;

    /// Sees the calls of a message before any of them is started.
    fn preview(&self, _calls: &[Bytes]) {}

    /// Appends the call's reply to `out` as an entry of field 1, or returns the work that makes it.
    fn start(self: &Arc<Self>, call: &Bytes, now: Now, out: &mut Vec<u8>) -> Option<Deferred>;
}

pub struct Deferred {
    pub reply: BoxFuture<'static, Vec<u8>>,
    /// True for reads, whose reply may be thrown away and made again.
    pub is_repeatable: bool,
}

struct Finished {
    call: Bytes,
    /// The size of the reply that an earlier run dropped, or 0.
    redo_bytes: usize,
    /// The reply, or just its size if there was no room to keep it.
    reply: Result<Vec<u8>, usize>,
}

pub struct Multiplexer<H, I> {
    handler: Arc<H>,
    /// `None` once it has ended.
    input: Option<I>,
    /// Why the input ended early. Reported last, so that no accepted write goes unanswered.
    input_error: Option<Status>,
    received: std::vec::IntoIter<Bytes>,
    tasks: JoinSet<Finished>,
    waiting_bytes: usize,
    parked_bytes: Arc<AtomicUsize>,
    /// Calls whose reply was dropped, with its size. They run again at the peer's pace.
    redo: VecDeque<(Bytes, usize)>,
    redoing_bytes: usize,
    /// The size of the last message, which is the best guess for the next.
    last_bytes: usize,
    /// A reply that did not fit in the previous message.
    carried: Vec<u8>,
}

impl<H: Handler, I: Stream<Item = Result<Frames, Status>> + Unpin> Multiplexer<H, I> {
    pub fn new(handler: Arc<H>, input: I) -> Self {
        Self {
            handler,
            input: Some(input),
            input_error: None,
            received: Vec::new().into_iter(),
            tasks: JoinSet::new(),
            waiting_bytes: 0,
            parked_bytes: Arc::default(),
            redo: VecDeque::new(),
            redoing_bytes: 0,
            last_bytes: 0,
            carried: Vec::new(),
        }
    }

    /// Appends the reply of a task that has finished. False if none has.
    fn collect(&mut self, cx: &mut Context<'_>, out: &mut Vec<u8>) -> bool {
        let Poll::Ready(Some(joined)) = self.tasks.poll_join_next(cx) else { return false };
        let Ok(Finished { call, redo_bytes, reply }) = joined else {
            (self.input, self.input_error) =
                (None, Some(Status::unavailable("a call was abandoned")));
            return true;
        };
        self.redoing_bytes -= redo_bytes;
        match reply {
            Ok(reply) => {
                self.waiting_bytes -= call.len();
                self.parked_bytes.fetch_sub(reply.len(), Ordering::Relaxed);
                out.extend_from_slice(&reply);
            }
            Err(bytes) => self.redo.push_back((call, bytes)),
        }
        true
    }

    /// The next call to start, if there is one and room for it, and the size of its dropped reply.
    fn next_call(&mut self, cx: &mut Context<'_>) -> Option<(Bytes, usize)> {
        if self.redoing_bytes < MAX_PARKED_BYTES
            && let Some(redo) = self.redo.pop_front()
        {
            self.waiting_bytes -= redo.0.len();
            return Some(redo);
        }
        let (max_calls, max_bytes) = H::MAX_WAITING;
        if self.tasks.len() + self.redo.len() >= max_calls || self.waiting_bytes >= max_bytes {
            return None;
        }
        loop {
            if let Some(call) = self.received.next() {
                return Some((call, 0));
            }
            match self.input.as_mut()?.poll_next_unpin(cx) {
                Poll::Pending => return None,
                Poll::Ready(Some(Ok(frames))) => {
                    self.handler.preview(&frames.0);
                    self.received = frames.0.into_iter();
                }
                Poll::Ready(end) => {
                    (self.input, self.input_error) = (None, end.and_then(Result::err))
                }
            }
        }
    }

    fn defer(&mut self, call: &[u8], redo_bytes: usize, deferred: Deferred) {
        // A copy, since a slice would keep its whole message alive.
        let call = Bytes::copy_from_slice(call);
        self.waiting_bytes += call.len();
        self.redoing_bytes += redo_bytes;
        let parked_bytes = Arc::clone(&self.parked_bytes);
        self.tasks.spawn(async move {
            let reply = deferred.reply.await;
            let may_drop =
                deferred.is_repeatable && redo_bytes == 0 && reply.len() > SMALL_REPLY_BYTES;
            if may_drop && parked_bytes.load(Ordering::Relaxed) >= MAX_PARKED_BYTES {
                return Finished { call, redo_bytes, reply: Err(reply.len()) };
            }
            parked_bytes.fetch_add(reply.len(), Ordering::Relaxed);
            Finished { call, redo_bytes, reply: Ok(reply) }
        });
    }

    /// Runs `append`, and holds its reply back if the message would become too large.
    fn fit<R>(
        &mut self,
        out: &mut Vec<u8>,
        append: impl FnOnce(&mut Self, &mut Vec<u8>) -> R,
    ) -> R {
        let before = out.len();
        let result = append(self, out);
        if before > 0 && out.len() > limits::REPLY_BYTES {
            self.carried = out.split_off(before);
        }
        result
    }

    fn has_room(&self, out: &[u8]) -> bool {
        out.len() < FLUSH_BYTES && self.carried.is_empty()
    }

    /// Starts calls until there is no more to do or no more room. True if any was deferred.
    fn start_calls(&mut self, cx: &mut Context<'_>, out: &mut Vec<u8>) -> bool {
        let (now, mut has_deferred) = (self.handler.now(), false);
        while let Poll::Ready(turn) = coop::poll_proceed(cx) {
            for _ in 0..CALLS_PER_TURN {
                let Some((call, redo_bytes)) =
                    self.has_room(out).then(|| self.next_call(cx)).flatten()
                else {
                    return has_deferred;
                };
                turn.made_progress();
                if out.capacity() == 0 {
                    out.reserve(self.last_bytes.clamp(256, FLUSH_BYTES) * 3 / 2);
                }
                if let Some(deferred) =
                    self.fit(out, |this, out| this.handler.start(&call, now, out))
                {
                    self.defer(&call, redo_bytes, deferred);
                    has_deferred = true;
                }
            }
        }
        has_deferred
    }
}

impl<H: Handler, I: Stream<Item = Result<Frames, Status>> + Unpin> Stream for Multiplexer<H, I> {
    type Item = Result<Encoded, Status>;

    fn poll_next(self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<Option<Self::Item>> {
        let this = self.get_mut();
        let mut out = std::mem::take(&mut this.carried);
        // A new task wakes this stream only once it has been polled for, hence the loop.
        loop {
            while this.has_room(&out) && this.fit(&mut out, |this, out| this.collect(cx, out)) {}
            if !this.start_calls(cx, &mut out) {
                break;
            }
        }
        if !out.is_empty() {
            this.last_bytes = out.len();
            Poll::Ready(Some(Ok(Encoded(out))))
        } else if this.input.is_none()
            && this.received.len() == 0
            && this.tasks.is_empty()
            && this.redo.is_empty()
        {
            Poll::Ready(this.input_error.take().map(Err))
        } else {
            Poll::Pending
        }
    }
}
