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

/// An upper bound on the size of a successful write's response.
pub fn max_reply_bytes(call: &Call) -> usize {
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

/// An `Operation`, of which only the number of a commit's writes is decoded.
#[derive(Message)]
struct Skimmed {
    #[prost(message, optional, tag = "17")]
    commit: Option<SkimmedCommit>,
}

#[derive(Message)]
struct SkimmedCommit {
    #[prost(message, repeated, tag = "2")]
    writes: Vec<()>,
}

/// How many operations of a batch an encoded one counts as. One that will be refused counts as one.
pub fn operations_in(operation: &[u8]) -> usize {
    let writes = Skimmed::decode(operation).ok().and_then(|it| it.commit).map(|it| it.writes.len());
    writes.filter(|len| (1..=limits::COMMIT_LEN).contains(len)).unwrap_or(1)
}
