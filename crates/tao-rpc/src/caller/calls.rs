//! Gathers calls to one server into the messages of a stream, and matches the replies to them.

use std::collections::HashMap;
use std::sync::atomic::{AtomicU8, AtomicU64, Ordering};
use std::task::{Poll, ready};
use std::time::Duration;

use futures_util::Stream;
use parking_lot::Mutex;
use tao_model::{Cause, Error, Result, limits, within_bytes};
use tokio::sync::{mpsc, oneshot};

use crate::Deadline;

const MAX_CALLS: usize = 16_384;
const MAX_CALL_BYTES: usize = 24 << 20;
const MESSAGE_BYTES: usize = 1 << 20;
/// How long to wait for a reply, unless the call's deadline is later.
const TIMEOUT: Duration = Duration::from_secs(10);

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Health {
    /// The first attempt to reach the server has not ended yet.
    Untried,
    Up,
    Down,
}

pub struct Calls<C, R> {
    /// The server's role, such as "leader", for error and log messages.
    pub(crate) role: &'static str,
    health: AtomicU8,
    /// Counts messages from the server, each of which is a sign of life.
    pub(crate) deliveries: AtomicU64,
    /// `None` while there is no stream, so that calls fail at once.
    open: Mutex<Option<Open<C, R>>>,
}

struct Open<C, R> {
    /// Bounded in effect by `waiting`, where each queued call stays until its reply arrives.
    outgoing: mpsc::UnboundedSender<(u64, C, usize)>,
    waiting: HashMap<u64, (oneshot::Sender<R>, usize)>,
    waiting_bytes: usize,
    next_tag: u64,
}

pub struct Sent<C, R> {
    role: &'static str,
    receiver: oneshot::Receiver<R>,
    tag: u64,
    outgoing: mpsc::WeakUnboundedSender<(u64, C, usize)>,
    /// Builds the call that tells the server that the caller has given up.
    cancel: Option<fn(u64) -> C>,
}

fn unreachable(cause: Cause, role: &str, what: &str) -> Error {
    cause.because(format!("the {role} {what}; retry, with the same request_id for a write"))
}

impl<C, R> Calls<C, R> {
    pub fn new(role: &'static str) -> Self {
        let health = AtomicU8::new(Health::Untried as u8);
        Self { role, health, deliveries: AtomicU64::new(0), open: Mutex::new(None) }
    }

    pub fn health(&self) -> Health {
        let all = [Health::Untried, Health::Up, Health::Down];
        all[usize::from(self.health.load(Ordering::Acquire))]
    }

    pub fn is_up(&self) -> bool {
        self.health() == Health::Up
    }

    /// Marks the server as up, so that it may be given calls. Call this once it has answered.
    pub fn set_up(&self) {
        self.health.store(Health::Up as u8, Ordering::Release);
    }

    /// Starts accepting calls, and returns the stream of messages to send. Each message batches the
    /// queued calls, with the tags under which their replies must be delivered.
    pub fn open(&self) -> impl Stream<Item = Vec<(u64, C)>> + use<C, R> {
        let (outgoing, mut queue) = mpsc::unbounded_channel();
        *self.open.lock() =
            Some(Open { outgoing, waiting: HashMap::new(), waiting_bytes: 0, next_tag: 0 });
        let mut has_yielded = false;
        futures_util::stream::poll_fn(move |cx| {
            // The first call wakes this task ahead of the tasks that are about to make the next
            // calls. Going to the back of the run queue once puts all of them in one message.
            has_yielded = !has_yielded && !queue.is_empty();
            if has_yielded {
                cx.waker().wake_by_ref();
                return Poll::Pending;
            }
            let Some(first) = ready!(queue.poll_recv(cx)) else { return Poll::Ready(None) };
            let piled = [first].into_iter().chain(std::iter::from_fn(|| queue.try_recv().ok()));
            let piled = piled.take(limits::BATCH_OPERATIONS);
            let calls = within_bytes(piled, MESSAGE_BYTES, |(.., bytes)| *bytes);
            Poll::Ready(Some(calls.map(|(tag, call, _)| (tag, call)).collect()))
        })
    }

    /// Fails every waiting call. Marks the server down first, so that the callers can fail over.
    pub(crate) fn close(&self) {
        self.health.store(Health::Down as u8, Ordering::Release);
        *self.open.lock() = None;
    }

    pub fn send(&self, call: C, bytes: usize) -> Result<Sent<C, R>> {
        self.enqueue(call, bytes, |open| {
            open.waiting.len() < MAX_CALLS && open.waiting_bytes < MAX_CALL_BYTES
        })
    }

    /// Never refused for want of room, since a busy server is not a dead one.
    pub fn send_ping(&self, call: C) -> Result<Sent<C, R>> {
        self.enqueue(call, 0, |_| true)
    }

    fn enqueue(
        &self,
        call: C,
        bytes: usize,
        has_room: impl FnOnce(&Open<C, R>) -> bool,
    ) -> Result<Sent<C, R>> {
        let (role, mut open) = (self.role, self.open.lock());
        let open = open
            .as_mut()
            .ok_or_else(|| unreachable(Cause::Connection, role, "cannot be reached"))?;
        if !has_room(open) {
            return Err(Error::overloaded(&format!("too many calls are waiting for the {role}")));
        }
        let (reply_to, receiver) = oneshot::channel();
        open.next_tag += 1;
        // If the stream has just broken, the call fails with the others when that is noticed.
        _ = open.outgoing.send((open.next_tag, call, bytes));
        open.waiting.insert(open.next_tag, (reply_to, bytes));
        open.waiting_bytes += bytes;
        Ok(Sent {
            role,
            receiver,
            tag: open.next_tag,
            outgoing: open.outgoing.downgrade(),
            cancel: None,
        })
    }

    /// Hands replies to their callers. A reply of an unknown kind is `None`, and fails its call.
    pub fn deliver(&self, replies: impl IntoIterator<Item = (u64, Option<R>)>) {
        self.deliveries.fetch_add(1, Ordering::Relaxed);
        let mut open = self.open.lock();
        let Some(open) = open.as_mut() else { return };
        for (tag, reply) in replies {
            let Some((reply_to, bytes)) = open.waiting.remove(&tag) else { continue };
            open.waiting_bytes -= bytes;
            _ = reply.map(|reply| reply_to.send(reply));
        }
    }
}

impl<C, R> Sent<C, R> {
    /// Sends `cancel(tag)` if `self` is dropped before its reply. A cancel call gets no reply.
    pub fn cancel_with(&mut self, cancel: fn(u64) -> C) {
        self.cancel = Some(cancel);
    }

    pub async fn reply(mut self, deadline: Deadline) -> Result<R> {
        let timeout = deadline.stretch(TIMEOUT, Duration::ZERO);
        let Ok(reply) = tokio::time::timeout(timeout, &mut self.receiver).await else {
            let error = unreachable(Cause::Timeout, self.role, "did not answer in time");
            return Err(if deadline.has_passed() { Error::expired() } else { error });
        };
        self.cancel = None;
        reply.map_err(|_| unreachable(Cause::Connection, self.role, "was lost before it answered"))
    }
}

impl<C, R> Drop for Sent<C, R> {
    fn drop(&mut self) {
        if let Some(cancel) = self.cancel
            && let Some(outgoing) = self.outgoing.upgrade()
        {
            _ = outgoing.send((0, cancel(self.tag), 0));
        }
    }
}
