//! The routing rules for a call, on which clients, followers and leaders must agree.

#![deny(clippy::wildcard_enum_match_arm)]

use tao_model::{Id, scramble};
use uuid::Uuid;

use crate::v1::obj_add_request::Placement;
use crate::v1::operation::Call;
use crate::v1::outcome::Reply;
use crate::v1::{AssocChangeTypeRequest, ObjAddRequest, write};

/// The id whose shard serves a read, or orders a write and stores its receipt. Both sides of a pair
/// have the same anchor. `None` if any shard will do, or if the call lacks an id. It must agree
/// with [`tao_model::Write::home`], by which the leader orders the write.
pub fn anchor(call: &Call, has_inverse: impl Fn(&str) -> bool) -> Option<Id> {
    let id = match call {
        Call::ObjGet(request) => request.id,
        Call::ObjUpdate(request) => request.id,
        Call::ObjDelete(request) => request.id,
        Call::ObjLookup(_) => None,
        Call::AssocGet(request) => request.id1,
        Call::AssocCount(request) => request.id1,
        Call::AssocRange(request) => request.id1,
        Call::AssocTimeRange(request) => request.id1,
        Call::AssocAdd(add) => home(add.id1, add.id2, has_inverse(&add.atype)),
        Call::AssocUpdate(update) => home(update.id1, update.id2, has_inverse(&update.atype)),
        Call::AssocDelete(delete) => home(delete.id1, delete.id2, has_inverse(&delete.atype)),
        Call::AssocChangeType(change) => home_of_change(change, &has_inverse),
        Call::ObjAdd(add) => placement(add).or_else(|| hashed(&add.request_id)),
        Call::Commit(commit) => {
            let mut writes = commit.writes.iter().filter_map(|write| write.call.as_ref());
            writes
                .find_map(|write| anchor_in_commit(write, &has_inverse))
                .or_else(|| hashed(&commit.request_id))
        }
    };
    id.map(Id)
}

fn anchor_in_commit(write: &write::Call, has_inverse: impl Fn(&str) -> bool) -> Option<u64> {
    match write {
        write::Call::ObjAdd(add) => placement(add),
        write::Call::ObjUpdate(update) => update.id,
        write::Call::ObjDelete(delete) => delete.id,
        write::Call::AssocAdd(add) => home(add.id1, add.id2, has_inverse(&add.atype)),
        write::Call::AssocUpdate(it) => home(it.id1, it.id2, has_inverse(&it.atype)),
        write::Call::AssocDelete(it) => home(it.id1, it.id2, has_inverse(&it.atype)),
        write::Call::AssocChangeType(change) => home_of_change(change, has_inverse),
    }
}

fn home(id1: Option<u64>, id2: Option<u64>, is_pair: bool) -> Option<u64> {
    if is_pair { id1.min(id2) } else { id1 }
}

fn home_of_change(
    change: &AssocChangeTypeRequest,
    has_inverse: impl Fn(&str) -> bool,
) -> Option<u64> {
    home(change.id1, change.id2, has_inverse(&change.atype) && has_inverse(&change.new_atype))
}

fn placement(add: &ObjAddRequest) -> Option<u64> {
    add.placement.map(|(Placement::Id(id) | Placement::Near(id))| id)
}

/// A write that may go to any shard follows its request id, so that a retry finds the receipt.
fn hashed(request_id: &str) -> Option<u64> {
    let (high, low) = Uuid::try_parse(request_id).ok()?.as_u64_pair();
    Some(scramble(high) ^ low)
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
        Call::AssocUpdate(request) => Some(&mut request.request_id),
        Call::Commit(request) => Some(&mut request.request_id),
        Call::ObjGet(_)
        | Call::ObjLookup(_)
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
        Reply::AssocUpdate(response) => Some(&mut response.token),
        Reply::Commit(response) => Some(&mut response.token),
        Reply::ObjGet(_)
        | Reply::ObjLookup(_)
        | Reply::AssocGet(_)
        | Reply::AssocCount(_)
        | Reply::AssocRange(_)
        | Reply::AssocTimeRange(_)
        | Reply::Error(_) => None,
    }
}
