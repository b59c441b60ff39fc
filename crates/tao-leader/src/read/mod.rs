//! The read path behind the cache. A miss comes to the [`source`], which picks a copy of the
//! database. There the [`readers`] gather misses into batches. An export's [`scan`] bypasses the cache.

mod batcher;
pub mod readers;
pub mod scan;
pub mod source;
