//! What a commit may demand of the graph.

use std::ops::{Bound, RangeBounds};

use tao_proto::v1;
use tao_proto::v1::condition::Kind;

use crate::{Fields, Object, value};

/// Something that must be true for a [`Commit`](crate::Commit) to apply. It is judged on the state
/// before the commit's first write.
#[derive(Clone, Debug, PartialEq)]
#[must_use]
pub struct Condition(pub(crate) Kind);

impl Condition {
    /// The object exists.
    pub fn object(id: u64) -> Self {
        Self(Kind::Object(v1::ObjectCondition { id: Some(id), ..Default::default() }))
    }

    /// There is no object with this id.
    pub fn no_object(id: u64) -> Self {
        Self(Kind::Object(v1::ObjectCondition { id: Some(id), absent: true, version: 0 }))
    }

    /// The object is at this version.
    pub fn version(id: u64, version: u64) -> Self {
        // On the wire 0 means any version. No object is at 0, nor at the version sent in its place.
        let version = if version == 0 { u64::MAX } else { version };
        Self(Kind::Object(v1::ObjectCondition { id: Some(id), absent: false, version }))
    }

    /// The object is still as it was read.
    pub fn unchanged(object: &Object) -> Self {
        Self::version(object.id, object.version)
    }

    /// The association exists.
    pub fn assoc(id1: u64, atype: &str, id2: u64) -> Self {
        Self::assoc_with(id1, atype, id2, Fields::new())
    }

    /// The association exists and has these values. Its other fields do not matter.
    pub fn assoc_with(id1: u64, atype: &str, id2: u64, fields: Fields) -> Self {
        let (id1, atype, id2, fields) =
            (Some(id1), atype.into(), Some(id2), value::to_wire(fields).collect());
        Self(Kind::Assoc(v1::AssocCondition { id1, atype, id2, absent: false, fields }))
    }

    /// The association does not exist.
    pub fn no_assoc(id1: u64, atype: &str, id2: u64) -> Self {
        let (id1, atype, id2) = (Some(id1), atype.into(), Some(id2));
        Self(Kind::Assoc(v1::AssocCondition {
            id1,
            atype,
            id2,
            absent: true,
            ..Default::default()
        }))
    }

    /// The list's length is within a range, such as `..5000`. An empty range is refused.
    pub fn count(id1: u64, atype: &str, range: impl RangeBounds<u64>) -> Self {
        let bound = |bound: Bound<&u64>, inwards| match bound {
            Bound::Included(count) => Some(Some(*count)),
            Bound::Excluded(count) => count.checked_add_signed(inwards).map(Some),
            Bound::Unbounded => Some(None),
        };
        let (min, max) = bound(range.start_bound(), 1)
            .zip(bound(range.end_bound(), -1))
            .unwrap_or((Some(1), Some(0)));
        Self(Kind::Count(v1::CountCondition { id1: Some(id1), atype: atype.into(), min, max }))
    }
}
