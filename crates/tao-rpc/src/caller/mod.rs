//! The calling end of a stream.

pub mod calls;
mod failure_detector;
pub mod peer;
