//! The code generated from `proto/`, and conversions between its messages and the model.
//!
//! Internal: the API may change in any release.

mod codec;
pub mod commit;
mod convert;
pub mod features;
mod holding;
mod peer_call;
pub mod request;
pub mod routing;
mod scan;
mod schema;
mod status;
pub mod wire;
pub mod write;

pub use codec::{Encoded, FramedQuery, Frames, Incoming, ServerCodec};
pub use convert::{marks_within, shard_within, updates_within};
pub use generated::tao::peer::v1 as peer;
pub use generated::tao::v1;
pub use peer_call::CallClass;
pub use status::{from_status, to_status};

/// Every file of `proto/` with its imports, for gRPC reflection.
pub const DESCRIPTORS: &[u8] = include_bytes!(concat!(env!("OUT_DIR"), "/descriptors.bin"));

/// The header in which a follower names its cluster.
pub const CLUSTER_HEADER: &str = "tao-cluster";

/// The header in which a follower names the follower that it means to call.
pub const PEER_HEADER: &str = "tao-peer";

/// The header in which a server gives the highest feature level that it supports.
pub const LEVEL_HEADER: &str = "tao-level";

/// Stands for a shard's age in a freshness check if the leader does not know it.
pub const UNKNOWN_AGE_MS: u32 = u32::MAX;

/// The largest message between servers: a full page or write, with room to spare.
pub const PEER_MESSAGE_BYTES: usize = 16 << 20;

/// Serializes an id as a string, since JavaScript would round a 64-bit number.
fn as_text<S: serde::Serializer>(id: &u64, out: S) -> Result<S::Ok, S::Error> {
    out.collect_str(id)
}

#[allow(clippy::all)]
mod generated {
    pub mod tao {
        pub mod v1 {
            include!(concat!(env!("OUT_DIR"), "/tao.v1.rs"));
        }
        pub mod peer {
            pub mod v1 {
                include!(concat!(env!("OUT_DIR"), "/tao.peer.v1.rs"));
            }
        }
    }
}
