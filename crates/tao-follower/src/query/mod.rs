//! `Query`. A request is checked and becomes a [`plan`], whose steps [`run`] concurrently. A page
//! comes from a [`merge`] of lists.

mod field_filter;
mod merge;
mod plan;
mod reads;
mod response;
mod run;
mod service;

pub use service::Queries;
