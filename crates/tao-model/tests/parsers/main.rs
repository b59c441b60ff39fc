//! Seeded property tests: each parser reads back what was written, and survives damage to it.

mod encodings;
mod files;

use proptest::prelude::*;
use proptest::sample::Index;
use proptest::test_runner::RngSeed;

fn seeded() -> ProptestConfig {
    let (rng_seed, failure_persistence) = (RngSeed::Fixed(1), None);
    ProptestConfig { rng_seed, failure_persistence, ..ProptestConfig::default() }
}

/// Replaces up to `removed` parts, starting at `place`, with `added`.
#[derive(Clone, Debug)]
struct Damage<T> {
    place: Index,
    removed: usize,
    added: Vec<T>,
}

impl<T: Clone> Damage<T> {
    fn done_to(&self, whole: &[T]) -> Vec<T> {
        let (before, after) = whole.split_at(self.place.index(whole.len() + 1));
        [before, &self.added, after.get(self.removed..).unwrap_or_default()].concat()
    }
}

fn damage<S: Strategy>(part: S) -> impl Strategy<Value = Damage<S::Value>> {
    (any::<Index>(), 0..3_usize, prop::collection::vec(part, 0..3))
        .prop_map(|(place, removed, added)| Damage { place, removed, added })
}
