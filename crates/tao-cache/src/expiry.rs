//! Lifetimes. Changes keep entries right; expiry only limits how long a row that was altered
//! behind our back can linger.

use std::time::Duration;

use tao_model::{Id, scramble};

/// Whole seconds on the owner's monotonic clock.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub struct Now(pub u32);

/// The first second in which an entry is no longer served.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Expiry(pub u32);

#[derive(Clone, Copy)]
pub struct Lifetime {
    seconds: u32,
}

impl Expiry {
    pub fn has_passed(self, now: Now) -> bool {
        self.0 <= now.0
    }
}

impl Lifetime {
    pub fn new(lifetime: Duration) -> Self {
        Self { seconds: lifetime.as_secs().try_into().unwrap_or(u32::MAX) }
    }

    /// Up to a quarter early, so that entries filled together do not expire together.
    pub fn expiry(self, id: Id, now: Now) -> Expiry {
        let jitter = scramble(id.0 ^ u64::from(now.0) << 32) as u32 % (self.seconds / 4 + 1);
        Expiry(now.0.saturating_add(self.seconds - jitter))
    }

    /// At least as long as it is since an entry with this expiry was filled.
    pub fn age_s(self, expiry: Expiry, now: Now) -> u32 {
        self.seconds.saturating_sub(expiry.0.saturating_sub(now.0))
    }

    /// An entry that is read in its last quarter is refreshed in the background.
    pub fn is_due(self, expiry: Expiry, now: Now) -> bool {
        expiry.0.saturating_sub(now.0) <= self.seconds / 4
    }
}
