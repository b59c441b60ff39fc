//! The hash maps of the arenas.
//!
//! Their order and their hashes decide what is evicted. So their keys come from the system's
//! randomness, which a simulation can seed, and not from addresses, as foldhash's own do.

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
