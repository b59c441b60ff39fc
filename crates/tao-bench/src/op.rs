//! Operations that both tao and the systems it is compared with can carry out.

use tao_model::scramble;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Edge {
    pub id1: u64,
    pub id2: u64,
    pub time: i64,
    pub payload_bytes: usize,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Op {
    ObjGet {
        id: u64,
    },
    Range {
        id1: u64,
        limit: u32,
    },
    /// The entries at or after `low`.
    TimeRange {
        id1: u64,
        low: i64,
        limit: u32,
    },
    Get {
        id1: u64,
        id2: u64,
    },
    Count {
        id1: u64,
    },
    ObjAdd {
        id: u64,
        payload_bytes: usize,
    },
    ObjUpdate {
        id: u64,
        payload_bytes: usize,
    },
    ObjDelete {
        id: u64,
    },
    Add(Edge),
    Delete {
        id1: u64,
        id2: u64,
    },
    ChangeType {
        id1: u64,
        id2: u64,
    },
}

/// The data of an object or edge: letters that depend on its id.
pub fn payload(id: u64, bytes: usize) -> Vec<u8> {
    vec![b'a' + (id % 26) as u8; bytes]
}

/// A summary of a read's answer, by which servers are checked against each other.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Digest(u64);

impl Digest {
    #[must_use]
    pub fn number(self, number: u64) -> Self {
        Self(scramble(self.0 ^ number).wrapping_add(1))
    }

    /// The length and last byte tell one [`payload`] from another.
    #[must_use]
    pub fn payload(self, payload: &[u8]) -> Self {
        self.number((payload.len() as u64) << 8 | u64::from(payload.last().copied().unwrap_or(0)))
    }

    #[must_use]
    pub fn edge(self, id2: u64, time: i64, payload: &[u8]) -> Self {
        self.number(id2).number(time.cast_unsigned()).payload(payload)
    }
}
