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
//! A [`Client`] keeps one stream to each follower of its tier, sends every call to the follower that
//! owns it, and puts concurrent calls into one message. So make one for the process and clone it,
//! and start calls together to have them batched.
//!
//! If a follower is lost, calls go to those that stand in for it. Writes carry a request id, so a
//! retry never applies one twice. A [`Session`] keeps seeing its own writes meanwhile.

#![warn(missing_docs)]

mod client;
mod error;
mod graph;
mod hot;
mod link;
mod map;
mod reads;
mod retry;
mod session;
mod tier;
mod tls;
mod value;
mod writes;

pub use client::{Builder, Client};
pub use error::{Error, Reason, Result};
pub use graph::{AddedAssoc, AddedObject, Assoc, Cursor, Object, Page};
pub use session::Session;
pub use tls::Tls;
pub use value::{Fields, Value};
pub use writes::{NewAssoc, NewObject, Patch};
