//! The read path behind the cache. The [`source`] picks a copy of the database for each miss, and
//! that copy's [`readers`] gather misses into batches. An export's [`scan`] bypasses the cache.

mod batcher;
pub mod readers;
pub mod scan;
pub mod source;
