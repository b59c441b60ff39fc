//! A watcher's checkpoint: a format byte, then the cluster's id and every shard's position as
//! protobuf, then a checksum.

use base64::Engine;
use base64::engine::general_purpose::URL_SAFE_NO_PAD;
use prost::Message;
use uuid::Uuid;

use crate::{ClusterId, Position, scramble, seal, unseal};

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Checkpoint {
    pub cluster: ClusterId,
    /// Indexed by shard.
    pub positions: Vec<Position>,
}

#[derive(Message)]
struct Record {
    #[prost(bytes = "vec", tag = "1")]
    cluster: Vec<u8>,
    /// Each position minus the previous one, since positions are large but close after an epoch.
    #[prost(sint64, repeated, tag = "2")]
    steps: Vec<i64>,
}

/// Detects a damaged checkpoint, which would otherwise make a watcher skip changes silently.
fn checksum(bytes: &[u8]) -> [u8; 8] {
    bytes.iter().fold(1, |sum, byte| scramble(sum ^ u64::from(*byte))).to_le_bytes()
}

impl Checkpoint {
    pub fn encode(&self) -> String {
        let steps = self.positions.iter().scan(0, |last, position| {
            Some(position.0.wrapping_sub(std::mem::replace(last, position.0)).cast_signed())
        });
        let record = Record { cluster: self.cluster.0.into(), steps: steps.collect() };
        let mut bytes = seal(&record.encode_to_vec());
        bytes.extend(checksum(&bytes));
        URL_SAFE_NO_PAD.encode(bytes)
    }

    pub fn decode(text: &str) -> Option<Self> {
        let bytes = URL_SAFE_NO_PAD.decode(text).ok()?;
        let (sealed, _) =
            bytes.split_last_chunk().filter(|(sealed, sum)| checksum(sealed) == **sum)?;
        let record = Record::decode(unseal(sealed).ok()?).ok()?;
        let positions = record.steps.iter().scan(0_u64, |position, step| {
            *position = position.wrapping_add_signed(*step);
            Some(Position(*position))
        });
        let cluster = ClusterId(Uuid::from_slice(&record.cluster).ok()?);
        Some(Self { cluster, positions: positions.collect() })
    }
}
