//! The wall clock. It supplies default times, decides what is old enough to trim, and tells how
//! far a replica lags. The order of a shard's writes does not depend on it.

use std::sync::Arc;
use std::time::{SystemTime, UNIX_EPOCH};

/// Returns the Unix time in microseconds. It is the system clock, unless a simulation replaces it.
#[derive(Clone)]
pub struct Clock(pub Arc<dyn Fn() -> u64 + Send + Sync>);

impl Default for Clock {
    fn default() -> Self {
        Self(Arc::new(|| {
            SystemTime::now().duration_since(UNIX_EPOCH).map_or(0, |since| since.as_micros() as u64)
        }))
    }
}

impl Clock {
    pub fn unix_us(&self) -> u64 {
        self.0()
    }

    pub fn unix_ms(&self) -> i64 {
        (self.unix_us() / 1000).cast_signed()
    }
}
