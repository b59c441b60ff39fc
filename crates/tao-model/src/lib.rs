//! The vocabulary of tao: ids, shards, schema, layout, queries, changes, tokens and errors.
//!
//! Nothing here does I/O or is async. Internal: the API may change in any release.

mod address;
mod budget;
mod catalog;
mod change;
mod checkpoint;
mod envelope;
mod error;
mod event;
mod fields;
mod graph;
mod id;
mod intent;
pub mod layout;
mod period;
mod query;
mod record;
mod scan;
pub mod schema;
mod token;
mod toml_file;
mod write;

pub use address::{Address, owner};
pub use budget::within_bytes;
pub use catalog::{Catalog, ClusterId};
pub use change::{AssocChange, Change, Gap, Item, Mark, ObjectState, Update, UpdateBody};
pub use checkpoint::Checkpoint;
pub use envelope::{Corrupt, seal, unseal};
pub use error::{Cause, Error, Excerpt, Reason, Result};
pub use event::Event;
pub use fields::{FieldMap, Fields, Kind, Value};
pub use graph::{Assoc, AssocKey, AssocRef, Cursor, ListKey, Object, ObjectRef};
pub use id::{Atype, Id, Otype, Position, Shard, Sharding, Version, scramble};
pub use intent::{Intent, Route, Sequence, SideWrite};
pub use layout::Layout;
pub use period::{parse_period, parse_timeout};
pub use query::{Answer, Holding, Query, Reading, TimeSpan, Window};
pub use scan::{Scan, Scanned, Sweep};
pub use schema::Schema;
pub use token::Token;
pub use toml_file::parse_toml;
pub use write::{Condition, IfTaken, Mutation, NewObject, ReceiptKey, RequestId, Target, Write};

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
}
