//! The cached form of an association list.

mod chunk;
mod head;
mod select;

pub use head::{Entries, Head};
