//! A leader's options, which come from flags or from a test.

use std::time::Duration;

use tao_coherence::WarmSettings;
use tao_server::Membership;

use crate::Clock;

#[derive(Clone)]
pub struct LeaderOptions {
    pub memory_bytes: usize,
    pub membership: Membership,
    pub clock: Clock,
    /// The longest that a miss waits in a database's queue.
    pub max_wait: Duration,
    /// A replica that lags more than this is read only if the primary's region cannot be reached.
    pub max_lag: Duration,
    /// The longest that one query or transaction may take.
    pub db_timeout: Duration,
    /// How long a write waits for something that another session has locked.
    pub lock_timeout: Duration,
    pub feed_bytes: usize,
    pub log_retention: Duration,
    pub receipt_retention: Duration,
    /// The pause between two passes that trim the log and the receipts.
    pub trim_interval: Duration,
    /// Begin an epoch in each database whose primary is here, unless one began after its restore.
    pub restored: bool,
    pub warm: WarmSettings,
}

impl LeaderOptions {
    /// A writer that missed the reply to its commit must still find its records in the log.
    pub const MIN_LOG_RETENTION: Duration = Duration::from_mins(1);

    pub fn new(memory_bytes: usize) -> Self {
        Self {
            memory_bytes,
            membership: Membership::default(),
            clock: Clock::default(),
            max_wait: Duration::from_secs(1),
            max_lag: Duration::from_secs(3),
            db_timeout: Duration::from_secs(5),
            lock_timeout: Duration::from_secs(5),
            feed_bytes: 4 << 20,
            log_retention: Duration::from_hours(1),
            receipt_retention: Duration::from_mins(15),
            trim_interval: Duration::from_mins(1),
            restored: false,
            warm: WarmSettings::default(),
        }
    }
}
