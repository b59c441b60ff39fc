//! Tells a connection that is in use from one whose peer is idle, or has stopped reading.

use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicBool, AtomicUsize};
use std::time::Duration;

use tokio::sync::SetOnce;

/// A shorter idle time-out for a connection that has not had a call admitted yet.
const FIRST_CALL: Duration = Duration::from_secs(20);
const TICKS: u32 = 4;

/// The other end of one connection.
#[derive(Default)]
pub struct Caller {
    has_certificate: AtomicBool,
    closed: SetOnce<()>,
    has_called: AtomicBool,
    has_moved: AtomicBool,
    owed_replies: AtomicUsize,
}

/// A guard for a pending reply. While it lives, the peer is waiting and does not count as idle.
pub struct Owed(Arc<Caller>);

impl Drop for Owed {
    fn drop(&mut self) {
        self.0.note_activity();
        self.0.owed_replies.fetch_sub(1, Relaxed);
    }
}

impl Caller {
    pub fn note_certificate(&self) {
        self.has_certificate.store(true, Relaxed);
    }

    pub fn has_certificate(&self) -> bool {
        self.has_certificate.load(Relaxed)
    }

    /// Closes the connection at once. Returns false if it was already closed.
    pub fn close(&self) -> bool {
        self.closed.set(()).is_ok()
    }

    pub async fn closed(&self) {
        self.closed.wait().await;
    }

    /// Records that a call was admitted, or that the caller read part of a reply.
    #[inline]
    pub fn note_activity(&self) {
        self.has_called.store(true, Relaxed);
        self.has_moved.store(true, Relaxed);
    }

    pub fn owe(self: Arc<Self>) -> Owed {
        self.note_activity();
        self.owed_replies.fetch_add(1, Relaxed);
        Owed(self)
    }

    pub fn has_called(&self) -> bool {
        self.has_called.load(Relaxed)
    }

    /// Resolves after `timeout` without activity, or up to a quarter of `timeout` later.
    pub async fn idle(&self, timeout: Duration) {
        let mut idle_ticks = 0;
        while idle_ticks < TICKS {
            tokio::time::sleep(
                if self.has_called() { timeout } else { timeout.min(FIRST_CALL) } / TICKS,
            )
            .await;
            let is_active =
                self.has_moved.swap(false, Relaxed) || self.owed_replies.load(Relaxed) > 0;
            idle_ticks = if is_active { 0 } else { idle_ticks + 1 };
        }
    }
}
