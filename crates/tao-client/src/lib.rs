//! The Rust client of tao.
//!
//! ```no_run
//! use tao_client::{Client, NewAssoc, NewObject};
//!
//! # async fn example() -> tao_client::Result<()> {
//! let client = Client::connect(["127.0.0.1:7070"]).await?;
//! let session = client.session();
//! let post = session.obj_add(NewObject::new("post").set("text", "Hello")).await?;
//! session.assoc_add(NewAssoc::new(1, "likes", post.id)).await?;
//! assert_eq!(session.assoc_count(post.id, "liked_by").await?, 1);
//! # Ok(())
//! # }
//! ```
//!
//! A [`Client`] keeps one stream to each follower of its tier, sends every call to the follower
//! that owns it, and puts concurrent calls into one message. So make one client for the process and
//! clone it, and start calls together to have them batched.
//!
//! If a follower is lost, calls fail over to another. Every write carries a request id, so a retry
//! never applies it twice. A [`Session`] keeps seeing its own writes meanwhile.
//!
//! | To | Use |
//! |---|---|
//! | Read | [`Client::obj_get`], [`Client::assoc_range`] and the other `assoc_` reads |
//! | Read a whole page in one round trip | [`Client::query`] |
//! | Write | [`Client::obj_add`] and the other writes, or [`Client::write`] to get the token too |
//! | Make several writes together, under conditions | [`Client::commit`] and [`Client::transact`] |
//! | Find an object by a unique field | [`Client::obj_lookup`] |
//! | Convert fields to and from your own types | [`to_fields`] and [`from_fields`] |
//! | Follow changes, or copy the graph | [`Client::watch`] and [`Client::export`] |
//! | Erase an id with its lists, and see the job | [`DeleteObject::purge`] and [`Client::jobs`] |
//! | Read or change the schema | [`Client::schema`] and [`Client::apply_schema`] |

#![warn(missing_docs)]

mod client;
mod commit;
mod condition;
mod connection;
mod error;
mod export;
mod graph;
mod hot;
mod jobs;
mod map;
mod mutations;
mod query;
mod reads;
mod retry;
mod schema;
mod serde_fields;
mod session;
mod tier;
mod tls;
mod tokens;
mod value;
mod watch;
mod writes;

pub use client::{Builder, Client};
pub use commit::{AnyWrite, Commit, WriteResult};
pub use condition::Condition;
pub use error::{Error, Reason, Result};
pub use export::{ExportPage, Types};
pub use graph::{AddedAssoc, AddedObject, Assoc, Association, Cursor, Object, ObjectPage, Page};
pub use jobs::{Job, Jobs};
pub use mutations::{
    ChangeAssocType, DeleteAssoc, DeleteObject, NewAssoc, NewObject, Patch, UpdateAssoc,
    UpdateObject, Write,
};
pub use query::{Filter, PageCursor, Paging, Query, Step, StepResult};
pub use schema::{AppliedSchema, AssocType, Field, ObjectType, Schema, SchemaChange};
pub use serde_fields::{from_fields, to_fields};
pub use session::Session;
pub use tls::Tls;
pub use value::{Fields, Value};
pub use watch::{Change, ChangeKind, Changes, Watch};
pub use writes::Written;
