//! How many connections a store opens, and how long a server lets them take.

use std::time::Duration;

pub const ACQUIRE_TIMEOUT: Duration = Duration::from_secs(3);

#[derive(Clone, Copy, Debug)]
pub struct SqlLimits {
    /// Reads that may run at once.
    pub readers: u32,
    /// Write transactions that may run at once. SQLite has only one.
    pub writers: u32,
    /// The server ends a read that runs longer than this.
    pub read_timeout: Duration,
    /// The server ends a write transaction whose leader is silent for this long, and so frees its
    /// shards. MySQL counts it in whole seconds.
    pub silence_timeout: Duration,
}

impl Default for SqlLimits {
    fn default() -> Self {
        Self {
            readers: 8,
            writers: 4,
            read_timeout: Duration::from_secs(4),
            silence_timeout: Duration::from_secs(3),
        }
    }
}

impl SqlLimits {
    /// Each pool's extra connections, for polling, trimming and writes that wait for a lock.
    pub(crate) const SPARE_CONNECTIONS: u32 = 2;

    /// The most connections that one leader opens to one database.
    pub fn connections(self) -> u32 {
        self.readers + self.writers + 2 * Self::SPARE_CONNECTIONS
    }
}
