//! The three containers that arenas are made of. Each reports its size and can give memory back.

mod ghosts;
mod objects;
mod queued;
mod small;

pub use objects::ObjectTable;
pub use queued::{QueuedTable, Weighed};
pub use small::SmallTable;
