//! The containers that arenas are made of. Each reports its size and can give memory back.
//!
//! Every container is divided into [pages](paged) of at most a few thousand entries. It grows,
//! shrinks and is scanned a page at a time.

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

/// The parts of memory that some lookups will read, for [`crate::Cache::prefetch`].
pub struct Addresses(pub Vec<std::ops::Range<usize>>);

impl Addresses {
    /// Adds `len` items of a slice, from `first` on. They may reach past the slice's end.
    #[inline]
    pub fn add<T>(&mut self, items: &[T], first: usize, len: usize) {
        let start = items.as_ptr().addr() + first * size_of::<T>();
        self.0.push(start..start + len * size_of::<T>());
    }
}
