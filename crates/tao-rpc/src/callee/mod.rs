//! The answering end of a stream.

mod backlog;
pub mod exchange;
pub mod multiplexer;
