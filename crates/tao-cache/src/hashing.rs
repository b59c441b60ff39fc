//! The hash maps of the arenas.
//!
//! Iteration order and hashes decide what is evicted. So the hashers are seeded from the system's
//! randomness, which a simulation controls, and not from memory addresses, as foldhash's default
//! is.

use std::hash::{BuildHasher, RandomState};
use std::sync::LazyLock;

use foldhash::SharedSeed;
use foldhash::fast::{FoldHasher, SeedableRandomState};

pub type HashMap<K, V> = hashbrown::HashMap<K, V, Hashing>;

#[derive(Clone)]
pub struct Hashing(SeedableRandomState);

fn random() -> u64 {
    RandomState::new().hash_one(())
}

impl Default for Hashing {
    fn default() -> Self {
        static SHARED: LazyLock<SharedSeed> = LazyLock::new(|| SharedSeed::from_u64(random()));
        Self(SeedableRandomState::with_seed(random(), &SHARED))
    }
}

impl BuildHasher for Hashing {
    type Hasher = FoldHasher<'static>;

    #[inline]
    fn build_hasher(&self) -> Self::Hasher {
        self.0.build_hasher()
    }
}
