//! The calls and fields that need a feature level. Clients, followers and leaders all check them,
//! because a server of an older release would silently drop a field that it does not know.

#![deny(clippy::wildcard_enum_match_arm)]

use tao_model::{FeatureLevel, Result, memcached};

use crate::v1;
use crate::v1::operation::Call;

/// Fails as `NOT_UPGRADED` if a cluster at this level must not get the call.
pub fn check(call: &Call, level: FeatureLevel) -> Result<()> {
    let feature = match call {
        Call::ObjAdd(add) if add.otype == memcached::TYPE_NAME => {
            return level.require(FeatureLevel::JOBS, "the memcached protocol");
        }
        Call::ObjDelete(delete) if delete.purge => {
            return level.require(FeatureLevel::JOBS, "purge");
        }
        Call::AssocRange(v1::AssocRangeRequest { oldest_first: true, .. })
        | Call::AssocTimeRange(v1::AssocTimeRangeRequest { oldest_first: true, .. }) => {
            return level.require(FeatureLevel::JOBS, "oldest_first");
        }
        Call::Commit(commit) if commit.by_sync || commit.writes.iter().any(needs_jobs) => {
            return level.require(FeatureLevel::JOBS, "Commit");
        }
        Call::Commit(_) => "Commit",
        Call::AssocUpdate(_) => "AssocUpdate",
        Call::ObjLookup(_) => "ObjLookup",
        Call::ObjUpdate(update) if !update.increment.is_empty() => "increment",
        Call::AssocAdd(add) if add.if_absent => "if_absent",
        Call::ObjGet(_)
        | Call::AssocGet(_)
        | Call::AssocCount(_)
        | Call::AssocRange(_)
        | Call::AssocTimeRange(_)
        | Call::ObjAdd(_)
        | Call::ObjUpdate(_)
        | Call::ObjDelete(_)
        | Call::AssocAdd(_)
        | Call::AssocDelete(_)
        | Call::AssocChangeType(_) => return Ok(()),
    };
    level.require(FeatureLevel::COMMITS, feature)
}

fn needs_jobs(write: &v1::Write) -> bool {
    use v1::write::Call::{ObjAdd, ObjDelete};
    matches!(&write.call, Some(ObjDelete(delete)) if delete.purge)
        || matches!(&write.call, Some(ObjAdd(add)) if add.otype == memcached::TYPE_NAME)
}

/// As [`check`], for a step of a query.
pub fn check_step(step: &v1::Step, level: FeatureLevel) -> Result<()> {
    use v1::step::Read::{Lookup, Merge, Range};
    let is_reversed = matches!(&step.read, Some(Range(page) | Merge(page)) if page.oldest_first);
    if is_reversed || step.rank > 0 || !step.r#where.is_empty() {
        level.require(FeatureLevel::JOBS, "a step with `oldest_first`, `rank` or `where`")?;
    }
    if let Some(Lookup(_)) = step.read {
        level.require(FeatureLevel::COMMITS, "lookup")?;
    }
    Ok(())
}
