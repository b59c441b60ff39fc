//! The read path. A [`request`] is checked and becomes a read. The [`reader`] sends it to the
//! follower that serves its shard. There, [`local`] makes the shard as fresh as the read demands
//! and asks the cache, and [`render`] copies the answer into the reply.

pub mod freshness;
pub mod local;
pub mod lookup;
pub mod plain;
pub mod reader;
pub mod render;
pub mod request;
