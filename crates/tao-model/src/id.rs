//! The numbers that name things, and the function from ids to shards.

use std::fmt;

use serde::{Deserialize, Serialize};

/// Names an object. Every `u64` is valid.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub struct Id(pub u64);

/// The catalog's number for an object type.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub struct Otype(pub u16);

/// The catalog's number for an association type.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub struct Atype(pub u16);

/// A slice of the id space with a change log of its own.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub struct Shard(pub u16);

/// A place in one shard's log: the number of its latest change.
#[derive(
    Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize,
)]
pub struct Position(pub u64);

/// The position of an object's last change.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct Version(pub u64);

impl Shard {
    pub fn index(self) -> usize {
        usize::from(self.0)
    }
}

impl Position {
    #[must_use]
    pub fn plus(self, changes: usize) -> Self {
        Self(self.0.saturating_add(changes as u64))
    }
}

impl fmt::Display for Id {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.0.fmt(f)
    }
}

/// How a cluster divides ids among its shards. Fixed when the cluster is created.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Sharding {
    bits: u32,
}

impl Default for Sharding {
    fn default() -> Self {
        Self { bits: 10 }
    }
}

impl Sharding {
    /// Identifies [`Self::shard`] in the catalog: stored rows are found only by this function.
    pub const HASH_VERSION: u64 = 1;

    /// Allocated ids lie in [2^52, 2^53), above imported serial ids but still exact in JavaScript.
    const ALLOCATED: u64 = 1 << 52;

    /// `None` unless `count` is a power of two, at most 2^15.
    pub fn new(count: u64) -> Option<Self> {
        (count.is_power_of_two() && count <= 1 << 15).then(|| Self { bits: count.ilog2() })
    }

    pub fn count(self) -> usize {
        1 << self.bits
    }

    pub fn shards(self) -> impl Iterator<Item = Shard> {
        (0..1 << self.bits).map(Shard)
    }

    pub fn contains(self, shard: Shard) -> bool {
        shard.index() < self.count()
    }

    /// XORs the id's low bits with a hash of its other bits. Any pattern of ids spreads evenly, and
    /// [`Self::allocate`] can still choose the shard.
    pub fn shard(self, id: Id) -> Shard {
        Shard(((id.0 ^ scramble(id.0 >> self.bits)) & self.mask()) as u16)
    }

    /// Makes an id on `shard` out of random bits.
    pub fn allocate(self, shard: Shard, entropy: u64) -> Id {
        let high = (Self::ALLOCATED | (entropy % Self::ALLOCATED)) & !self.mask();
        Id(high | u64::from(self.shard(Id(high)).0 ^ shard.0))
    }

    fn mask(self) -> u64 {
        (1 << self.bits) - 1
    }
}

/// The SplitMix64 finalizer. Shards depend on it, so it must never change.
pub fn scramble(mut x: u64) -> u64 {
    x = (x ^ (x >> 30)).wrapping_mul(0xbf58_476d_1ce4_e5b9);
    x = (x ^ (x >> 27)).wrapping_mul(0x94d0_49bb_1331_11eb);
    x ^ (x >> 31)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn serial_and_snowflake_ids_spread_evenly() {
        let sharding = Sharding::default();
        for step in [1, 1024, 1 << 22, 1_000_000] {
            let mut loads = vec![0; sharding.count()];
            for n in 0..1024 * 400 {
                loads[sharding.shard(Id(n * step)).index()] += 1;
            }
            assert!(loads.iter().all(|load| (300..500).contains(load)), "step {step}");
        }
    }

    #[test]
    fn allocated_ids_land_on_their_shard_and_fit_javascript() {
        let sharding = Sharding::default();
        for shard in sharding.shards() {
            for entropy in [0, u64::MAX, scramble(shard.0.into())] {
                let id = sharding.allocate(shard, entropy);
                assert_eq!(sharding.shard(id), shard);
                assert!((1 << 52..1 << 53).contains(&id.0));
            }
        }
    }

    #[test]
    fn the_stored_shard_function_is_frozen() {
        let shards = [0, 5, 1024, 1 << 63, u64::MAX].map(|id| Sharding::default().shard(Id(id)).0);
        assert_eq!(shards, [0, 5, 485, 252, 889]);
    }
}
