//! What a leader may do with its region's copy of a database.

use std::time::Duration;

use tao_proto::peer;
use tao_store::{ReplicationStatus, Term};

/// A writable copy is taken over only after this long without a heartbeat. If heartbeats still
/// arrive, the copy is a replica that someone forgot to make read-only.
const SILENCE_BEFORE_TAKING_OVER_MS: i64 = 1000;

#[derive(Clone, Copy, Debug, PartialEq, Eq, strum::IntoStaticStr)]
#[strum(serialize_all = "lowercase")]
pub enum Role {
    Primary,
    Replica,
    /// A replica that is too far behind. It is read only if the primary's region is unreachable.
    Lagging,
    /// The copy is down, or its history may differ from the newest primary's.
    Unusable,
}

/// What must be done to a copy before its role can be trusted.
#[derive(Debug, PartialEq, Eq)]
pub enum RoleChange {
    /// An external tool has promoted the copy, so tao must record it as the primary.
    TakeOver,
    /// The copy has been replaced as the primary, but would still take writes.
    Fence,
}

#[derive(Clone, Copy, Default)]
pub struct KnownStatus {
    /// As of the last poll.
    pub local: ReplicationStatus,
    /// The newest term that a leader in another region has reported.
    pub remote_term: Term,
    /// False if there are no other copies.
    pub is_replicated: bool,
}

impl KnownStatus {
    pub fn newest_term(&self) -> Term {
        self.local.term.max(self.remote_term)
    }

    pub fn lag(&self, now_ms: i64) -> Duration {
        let behind_ms = now_ms.saturating_sub(self.local.heartbeat_ms);
        Duration::from_millis(behind_ms.try_into().unwrap_or(0))
    }

    pub fn is_primary(&self) -> bool {
        self.local.is_writable_primary() && !self.is_outdated()
    }

    pub fn role(&self, now_ms: i64, max_lag: Duration) -> Role {
        match () {
            () if self.is_primary() => Role::Primary,
            () if self.is_outdated() => Role::Unusable,
            () if self.lag(now_ms) > max_lag => Role::Lagging,
            () => Role::Replica,
        }
    }

    /// `has_remote_primary` is true if a leader in another region currently reports the primary.
    pub fn needed_change(&self, now_ms: i64, has_remote_primary: bool) -> Option<RoleChange> {
        let ReplicationStatus { is_read_only, is_primary_on_record, heartbeat_ms, .. } = self.local;
        let is_silent = now_ms.saturating_sub(heartbeat_ms) > SILENCE_BEFORE_TAKING_OVER_MS;
        match (is_read_only, is_primary_on_record) {
            (false, true) if self.is_outdated() => Some(RoleChange::Fence),
            (false, false) if is_silent && !has_remote_primary => Some(RoleChange::TakeOver),
            _ => None,
        }
    }

    fn is_outdated(&self) -> bool {
        self.local.term < self.remote_term
    }
}

/// The term in which a remote leader says that it has a primary.
pub fn term_of(primacy: &peer::Primacy) -> Term {
    Term { number: primacy.term, forked_ms: primacy.forked_ms }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_copy_is_judged_by_its_record_and_by_what_other_regions_say() {
        use Role::*;
        let (writable, read_only, now_ms) = (false, true, 100_000);
        for (is_read_only, is_primary_on_record, foreign, lag_ms, has_remote_primary, expected) in [
            (writable, true, 5, 0, false, (Primary, None)),
            (writable, true, 6, 0, false, (Unusable, Some(RoleChange::Fence))),
            (read_only, true, 5, 0, false, (Replica, None)),
            (read_only, false, 5, 9000, true, (Lagging, None)),
            (read_only, false, 6, 0, true, (Unusable, None)),
            (writable, false, 5, 2000, false, (Replica, Some(RoleChange::TakeOver))),
            (writable, false, 5, 2000, true, (Replica, None)),
            (writable, false, 5, 100, false, (Replica, None)),
        ] {
            let term = |number| Term { number, forked_ms: 0 };
            let local = ReplicationStatus {
                is_read_only,
                is_primary_on_record,
                term: term(5),
                heartbeat_ms: now_ms - lag_ms,
            };
            let known = KnownStatus { local, remote_term: term(foreign), is_replicated: true };
            let role = known.role(now_ms, Duration::from_secs(5));
            assert_eq!(
                (role, known.needed_change(now_ms, has_remote_primary)),
                expected,
                "{local:?}"
            );
        }
    }
}
