//! Frees the budget of callers who have stopped reading their replies, or sending a request.
//!
//! Such a call is left alone while there is room. Otherwise its stream is reset, which drops all that
//! it holds. If the network still has its bytes after that, the whole connection is stuck, and is
//! closed.

use std::cmp::Reverse;
use std::collections::HashMap;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicBool, AtomicU64, AtomicUsize};
use std::sync::{Arc, OnceLock, Weak};
use std::time::{Duration, Instant};

use futures_util::future::{AbortHandle, abortable};
use parking_lot::Mutex;
use tao_model::Result;
use tokio::sync::Semaphore;

use super::Caller;

use crate::telemetry::metrics;
use tao_rpc::budget::{self, Account, Budget, Charge};

/// A caller may send this much on each stream before we have read any of it.
pub const STREAM_WINDOW_BYTES: usize = 128 << 10;
const INTERVAL: Duration = Duration::from_millis(25);
const STALL: Duration = Duration::from_millis(750);
/// Once even the room for small calls is gone.
const URGENT_STALL: Duration = Duration::from_millis(200);
/// Resetting another server's stream fails all of its calls.
const PEER_STALL: Duration = Duration::from_secs(5);
const RESET_TIME: Duration = Duration::from_millis(500);

/// What the transport may hold of requests that wait for room. It is half of a connection's window,
/// so that they cannot keep out the bytes of those who have found room.
const WAITING_REQUEST_BYTES: usize = 8 << 20;

tokio::task_local! {
    static STREAM: AbortHandle;
}

/// Runs each HTTP/2 stream in a task that can be ended from outside, since hyper does not poll a
/// reply while its caller takes nothing.
#[derive(Clone, Copy)]
pub struct StreamExecutor;

impl<F: Future<Output: Send> + Send + 'static> hyper::rt::Executor<F> for StreamExecutor {
    fn execute(&self, stream: F) {
        let (stream, handle) = abortable(stream);
        tokio::spawn(STREAM.scope(handle, stream));
    }
}

/// The calls that hold memory.
pub struct OpenCalls {
    pub budget: Arc<Budget>,
    calls: Mutex<HashMap<u64, Weak<OpenCall>>>,
    waiting_requests: Semaphore,
    opened: AtomicU64,
    origin: Instant,
}

/// Lives until the network has taken the last of its reply.
pub struct OpenCall {
    pub account: Account,
    /// For the request message that is arriving, or that a unary call is working on.
    pub request: Mutex<Charge>,
    /// A message has begun, and the caller has yet to send the rest.
    pub awaits_request: AtomicBool,
    unsent_chunks: AtomicUsize,
    moved_ms: AtomicU64,
    stream: Option<AbortHandle>,
    reset_at: OnceLock<Instant>,
    caller: Arc<Caller>,
    all: Arc<OpenCalls>,
    number: u64,
    _base: Charge,
}

impl OpenCalls {
    pub fn new(budget: Arc<Budget>) -> Arc<Self> {
        let (waiting_requests, origin) = (Semaphore::new(WAITING_REQUEST_BYTES), Instant::now());
        Arc::new(Self {
            budget,
            calls: Mutex::default(),
            waiting_requests,
            opened: 0.into(),
            origin,
        })
    }

    /// Must be called in the task of the call's stream.
    pub fn open(
        self: &Arc<Self>,
        account: Account,
        base: Charge,
        caller: Arc<Caller>,
    ) -> Arc<OpenCall> {
        let call = Arc::new(OpenCall {
            request: Mutex::new(account.charge(0)),
            account,
            awaits_request: false.into(),
            unsent_chunks: 0.into(),
            moved_ms: self.now_ms().into(),
            stream: STREAM.try_with(AbortHandle::clone).ok(),
            reset_at: OnceLock::new(),
            caller,
            all: Arc::clone(self),
            number: self.opened.fetch_add(1, Relaxed),
            _base: base,
        });
        self.calls.lock().insert(call.number, Arc::downgrade(&call));
        call
    }

    fn now_ms(&self) -> u64 {
        self.origin.elapsed().as_millis() as u64
    }

    pub async fn evict_for_ever(&self) {
        loop {
            tokio::time::sleep(INTERVAL).await;
            metrics::set_call_memory(self.budget.used(), self.budget.limit());
            if self.budget.is_tight() {
                self.evict();
            }
        }
    }

    /// Those who hold the most for the longest go first, until half of the budget is free.
    fn evict(&self) {
        let calls: Vec<_> = self.calls.lock().values().filter_map(Weak::upgrade).collect();
        let (mut used, mut stalled) = (self.budget.used(), Vec::new());
        for call in &calls {
            match call.reset_at.get() {
                Some(at) if at.elapsed() > RESET_TIME => call.close_connection(),
                Some(_) => used = used.saturating_sub(call.account.held()),
                None => stalled.extend(call.stalled_for().map(|time| (time, call))),
            }
        }
        stalled.sort_by_cached_key(|(time, call)| {
            Reverse(time.as_millis() * call.account.held() as u128)
        });
        for (time, call) in stalled {
            let allowed = match call.account.is_peer() {
                true => PEER_STALL,
                false if used > self.budget.limit() => URGENT_STALL,
                false => STALL,
            };
            if time >= allowed && used > self.budget.limit() / 2 {
                used = used.saturating_sub(call.account.held());
                call.reset();
            }
        }
    }
}

impl OpenCall {
    /// Finds room for a request message: once as it came, and once decoded.
    pub async fn admit(self: Arc<Self>, bytes: usize) -> Result<Charge> {
        let must_wait = !self.account.has_room_for_message(2 * bytes);
        let in_transport = if must_wait { bytes.min(STREAM_WINDOW_BYTES) } else { 0 };
        let _place = self
            .all
            .waiting_requests
            .try_acquire_many(in_transport as u32)
            .map_err(|_| budget::no_room())?;
        self.account.reserve_message(2 * bytes).await
    }

    pub fn note_progress(&self) {
        self.moved_ms.store(self.all.now_ms(), Relaxed);
    }

    /// A part of the reply is now up to the caller to take.
    pub fn note_unsent(&self) {
        if self.unsent_chunks.fetch_add(1, Relaxed) == 0 {
            self.note_progress();
        }
    }

    pub fn note_sent(&self) {
        self.unsent_chunks.fetch_sub(1, Relaxed);
        self.note_progress();
    }

    /// `None` unless it waits for its caller.
    fn stalled_for(&self) -> Option<Duration> {
        let is_waiting = self.unsent_chunks.load(Relaxed) > 0 || self.awaits_request.load(Relaxed);
        is_waiting.then(|| {
            Duration::from_millis(self.all.now_ms().saturating_sub(self.moved_ms.load(Relaxed)))
        })
    }

    fn reset(&self) {
        self.reset_at.get_or_init(Instant::now);
        self.stream.iter().for_each(AbortHandle::abort);
        metrics::count_stalled_call();
    }

    fn close_connection(&self) {
        if self.unsent_chunks.load(Relaxed) > 0 && self.caller.close() {
            metrics::count_dropped("stalled");
        }
    }
}

impl Drop for OpenCall {
    fn drop(&mut self) {
        self.all.calls.lock().remove(&self.number);
    }
}
