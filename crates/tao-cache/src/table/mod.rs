//! The containers that arenas are made of. Each reports its size and can give memory back.
//!
//! Every container is divided into [pages](paged) of a few thousand entries, so no operation has to
//! touch all of its entries at once.

mod bucket;
mod counts;
mod ghosts;
mod index;
mod large;
mod paged;
mod queued;
mod records;
mod segment;

pub use counts::CountTable;
pub use large::LargeTable;
pub use queued::{QueuedTable, Weighed};
pub use records::RecordTable;

/// The size of a line of the processor's cache.
const LINE_BYTES: usize = 64;
