//! The calls and fields that need a feature level. Clients, followers and leaders all check them,
//! because a server of an older release would silently drop a field that it does not know.

#![deny(clippy::wildcard_enum_match_arm)]

use tao_model::{FeatureLevel, Result};

use crate::v1::operation::Call;

/// Fails as `NOT_UPGRADED` if a cluster at this level must not get the call.
pub fn check(call: &Call, level: FeatureLevel) -> Result<()> {
    let feature = match call {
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
