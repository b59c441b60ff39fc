//! The gRPC services. [`service`] has the unary calls of `TaoService`, and hands its lists of
//! [`operation`]s to [`batch`] and [`pipeline`], which answer the plain [`hits`] first.
//! [`neighbours`] serves the other followers.

mod batch;
pub mod call;
pub mod export;
mod hits;
pub mod jobs;
pub mod neighbours;
mod new_ids;
pub mod object_list;
mod operation;
mod pipeline;
pub mod reply_memory;
pub mod report;
pub mod schema;
pub mod selection;
pub mod service;
pub mod streams;
