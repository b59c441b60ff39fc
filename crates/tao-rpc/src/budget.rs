//! One budget for the memory that calls hold: their requests, the misses and writes that they wait
//! for, and their replies until these are sent.
//!
//! Each call has an [`Account`]. Work that can be refused asks for room first. Memory that is
//! already allocated is charged even if there is no room, so that later requests account for it.

use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering::Relaxed};
use std::sync::{Arc, LazyLock};
use std::time::Duration;

use tao_model::{Error, Result};
use tokio::sync::Mutex;

/// The memory that a waiting miss or write holds, apart from its own future. It includes a reply of
/// up to [`SMALL_REPLY_BYTES`].
pub const OPERATION_BYTES: usize = 3 << 10;
/// A larger reply must ask for room.
pub const SMALL_REPLY_BYTES: usize = 1 << 10;
/// The last quarter of the budget is kept for calls that hold no more than this.
const SMALL_CALL_BYTES: usize = 256 << 10;
const FEW_OPERATIONS: usize = 16;
/// The longest wait for room. It outlasts the replies held for callers that have stopped reading.
const MAX_WAIT: Duration = Duration::from_millis(1500);
const POLL: Duration = Duration::from_millis(2);

/// The purpose of a reservation. The value is how many eighths of the budget it may fill.
#[derive(Clone, Copy, PartialEq)]
enum Class {
    /// Further operations of a large call. The low limit leaves room for running calls' replies.
    Operations = 5,
    Large = 6,
    Small = 8,
}

pub struct Budget {
    limit: usize,
    used: AtomicUsize,
    /// Two FIFO queues, so that small requests do not wait behind large requests.
    queues: [Mutex<()>; 2],
}

#[derive(Clone)]
pub struct Account(Arc<Balance>);

struct Balance {
    budget: Arc<Budget>,
    held: AtomicUsize,
    is_peer: bool,
    /// Set when a wait for room times out. The account then does not wait until it has found room.
    is_starved: AtomicBool,
}

/// Bytes that count against the budget until this is dropped.
pub struct Charge {
    account: Account,
    bytes: usize,
}

impl Budget {
    pub fn new(limit: usize) -> Arc<Self> {
        Arc::new(Self { limit, used: AtomicUsize::new(0), queues: Default::default() })
    }

    pub fn limit(&self) -> usize {
        self.limit
    }

    pub fn used(&self) -> usize {
        self.used.load(Relaxed)
    }

    fn limit_for(&self, class: Class) -> usize {
        self.limit / 8 * class as usize
    }

    /// Whether large requests are waiting, or soon will.
    pub fn is_tight(&self) -> bool {
        self.used() > self.limit_for(Class::Operations)
            || self.queues.iter().any(|queue| queue.try_lock().is_err())
    }

    /// A peer's stream carries many clients' calls, so each of its requests is classed on its own.
    pub fn open(self: &Arc<Self>, is_peer: bool) -> Account {
        let (budget, held, is_starved) = (Arc::clone(self), 0.into(), false.into());
        Account(Arc::new(Balance { budget, held, is_peer, is_starved }))
    }
}

impl Default for Account {
    /// For calls that do not come over the network. It always has room.
    fn default() -> Self {
        static UNLIMITED: LazyLock<Arc<Budget>> = LazyLock::new(|| Budget::new(usize::MAX));
        UNLIMITED.open(false)
    }
}

pub fn no_room() -> Error {
    Error::overloaded("this server's --call-memory is used up")
}

impl Account {
    pub fn held(&self) -> usize {
        self.0.held.load(Relaxed)
    }

    pub fn is_peer(&self) -> bool {
        self.0.is_peer
    }

    /// `Small` if the call stays small with `bytes` more, and `otherwise` if not.
    fn class(&self, bytes: usize, otherwise: Class) -> Class {
        let held = if self.0.is_peer { 0 } else { self.held() };
        if bytes + held <= SMALL_CALL_BYTES { Class::Small } else { otherwise }
    }

    fn fits(&self, bytes: usize, class: Class) -> bool {
        self.0.budget.used() + bytes <= self.0.budget.limit_for(class)
    }

    pub fn has_room(&self, bytes: usize) -> bool {
        self.fits(bytes, self.class(bytes, Class::Large))
    }

    /// Whether other calls hold so little that waiting for them would free next to nothing.
    pub fn is_alone(&self) -> bool {
        let Balance { budget, .. } = &*self.0;
        budget.used().saturating_sub(self.held()) <= budget.limit / 8
    }

    /// Whether one more operation may wait. Clients' streams must leave the last quarter free.
    pub fn has_room_for_operation(&self) -> bool {
        let class = match self.class(OPERATION_BYTES, Class::Operations) {
            Class::Small if !self.0.is_peer => Class::Large,
            class => class,
        };
        self.fits(OPERATION_BYTES, class)
    }

    /// Whether the part of the budget that is not kept for small calls has room.
    pub fn has_room_for_bulk(&self) -> bool {
        self.fits(0, Class::Large)
    }

    /// Charges memory that is already allocated, whether or not the budget has room.
    pub fn charge(&self, bytes: usize) -> Charge {
        let mut charge = Charge { account: self.clone(), bytes: 0 };
        charge.resize(bytes);
        charge
    }

    /// Charges `bytes`, after waiting a moment for room if there is none.
    pub async fn reserve(&self, bytes: usize) -> Result<Charge> {
        self.reserve_as(bytes, self.class(bytes, Class::Large)).await
    }

    /// As [`Self::reserve`], for work that will need more room later for its answers.
    pub async fn reserve_work(&self, bytes: usize) -> Result<Charge> {
        self.reserve_as(bytes, self.class(bytes, Class::Operations)).await
    }

    pub fn has_room_for_work(&self, bytes: usize) -> bool {
        self.fits(bytes, self.class(bytes, Class::Operations))
    }

    /// Reserves room for a batch. Unless its operations are few, their replies may make it large.
    pub async fn reserve_operations(&self, count: usize) -> Result<Charge> {
        self.reserve_as(count * OPERATION_BYTES, Self::class_of_batch(count)).await
    }

    pub fn has_room_for_batch(&self, count: usize) -> bool {
        self.fits(count * OPERATION_BYTES, Self::class_of_batch(count))
    }

    fn class_of_batch(count: usize) -> Class {
        if count <= FEW_OPERATIONS { Class::Small } else { Class::Operations }
    }

    /// Classes a message by its own size, so that a stream's waiting misses do not block its hits.
    pub async fn reserve_message(&self, bytes: usize) -> Result<Charge> {
        self.reserve_as(bytes, Self::class_of_message(bytes)).await
    }

    pub fn has_room_for_message(&self, bytes: usize) -> bool {
        self.fits(bytes, Self::class_of_message(bytes))
    }

    fn class_of_message(bytes: usize) -> Class {
        if bytes <= SMALL_CALL_BYTES { Class::Small } else { Class::Large }
    }

    async fn reserve_as(&self, bytes: usize, class: Class) -> Result<Charge> {
        let Balance { budget, is_starved, .. } = &*self.0;
        let wait = async {
            let _first = budget.queues[usize::from(class == Class::Small)].lock().await;
            while !self.fits(bytes, class) {
                tokio::time::sleep(POLL).await;
            }
        };
        let has_room = self.fits(bytes, class)
            || !is_starved.load(Relaxed)
                && Box::pin(tokio::time::timeout(MAX_WAIT, wait)).await.is_ok();
        is_starved.store(!has_room, Relaxed);
        has_room.then(|| self.charge(bytes)).ok_or_else(no_room)
    }
}

impl Charge {
    pub fn resize(&mut self, bytes: usize) {
        let change = bytes.wrapping_sub(std::mem::replace(&mut self.bytes, bytes));
        if change != 0 {
            self.account.0.held.fetch_add(change, Relaxed);
            self.account.0.budget.used.fetch_add(change, Relaxed);
        }
    }

    pub fn grow(&mut self, bytes: usize) {
        self.resize(self.bytes + bytes);
    }
}

impl Drop for Charge {
    fn drop(&mut self) {
        self.resize(0);
    }
}

#[cfg(test)]
mod tests {
    use tokio::time::Instant;

    use super::*;

    const MIB: usize = 1 << 20;

    #[tokio::test(start_paused = true)]
    async fn p8_large_calls_leave_room_for_small_ones_and_wait_only_once() {
        let budget = Budget::new(8 * MIB);
        let [large, late, small] = [false; 3].map(|is_peer| budget.open(is_peer));
        let held = large.reserve(6 * MIB).await.unwrap();
        assert!(!large.has_room(1) && small.has_room(1000));

        let started = Instant::now();
        assert!(late.reserve(MIB).await.is_err() && late.reserve(MIB).await.is_err());
        assert_eq!(started.elapsed(), MAX_WAIT);

        let release = async {
            tokio::time::sleep(MAX_WAIT / 2).await;
            drop(held);
        };
        let (reserved, ()) = tokio::join!(small.reserve(MIB), release);
        assert_eq!((budget.used(), small.held(), large.held()), (MIB, MIB, 0));
        drop(reserved);
        assert_eq!(budget.used(), 0);
    }
}
