//! Queues the calls that cannot begin yet because too many of their stream's calls are waiting.
//! They stay encoded. The queue lets the server keep reading the stream and answering its hits.

use std::collections::VecDeque;
use std::pin::Pin;
use std::task::Context;
use std::time::Duration;

use bytes::Bytes;
use futures_util::FutureExt;
use tokio::time::{Instant, Sleep, sleep};

use crate::budget::Account;

const MAX_BYTES: usize = 4 << 20;
/// A stream may keep this much even when the budget is used up.
const MIN_BYTES: usize = 16 << 10;
const ENTRY_BYTES: usize = 64;
/// If none of the calls under way ends for this long, a full backlog refuses further ones.
const STALL: Duration = Duration::from_secs(1);

#[derive(Default)]
pub struct Backlog {
    calls: VecDeque<(Bytes, Instant)>,
    bytes: usize,
    stall: Option<Pin<Box<Sleep>>>,
}

impl Backlog {
    pub fn is_empty(&self) -> bool {
        self.calls.is_empty()
    }

    pub fn bytes(&self) -> usize {
        self.bytes
    }

    pub fn is_full(&self, account: &Account) -> bool {
        self.bytes >= MAX_BYTES || self.bytes >= MIN_BYTES && !account.has_room(self.bytes)
    }

    pub fn push(&mut self, call: &[u8]) {
        self.bytes += ENTRY_BYTES + call.len();
        // A copy, since a slice would keep its whole message alive.
        self.calls.push_back((Bytes::copy_from_slice(call), Instant::now()));
    }

    /// The oldest call, and how long it has been here.
    pub fn pop(&mut self) -> Option<(Bytes, Duration)> {
        let (call, since) = self.calls.pop_front()?;
        self.bytes -= ENTRY_BYTES + call.len();
        self.stall = None;
        if self.calls.is_empty() {
            self.calls = VecDeque::new();
        }
        Some((call, since.elapsed()))
    }

    /// Whether the backlog has been stuck for `STALL`. If not, wakes the task when that time is up.
    pub fn is_stalled(&mut self, cx: &mut Context<'_>) -> bool {
        self.stall.get_or_insert_with(|| Box::pin(sleep(STALL))).poll_unpin(cx).is_ready()
    }
}
