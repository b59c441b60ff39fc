//! Reclaims call memory from callers that have stopped reading a reply or sending a request.
//!
//! A stalled call is left alone while the budget has room. Otherwise its stream is reset, which
//! frees its memory. If the transport still holds its bytes after the reset, the whole connection
//! is stuck, and is closed.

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
/// The stall allowed once the budget is exhausted, even for small calls.
const URGENT_STALL: Duration = Duration::from_millis(200);
/// Another server may stall for longer, since resetting its stream fails all the calls on it.
const PEER_STALL: Duration = Duration::from_secs(5);
const RESET_TIME: Duration = Duration::from_millis(500);

/// The most that the transport may buffer for requests that wait for memory. It is half of a
/// connection's window, so that waiting requests cannot block the admitted requests.
const WAITING_REQUEST_BYTES: usize = 8 << 20;

tokio::task_local! {
    static STREAM: AbortHandle;
}

/// Runs each HTTP/2 stream in a task that can be aborted. A reply cannot end itself, because hyper
/// does not poll it while the caller reads nothing.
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

/// A call that holds memory. It lives until the last of its reply is written to the socket.
pub struct OpenCall {
    pub account: Account,
    /// The charge for the request message that is arriving, or that a unary call is working on.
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

    /// Resets stalled calls, largest bytes held × time stalled first, until half the budget is
    /// free.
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
    /// Reserves twice the size of a request message: for its raw bytes and for its decoded form.
    pub async fn admit(self: Arc<Self>, bytes: usize) -> Result<Charge> {
        let must_wait = !self.account.has_room_for_message(2 * bytes);
        let in_transport = if must_wait { bytes.min(STREAM_WINDOW_BYTES) } else { 0 };
        let _permit = self
            .all
            .waiting_requests
            .try_acquire_many(in_transport as u32)
            .map_err(|_| budget::no_room())?;
        self.account.reserve_message(2 * bytes).await
    }

    pub fn note_progress(&self) {
        self.moved_ms.store(self.all.now_ms(), Relaxed);
    }

    /// Records that a reply chunk is waiting for the caller to read it.
    pub fn note_unsent(&self) {
        if self.unsent_chunks.fetch_add(1, Relaxed) == 0 {
            self.note_progress();
        }
    }

    pub fn note_sent(&self) {
        self.unsent_chunks.fetch_sub(1, Relaxed);
        self.note_progress();
    }

    /// How long the call has waited for its caller. `None` if it is not waiting for the caller.
    fn stalled_for(&self) -> Option<Duration> {
        let is_waiting = self.unsent_chunks.load(Relaxed) > 0 || self.awaits_request.load(Relaxed);
        is_waiting.then(|| {
            Duration::from_millis(self.all.now_ms().saturating_sub(self.moved_ms.load(Relaxed)))
        })
    }

    fn reset(&self) {
        self.reset_at.get_or_init(Instant::now);
        match &self.stream {
            Some(stream) => stream.abort(),
            // In HTTP/1, a call has its connection to itself.
            None => _ = self.caller.close(),
        }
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
