//! The counters of the `stats` command.

use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

/// Clients choose their commands by the first numbers. `gat` came with this version of memcached,
/// and the meta commands, which tao lacks, came later.
pub const VERSION: &str = concat!("1.5.3-tao-", env!("CARGO_PKG_VERSION"));

#[derive(Default)]
pub struct Counter(AtomicU64);

#[derive(Default)]
pub struct Stats {
    pub opened: Counter,
    pub closed: Counter,
    pub hits: Counter,
    pub misses: Counter,
    pub stores: Counter,
    pub touches: Counter,
    pub flushes: Counter,
}

impl Counter {
    #[inline]
    pub fn add(&self) {
        self.0.fetch_add(1, Relaxed);
    }

    fn get(&self) -> u64 {
        self.0.load(Relaxed)
    }
}

impl Stats {
    /// The reply, without its last line ending.
    pub fn reply(&self, uptime: Duration, now_ms: i64, memory_bytes: usize) -> String {
        let [closed, opened, hits, misses] =
            [&self.closed, &self.opened, &self.hits, &self.misses].map(Counter::get);
        let numbers = [
            ("pid", std::process::id().into()),
            ("uptime", uptime.as_secs()),
            ("time", now_ms.cast_unsigned() / 1000),
            ("pointer_size", usize::BITS.into()),
            ("curr_connections", opened.saturating_sub(closed)),
            ("total_connections", opened),
            ("cmd_get", hits + misses),
            ("cmd_set", self.stores.get()),
            ("cmd_flush", self.flushes.get()),
            ("cmd_touch", self.touches.get()),
            ("get_hits", hits),
            ("get_misses", misses),
            ("limit_maxbytes", memory_bytes as u64),
        ];
        let lines = String::from_iter(numbers.map(|(name, it)| format!("STAT {name} {it}\r\n")));
        format!("STAT version {VERSION}\r\n{lines}END")
    }
}
