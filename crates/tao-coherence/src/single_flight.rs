//! Single-flight: all concurrent readers of one missing item share one fetch, a [`SharedFetch`].

use std::collections::HashMap;
use std::sync::Arc;
use std::time::Duration;

use parking_lot::{Mutex, MutexGuard};
use tao_cache::Fetched;
use tao_model::{Query, Result};
use tokio::sync::SetOnce;

use crate::Fill;

/// A fetch runs for at least this long even if its readers have gone, so that callers with short
/// deadlines still warm the cache.
const ABANDON_AFTER: Duration = Duration::from_millis(250);

#[derive(Clone, PartialEq, Eq, Hash)]
pub struct FetchKey {
    pub query: Query,
    pub fill: Fill,
}

pub type SharedFetch = Arc<SetOnce<Result<Fetched>>>;

/// The fetches in progress for one shard.
#[derive(Default)]
pub struct SingleFlight(Mutex<HashMap<FetchKey, SharedFetch>>);

/// The locked map of a shard's fetches. No fetch can end while the lock is held.
pub struct LockedFetches<'a>(MutexGuard<'a, HashMap<FetchKey, SharedFetch>>);

impl LockedFetches<'_> {
    /// Returns the fetch in progress for `key`. If there is none, calls `start` to run a new fetch.
    pub fn get_or_start(
        &mut self,
        key: FetchKey,
        start: impl FnOnce(FetchKey, SharedFetch),
    ) -> SharedFetch {
        let shared = self.0.entry(key).or_insert_with_key(|key| {
            let shared = SharedFetch::default();
            start(key.clone(), Arc::clone(&shared));
            shared
        });
        Arc::clone(shared)
    }
}

impl SingleFlight {
    pub fn lock(&self) -> LockedFetches<'_> {
        LockedFetches(self.0.lock())
    }

    /// Gives the result to the fetch's readers. Later readers start a new fetch.
    pub fn finish(&self, key: &FetchKey, shared: &SharedFetch, result: Result<Fetched>) {
        let mut fetches = self.0.lock();
        fetches.remove(key);
        if fetches.is_empty() && fetches.capacity() > 16 {
            fetches.shrink_to_fit();
        }
        drop(fetches);
        _ = shared.set(result);
    }

    /// Returns once a slow fetch has no readers left, and removes the fetch so that none can join.
    pub async fn abandoned(&self, key: &FetchKey, shared: &SharedFetch) {
        loop {
            tokio::time::sleep(ABANDON_AFTER).await;
            let mut fetches = self.0.lock();
            // The map holds one reference, and the fetch's own task holds the other.
            if Arc::strong_count(shared) == 2 {
                fetches.remove(key);
                return;
            }
        }
    }
}
