//! A follower among the others of its tier.
//!
//! The [map](map) says who owns a shard and who stands in. [`Serving`] says which shards are served
//! here, and [`Hot`] which of them others may clone. The [steward](steward) keeps all three up to
//! date. [Forwarding](forward) and its [other end](service) carry reads, and word of writes. A
//! follower that is new to the tier begins with its [arrival](arrival).

mod arrival;
mod forward;
mod hot;
mod map;
mod service;
mod serving;
mod steward;

pub use hot::{CLONE_LEASE, Hot};
pub use map::{Maps, Place, Pool};
pub use service::Neighbours;
pub use serving::Serving;
pub use steward::Steward;
