//! One copy of a database among its primary and replicas: its status, terms and epochs.

use std::time::Duration;

use async_trait::async_trait;

use crate::Result;

#[async_trait]
pub trait ReplicationStore: Send + Sync {
    async fn replication_status(&self) -> Result<ReplicationStatus>;

    /// Records this server as the primary, with a new epoch if another server was.
    async fn take_over(&self, now_us: u64) -> Result<()>;

    /// Moves every shard past any position that lost history may have used, records the gaps, and
    /// begins a term of this server as the primary.
    async fn start_epoch(&self, now_us: u64) -> Result<()>;

    /// Writes the heartbeat, which also shows whether the database takes writes.
    async fn write_heartbeat(&self, now_ms: i64) -> Result<()>;

    /// Makes the whole server read-only, unless it has left `term` since the caller looked. True if
    /// it is read-only now.
    async fn fence(&self, term: Term) -> Result<bool>;

    /// Whether this replica has kept writes that its primary lost in a restore.
    async fn has_lost_history(&self) -> Result<bool>;

    /// For how long the database has surely not been restored, which is up to two seconds less than
    /// the truth. `None` if the back end cannot tell.
    async fn unrestored_for(&self) -> Result<Option<Duration>>;
}

/// Where a copy of a database stands among its primary and replicas.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct ReplicationStatus {
    pub is_read_only: bool,
    /// Whether this copy's own record names its server as the primary.
    pub is_primary_on_record: bool,
    pub term: Term,
    /// The copy has every write that was acknowledged before this time.
    pub heartbeat_ms: i64,
}

/// One server's time as the primary.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub struct Term {
    /// Zero before any. After a promotion, its Unix microsecond, or else one more than the last.
    pub number: u64,
    /// Writes after this time may have been lost when it, or a term shortly before it, began. Zero if
    /// none were.
    pub forked_ms: i64,
}

impl Term {
    /// Leaders have this long to mend the pairs that a fork broke, before a new term hides it.
    const RECONCILING_US: u64 = 24 * 3600 * 1_000_000;

    /// `forked_ms` is `None` if no write was lost. A recent fork is handed on, since leaders look only
    /// at the newest term:
    ///
    /// 1. A forced promotion loses one side of a pair.
    /// 2. Before a leader has mended that, a planned promotion moves the primary back.
    /// 3. If its term told of no fork, the pair would stay one-sided for ever.
    #[must_use]
    pub fn next(self, now_us: u64, forked_ms: Option<i64>) -> Self {
        let is_recent =
            self.forked_ms > 0 && now_us.saturating_sub(self.number) < Self::RECONCILING_US;
        let forks =
            forked_ms.map(|ms| ms.max(1)).into_iter().chain(is_recent.then_some(self.forked_ms));
        Self {
            number: now_us.max(self.number.saturating_add(1)),
            forked_ms: forks.min().unwrap_or(0),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn p6_a_promotion_soon_after_a_fork_still_tells_of_that_fork() {
        let forked = Term::default().next(50, Some(7));
        assert_eq!(forked.next(60, None), Term { number: 60, forked_ms: 7 });
        assert_eq!(forked.next(40, Some(9)), Term { number: 51, forked_ms: 7 });
        assert_eq!(forked.next(50 + Term::RECONCILING_US, None).forked_ms, 0);
    }
}
