//! One budget for the memory that calls hold: their requests, the misses and writes that they wait
//! for, and their replies until the network has taken them.
//!
//! Each call has an [`Account`]. Work that can be refused asks for room first. Memory that is taken
//! already is charged whether or not there is room, so that the next request sees it.

use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering::Relaxed};
use std::sync::{Arc, LazyLock};
use std::time::Duration;

use tao_model::{Error, Result};
use tokio::sync::Mutex;

/// What a miss or write takes while it waits, beside its own future, with a reply of up to
/// [`SMALL_REPLY_BYTES`].
pub const OPERATION_BYTES: usize = 3 << 10;
/// A larger reply must ask for room.
pub const SMALL_REPLY_BYTES: usize = 1 << 10;
/// The last quarter of the budget is kept for calls that hold no more than this.
const SMALL_CALL_BYTES: usize = 256 << 10;
const FEW_OPERATIONS: usize = 16;
/// Long enough for the replies of callers who do not read to be dropped.
const MAX_WAIT: Duration = Duration::from_millis(1500);
const POLL: Duration = Duration::from_millis(2);

/// What memory is wanted for, with the eighths of the budget that may be in use afterwards.
#[derive(Clone, Copy, PartialEq)]
enum Class {
    /// More operations of a large call. They leave room for the replies of those under way.
    Operations = 5,
    Large = 6,
    Small = 8,
}

pub struct Budget {
    limit: usize,
    used: AtomicUsize,
    /// Small requests wait apart from the others, each in their order.
    queues: [Mutex<()>; 2],
}

#[derive(Clone)]
pub struct Account(Arc<Balance>);

struct Balance {
    budget: Arc<Budget>,
    held: AtomicUsize,
    is_peer: bool,
    /// It has waited in vain, and is refused at once until it finds room again.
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

    /// Another server's stream carries the calls of many, so each of its requests is judged alone.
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

    /// The class of a request that would be `otherwise`, if the call is not small.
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

    /// Whether one more of a stream's operations may wait. Many small streams must not take it all.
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

    /// Charges memory that is taken already.
    pub fn charge(&self, bytes: usize) -> Charge {
        let mut charge = Charge { account: self.clone(), bytes: 0 };
        charge.resize(bytes);
        charge
    }

    pub fn try_charge(&self, bytes: usize) -> Result<Charge> {
        self.has_room(bytes).then(|| self.charge(bytes)).ok_or_else(no_room)
    }

    /// As [`Self::try_charge`], but waits a moment for room.
    pub async fn reserve(&self, bytes: usize) -> Result<Charge> {
        self.reserve_as(bytes, self.class(bytes, Class::Large)).await
    }

    /// For work that will need further room for its answers.
    pub async fn reserve_work(&self, bytes: usize) -> Result<Charge> {
        self.reserve_as(bytes, self.class(bytes, Class::Operations)).await
    }

    pub fn has_room_for_work(&self, bytes: usize) -> bool {
        self.fits(bytes, self.class(bytes, Class::Operations))
    }

    /// For the operations of a batch. Their replies may make it a large call, unless they are few.
    pub async fn reserve_operations(&self, count: usize) -> Result<Charge> {
        self.reserve_as(count * OPERATION_BYTES, Self::class_of_batch(count)).await
    }

    pub fn has_room_for_batch(&self, count: usize) -> bool {
        self.fits(count * OPERATION_BYTES, Self::class_of_batch(count))
    }

    fn class_of_batch(count: usize) -> Class {
        if count <= FEW_OPERATIONS { Class::Small } else { Class::Operations }
    }

    /// A message is judged alone, so that a stream's hits pass however many of its misses wait.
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
        assert!(large.try_charge(1).is_err() && small.try_charge(1000).is_ok());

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
