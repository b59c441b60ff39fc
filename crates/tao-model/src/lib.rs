//! The vocabulary of tao: ids, shards, schema, layout, queries, changes, tokens and errors.
//!
//! Nothing here does I/O or is async. Internal: the API may change in any release.

mod address;
mod budget;
mod catalog;
mod change;
mod checkpoint;
mod commit;
mod commit_id;
mod envelope;
mod error;
mod event;
mod feature_level;
mod fields;
mod footprint;
mod graph;
mod id;
mod intent;
mod job;
pub mod layout;
pub mod memcached;
mod period;
mod query;
mod record;
mod scan;
pub mod schema;
mod token;
mod toml_file;
mod unique;
mod write;

pub use address::{Address, owner};
pub use budget::within_bytes;
pub use catalog::{Catalog, ClusterId};
pub use change::{AssocChange, Change, Gap, Item, Mark, ObjectState, Update, UpdateBody};
pub use checkpoint::Checkpoint;
pub use commit::{Attempt, Decision, Locks, Owner, RowWrite};
pub use commit_id::CommitId;
pub use envelope::{Corrupt, decode, encode, seal, unseal};
pub use error::{Cause, Error, Excerpt, Reason, Result};
pub use event::Event;
pub use feature_level::FeatureLevel;
pub use fields::{FieldMap, Fields, Kind, Value};
pub use footprint::{Footprint, LockMode, Lockable};
pub use graph::{Assoc, AssocKey, AssocRef, Cursor, ListKey, Object, ObjectRef};
pub use id::{Atype, Id, Otype, Position, Shard, Sharding, Version, scramble};
pub use intent::{Intent, IntentBatch, Route, Sequence, SideWrite};
pub use job::{JobKind, Progress, expiry_ms};
pub use layout::Layout;
pub use period::{parse_period, parse_timeout};
pub use query::{Answer, Holding, Query, Reading, TimeSpan, Window};
pub use scan::{Scan, Scanned, Sweep};
pub use schema::Schema;
pub use token::Token;
pub use toml_file::parse_toml;
pub use unique::UniqueValue;
pub use write::{
    Condition, IfTaken, Mutation, NewObject, Patch, ReceiptKey, RequestId, Target, Write,
};

/// The limits that the public API states.
pub mod limits {
    /// Encoded fields of one object.
    pub const OBJECT_BYTES: usize = 1 << 20;
    /// Encoded fields of one association.
    pub const ASSOC_BYTES: usize = 64 << 10;
    /// One reply message; gRPC clients refuse more by default.
    pub const REPLY_BYTES: usize = 4 << 20;
    /// One encoded operation. Valid ones are far smaller. Decoding can take ten times the memory.
    pub const OPERATION_BYTES: usize = 2 * OBJECT_BYTES;
    /// One request message.
    pub const REQUEST_BYTES: usize = 8 << 20;
    /// Operations in a `Batch` or in one `Pipeline` message.
    pub const BATCH_OPERATIONS: usize = 1000;
    /// Tokens in one read.
    pub const TOKENS: usize = 100;
    /// Conditions in one commit, and writes in one commit.
    pub const COMMIT_LEN: usize = 100;
    /// The fields of all the objects and associations that one commit leaves behind.
    pub const COMMIT_BYTES: usize = 4 << 20;
    /// Increments in one write or commit, and the bytes of each one's field name. They keep the
    /// reply small enough for a receipt.
    pub const INCREMENTS: usize = 200;
    pub const INCREMENT_NAME_BYTES: usize = 200;
    /// Ids in one `NewIds` call.
    pub const NEW_IDS: usize = 1000;
}
