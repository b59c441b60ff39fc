//! Entry lifetimes. Changes keep entries correct; expiry only limits how long a row that was edited
//! directly in the database can stay stale.

use std::time::Duration;

use tao_model::{Id, scramble};

/// Whole seconds on the server's monotonic clock.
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

    /// Cuts up to a quarter off the lifetime, so that entries filled together expire apart.
    pub fn expiry(self, id: Id, now: Now) -> Expiry {
        let jitter = scramble(id.0 ^ u64::from(now.0) << 32) as u32 % (self.seconds / 4 + 1);
        Expiry(now.0.saturating_add(self.seconds - jitter))
    }

    /// An upper bound on the age of an entry with this expiry.
    pub fn age_s(self, expiry: Expiry, now: Now) -> u32 {
        self.seconds.saturating_sub(expiry.0.saturating_sub(now.0))
    }

    /// True in the last quarter of the lifetime, when a read triggers a background refresh.
    pub fn is_due(self, expiry: Expiry, now: Now) -> bool {
        expiry.0.saturating_sub(now.0) <= self.seconds / 4
    }
}
