//! Keeps new features off while servers of an older release may still run.

use crate::{Reason, Result};

/// Says which features the cluster may use. It rises only once no older server is left.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct FeatureLevel(pub u32);

impl FeatureLevel {
    pub const FIRST: Self = Self(0);
    /// Commits, increments, association updates, unique fields and typed ends.
    pub const COMMITS: Self = Self(1);
    /// Background jobs and what needs them, reads from the oldest end of a list, and richer queries.
    pub const JOBS: Self = Self(2);
    pub const NEWEST: Self = Self::JOBS;

    /// Fails unless this level is at least `needed`, the level that brought `feature`.
    pub fn require(self, needed: Self, feature: &str) -> Result<()> {
        if self >= needed {
            return Ok(());
        }
        Err(Reason::NotUpgraded.because(format!(
            "{feature} is off until the cluster's upgrade is finalized; upgrade every server, \
             and then run `tao cluster finalize`"
        )))
    }
}
