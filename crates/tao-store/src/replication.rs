//! One copy of a database among its primary and replicas: its status, terms and epochs.

use std::time::Duration;

use async_trait::async_trait;

use crate::Result;

#[async_trait]
pub trait ReplicationStore: Send + Sync {
    async fn replication_status(&self) -> Result<ReplicationStatus>;

    /// Records this server as the primary. Starts an epoch if another server was the primary.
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

    /// A lower bound on the time since the database was last restored. Rounding takes off up to two
    /// seconds. `None` if the back end cannot tell.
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

impl ReplicationStatus {
    pub fn is_writable_primary(&self) -> bool {
        self.is_primary_on_record && !self.is_read_only
    }
}

/// One server's time as the primary.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub struct Term {
    /// Zero before the first term. A promotion sets it to the Unix time in microseconds, or to the
    /// previous number plus one if that is greater.
    pub number: u64,
    /// Writes after this time may have been lost when this term, or a recent earlier term, began.
    /// Zero if no writes were lost.
    pub forked_ms: i64,
}

impl Term {
    /// How long new terms inherit a fork, so that leaders have time to reconcile the broken pairs.
    const RECONCILING_US: u64 = 24 * 3600 * 1_000_000;

    /// The term after this one. `forked_ms` is `None` if no write was lost. The new term inherits a
    /// recent fork, because leaders look only at the newest term:
    ///
    /// 1. A forced promotion loses one side of a pair.
    /// 2. Before a leader has reconciled the pair, a planned promotion moves the primary back.
    /// 3. If the new term recorded no fork, the pair would stay one-sided for ever.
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
