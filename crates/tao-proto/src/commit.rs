//! Converts between the writes and results of a `Commit`, and the same as calls of their own.

use prost::Message;
use tao_model::limits;

use crate::v1;
use crate::v1::operation::Call;
use crate::v1::outcome::Reply;

macro_rules! writes {
    ($($name:ident),*) => {
        impl From<v1::write::Call> for Call {
            fn from(write: v1::write::Call) -> Self {
                match write { $(v1::write::Call::$name(request) => Self::$name(request),)* }
            }
        }

        impl From<v1::write_result::Reply> for Reply {
            fn from(result: v1::write_result::Reply) -> Self {
                match result { $(v1::write_result::Reply::$name(response) => Self::$name(response),)* }
            }
        }

        /// The result has no call unless the call can be part of a commit.
        impl From<Call> for v1::Write {
            fn from(call: Call) -> Self {
                let call = match call {
                    $(Call::$name(request) => Some(v1::write::Call::$name(request)),)*
                    _ => None,
                };
                Self { call }
            }
        }
    };
}

writes!(ObjAdd, ObjUpdate, ObjDelete, AssocAdd, AssocUpdate, AssocDelete, AssocChangeType);

/// No response within the limits on increments is larger.
const MAX_RESPONSE_BYTES: usize = 64 << 10;

/// An upper bound on the size of a successful write's response.
fn max_reply_bytes(call: &Call) -> usize {
    /// Two numbers, and a token's share for the seven shards that one write can touch.
    const RESULT_BYTES: usize = 160;
    /// A number with its framing, or a token's share for one shard.
    const ENTRY_BYTES: usize = 20;
    let of = |increments: Option<&std::collections::BTreeMap<String, i64>>| {
        let names = increments.into_iter().flat_map(|it| it.keys());
        RESULT_BYTES + names.map(|name| name.len() + ENTRY_BYTES).sum::<usize>()
    };
    let of_write = |write: &v1::Write| match &write.call {
        Some(v1::write::Call::ObjUpdate(update)) => of(Some(&update.increment)),
        Some(v1::write::Call::AssocUpdate(update)) => of(Some(&update.increment)),
        _ => of(None),
    };
    match call {
        Call::ObjUpdate(update) => of(Some(&update.increment)),
        Call::AssocUpdate(update) => of(Some(&update.increment)),
        Call::Commit(commit) => {
            commit.writes.iter().map(of_write).sum::<usize>() + ENTRY_BYTES * commit.require.len()
        }
        _ => of(None),
    }
}

/// An `Operation`, of which only the kind is decoded, if it is one whose response can be large.
#[derive(Message)]
struct Skimmed {
    #[prost(message, optional, tag = "8")]
    obj_update: Option<()>,
    #[prost(message, optional, tag = "16")]
    assoc_update: Option<()>,
    #[prost(message, optional, tag = "17")]
    commit: Option<()>,
}

/// For an encoded commit or update, how many of a batch's operations it counts as, and the most bytes
/// that its response takes. `None` for other operations, and for a commit that will be refused.
pub fn weight_in_batch(operation: &[u8]) -> Option<(usize, usize)> {
    crate::request::check_size(operation.len()).ok()?;
    let Skimmed { obj_update, assoc_update, commit } = Skimmed::decode(operation).ok()?;
    obj_update.or(assoc_update).or(commit)?;
    let call = v1::Operation::decode(operation).ok()?.call?;
    let count = if let Call::Commit(commit) = &call { commit.writes.len() } else { 1 };
    (1..=limits::COMMIT_LEN)
        .contains(&count)
        .then(|| (count, max_reply_bytes(&call).min(MAX_RESPONSE_BYTES)))
}
