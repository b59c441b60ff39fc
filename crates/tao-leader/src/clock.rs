//! The wall clock. It supplies default times, decides what is old enough to trim, and tells how
//! far a replica lags. The order of a shard's writes does not depend on it.

use std::time::{SystemTime, UNIX_EPOCH};

pub fn unix_us() -> u64 {
    SystemTime::now().duration_since(UNIX_EPOCH).map_or(0, |since| since.as_micros() as u64)
}

pub fn unix_ms() -> i64 {
    (unix_us() / 1000).cast_signed()
}
