//! Runs independent calls from one stream and returns their replies as they become ready.
//!
//! Work advances only when the transport polls for the next message. So if a peer stops reading,
//! its stream is no longer read, and it costs only the calls already under way. Calls that must
//! wait run in their own tasks, so a stalled peer cannot block a fetch that other callers share.

use std::collections::VecDeque;
use std::pin::Pin;
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::task::{Context, Poll};
use std::time::Duration;

use bytes::Bytes;
use futures_util::future::BoxFuture;
use futures_util::{Stream, StreamExt};

use tao_model::limits;
use tao_proto::{Encoded, Frames};
use tokio::task::{JoinSet, coop};
use tonic::Status;

use super::backlog::Backlog;
use crate::budget::{Account, Charge, OPERATION_BYTES};

/// A message is sent once it holds this much, or when nothing more is ready.
const FLUSH_BYTES: usize = 64 << 10;
/// The limit on replies that the peer has not read. Beyond it, large reads are dropped and redone.
const MAX_PARKED_BYTES: usize = 1 << 20;
/// A reply up to this size is never dropped.
const ALWAYS_KEPT_BYTES: usize = 4 << 10;
/// The calls per unit of tokio's cooperative budget. A task yields after 128 units.
const CALLS_PER_UNIT: usize = 4;

/// A stream may have this many calls waiting even when the budget is used up.
const MIN_WAITING: usize = 2;

pub trait Handler: Send + Sync + 'static {
    /// The most calls of one stream that may be waiting, and their greatest total size in bytes.
    const MAX_WAITING: (usize, usize);

    /// The time, which is read once for many calls.
    type Now: Copy;

    fn now(&self) -> Self::Now;

    /// Looks at some of a message's calls, from the given index on, and appends the replies of those
    /// that are quickest to answer together. Adds the indexes of the others to `left`, for
    /// [`Self::start`]. Returns the index of the first call that it has not looked at.
    fn answer_ready(
        &self,
        (calls, first): (&Frames, usize),
        _now: Self::Now,
        _out: &mut Vec<u8>,
        left: &mut VecDeque<usize>,
    ) -> usize {
        left.extend(first..calls.len());
        calls.len()
    }

    /// Appends the call's reply to `out` as an entry of field 1, or returns the work that makes it.
    fn start(
        self: &Arc<Self>,
        call: &Bytes,
        terms: StartConditions<Self::Now>,
        out: &mut Vec<u8>,
    ) -> Started;
}

/// The conditions under which a call starts.
#[derive(Clone, Copy)]
pub struct StartConditions<Now> {
    pub now: Now,
    pub admission: Admission,
    /// The time that the call has spent in the backlog, which counts against its timeout.
    pub waited: Duration,
}

/// What to do with a call that cannot be answered at once.
#[derive(Clone, Copy, PartialEq)]
pub enum Admission {
    Open,
    /// The call must not begin. The handler may postpone it or refuse it.
    Later,
    Refused,
}

pub enum Started {
    Answered,
    Deferred(Deferred),
    /// Nothing was done. The call goes to the backlog and is started again later.
    Postponed,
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
    _charge: Charge,
}

enum Step {
    Start(Next),
    /// The handler has not looked at all the calls of the current message.
    AnswerReady,
}

/// A call that is about to start.
struct Next {
    call: Bytes,
    admission: Admission,
    waited: Duration,
    /// The size of the reply that an earlier run dropped, or 0.
    redo_bytes: usize,
}

pub struct Multiplexer<H, I> {
    handler: Arc<H>,
    account: Account,
    /// The charge for what the stream holds between polls. Each task has a charge of its own.
    charge: Charge,
    /// `None` once the input has ended.
    input: Option<I>,
    /// Why the input ended early. Reported last, so that no accepted write goes unanswered.
    input_error: Option<Status>,
    /// The current message, and how many of its calls the handler has looked at.
    received: Frames,
    seen: usize,
    /// The indexes of the calls that the handler has looked at and left to be started.
    unstarted: VecDeque<usize>,
    backlog: Backlog,
    /// Whether one more call may wait. `count_slots` updates this when the waiting calls change.
    has_slot: bool,
    tasks: JoinSet<Finished>,
    waiting_bytes: usize,
    parked_bytes: Arc<AtomicUsize>,
    /// Calls whose reply was dropped, with the reply's size. They run again as the peer reads.
    redo: VecDeque<(Bytes, usize)>,
    redoing_bytes: usize,
    /// The size of the last message, which is the best guess for the next.
    last_bytes: usize,
    /// A reply that did not fit in the previous message.
    carried: Vec<u8>,
    has_yielded: bool,
}

impl<H: Handler, I: Stream<Item = Result<Frames, Status>> + Unpin> Multiplexer<H, I> {
    pub fn new(handler: Arc<H>, account: Account, input: I) -> Self {
        Self {
            handler,
            charge: account.charge(0),
            account,
            backlog: Backlog::default(),
            has_slot: true,
            input: Some(input),
            input_error: None,
            received: Frames::default(),
            seen: 0,
            unstarted: VecDeque::new(),
            tasks: JoinSet::new(),
            waiting_bytes: 0,
            parked_bytes: Arc::default(),
            redo: VecDeque::new(),
            redoing_bytes: 0,
            last_bytes: 0,
            carried: Vec::new(),
            has_yielded: false,
        }
    }

    /// Appends the reply of a task that has finished. False if none has.
    fn collect(&mut self, cx: &mut Context<'_>, out: &mut Vec<u8>) -> bool {
        let Poll::Ready(Some(joined)) = self.tasks.poll_join_next(cx) else { return false };
        let Ok(Finished { call, redo_bytes, reply, .. }) = joined else {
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

    fn count_slots(&mut self) {
        let ((max_calls, max_bytes), waiting) =
            (H::MAX_WAITING, self.tasks.len() + self.redo.len());
        self.has_slot = waiting < max_calls
            && self.waiting_bytes < max_bytes
            && (waiting < MIN_WAITING || self.account.has_room_for_operation());
    }

    /// What to do next, if there is a call and room for it.
    #[inline]
    fn next_step(&mut self, cx: &mut Context<'_>) -> Option<Step> {
        let next =
            |call, admission| Next { call, admission, waited: Duration::ZERO, redo_bytes: 0 };
        if self.redoing_bytes < MAX_PARKED_BYTES
            && let Some((call, redo_bytes)) = self.redo.pop_front()
        {
            self.waiting_bytes -= call.len();
            return Some(Step::Start(Next { redo_bytes, ..next(call, Admission::Open) }));
        }
        let admission = match self.has_slot {
            true => match self.backlog.pop() {
                Some((call, waited)) => {
                    return Some(Step::Start(Next { waited, ..next(call, Admission::Open) }));
                }
                None => Admission::Open,
            },
            false if !self.backlog.is_full(&self.account) => Admission::Later,
            false => self.backlog.is_stalled(cx).then_some(Admission::Refused)?,
        };
        loop {
            if let Some(index) = self.unstarted.pop_front() {
                return Some(Step::Start(next(self.received.share(index), admission)));
            }
            if self.seen < self.received.len() {
                return Some(Step::AnswerReady);
            }
            (self.received, self.seen) = (Frames::default(), 0);
            match self.input.as_mut()?.poll_next_unpin(cx) {
                Poll::Pending => return None,
                Poll::Ready(Some(Ok(frames))) => self.received = frames,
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
        // The call counts twice, since a write is held both as this copy and in decoded form.
        let bytes = OPERATION_BYTES + size_of_val(&*deferred.reply) + 2 * call.len();
        let mut charge = self.account.charge(bytes);
        self.tasks.spawn(async move {
            let reply = deferred.reply.await;
            let may_drop =
                deferred.is_repeatable && redo_bytes == 0 && reply.len() > ALWAYS_KEPT_BYTES;
            if may_drop && parked_bytes.load(Ordering::Relaxed) >= MAX_PARKED_BYTES {
                return Finished { call, redo_bytes, reply: Err(reply.len()), _charge: charge };
            }
            parked_bytes.fetch_add(reply.len(), Ordering::Relaxed);
            charge.grow(reply.capacity());
            Finished { call, redo_bytes, reply: Ok(reply), _charge: charge }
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

    /// Starts calls until none is left or the message is full. True if any call was deferred.
    fn start_calls(&mut self, cx: &mut Context<'_>, out: &mut Vec<u8>) -> bool {
        let (now, mut has_deferred) = (self.handler.now(), false);
        self.count_slots();
        while let Poll::Ready(proceed) = coop::poll_proceed(cx) {
            for _ in 0..CALLS_PER_UNIT {
                let Some(step) = self.has_room(out).then(|| self.next_step(cx)).flatten() else {
                    return has_deferred;
                };
                proceed.made_progress();
                if out.capacity() == 0 {
                    out.reserve(self.last_bytes.clamp(256, FLUSH_BYTES) * 3 / 2);
                }
                let Step::Start(Next { call, admission, waited, redo_bytes }) = step else {
                    let calls = (&self.received, self.seen);
                    self.seen = self.handler.answer_ready(calls, now, out, &mut self.unstarted);
                    break;
                };
                let terms = StartConditions { now, admission, waited };
                match self.fit(out, |this, out| this.handler.start(&call, terms, out)) {
                    Started::Answered if redo_bytes == 0 => continue,
                    Started::Answered => {}
                    Started::Postponed => self.backlog.push(&call),
                    Started::Deferred(deferred) => {
                        self.defer(&call, redo_bytes, deferred);
                        has_deferred = true;
                    }
                }
                self.count_slots();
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
        // The first task to finish wakes this stream ahead of the others that are about to. Going to
        // the back of the run queue once puts all their replies in one message.
        this.has_yielded = !this.has_yielded
            && out.is_empty()
            && this.tasks.len() > 1
            && this.parked_bytes.load(Ordering::Relaxed) > 0;
        if this.has_yielded {
            cx.waker().wake_by_ref();
            return Poll::Pending;
        }
        // Loop, because a new task can wake this stream only after `collect` has polled for it.
        loop {
            while this.has_room(&out) && this.fit(&mut out, |this, out| this.collect(cx, out)) {}
            if !this.start_calls(cx, &mut out) {
                break;
            }
        }
        if this.seen == this.received.len() && this.unstarted.is_empty() {
            (this.received, this.seen) = (Frames::default(), 0);
            this.unstarted.shrink_to(64);
        }
        this.charge.resize(this.received.bytes() + this.backlog.bytes() + this.carried.len());
        if !out.is_empty() {
            this.last_bytes = out.len();
            Poll::Ready(Some(Ok(Encoded(out))))
        } else if this.input.is_none()
            && this.received.is_empty()
            && this.tasks.is_empty()
            && this.redo.is_empty()
            && this.backlog.is_empty()
        {
            Poll::Ready(this.input_error.take().map(Err))
        } else {
            Poll::Pending
        }
    }
}
