//! The [Connect protocol](https://connectrpc.com/docs/protocol): JSON or protobuf over plain HTTP.
//!
//! A [`Dialect`] translates a call to gRPC and its replies back, so the services know only gRPC. A
//! unary call has a bare message as its body, and a [`failure`] is an HTTP error. A stream frames
//! its messages as gRPC does, but ends with a message instead of trailers.

mod dialect;
pub mod failure;
mod receive;

pub use dialect::Dialect;
