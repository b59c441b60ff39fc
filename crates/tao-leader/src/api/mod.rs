//! The gRPC service that followers and the leaders of other regions call.

#![deny(clippy::wildcard_enum_match_arm)]

pub mod exchange;
mod relay;
pub mod service;
mod subscription;
