//! The routing rules for a call, on which clients, followers and leaders must agree.

#![deny(clippy::wildcard_enum_match_arm)]

use tao_model::{Id, scramble};
use uuid::Uuid;

use crate::v1::obj_add_request::Placement;
use crate::v1::operation::Call;
use crate::v1::outcome::Reply;

/// The id whose shard serves a read, or orders a write and stores its receipt. Both sides of a pair
/// have the same anchor. `None` if any shard will do, or if the call lacks an id. It must agree
/// with [`tao_model::Write::home`], by which the leader orders the write.
pub fn anchor(call: &Call, has_inverse: impl Fn(&str) -> bool) -> Option<Id> {
    let home = |id1: Option<u64>, id2: Option<u64>, atypes: &[&str]| {
        if atypes.iter().all(|atype| has_inverse(atype)) { id1.min(id2) } else { id1 }
    };
    let id = match call {
        Call::ObjGet(request) => request.id,
        Call::ObjUpdate(request) => request.id,
        Call::ObjDelete(request) => request.id,
        Call::AssocGet(request) => request.id1,
        Call::AssocCount(request) => request.id1,
        Call::AssocRange(request) => request.id1,
        Call::AssocTimeRange(request) => request.id1,
        Call::AssocAdd(add) => home(add.id1, add.id2, &[&add.atype]),
        Call::AssocDelete(delete) => home(delete.id1, delete.id2, &[&delete.atype]),
        Call::AssocChangeType(change) => {
            home(change.id1, change.id2, &[&change.atype, &change.new_atype])
        }
        Call::ObjAdd(add) => match add.placement {
            Some(Placement::Id(id) | Placement::Near(id)) => Some(id),
            // A retry must come to the shard that has the first attempt's receipt.
            None => {
                let (high, low) = Uuid::try_parse(&add.request_id).ok()?.as_u64_pair();
                Some(scramble(high) ^ low)
            }
        },
    };
    id.map(Id)
}

/// `None` if the call is a read.
pub fn request_id_of(call: &mut Call) -> Option<&mut String> {
    match call {
        Call::ObjAdd(request) => Some(&mut request.request_id),
        Call::ObjUpdate(request) => Some(&mut request.request_id),
        Call::ObjDelete(request) => Some(&mut request.request_id),
        Call::AssocAdd(request) => Some(&mut request.request_id),
        Call::AssocDelete(request) => Some(&mut request.request_id),
        Call::AssocChangeType(request) => Some(&mut request.request_id),
        Call::ObjGet(_)
        | Call::AssocGet(_)
        | Call::AssocCount(_)
        | Call::AssocRange(_)
        | Call::AssocTimeRange(_) => None,
    }
}

/// The reply's token. `None` unless the reply is from a successful write.
pub fn token_of(reply: &mut Reply) -> Option<&mut String> {
    match reply {
        Reply::ObjAdd(response) => Some(&mut response.token),
        Reply::ObjUpdate(response) => Some(&mut response.token),
        Reply::ObjDelete(response) => Some(&mut response.token),
        Reply::AssocAdd(response) => Some(&mut response.token),
        Reply::AssocDelete(response) => Some(&mut response.token),
        Reply::AssocChangeType(response) => Some(&mut response.token),
        Reply::ObjGet(_)
        | Reply::AssocGet(_)
        | Reply::AssocCount(_)
        | Reply::AssocRange(_)
        | Reply::AssocTimeRange(_)
        | Reply::Error(_) => None,
    }
}
