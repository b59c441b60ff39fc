//! Which shards this follower serves.
//!
//! A follower receives a shard's changes only while it serves the shard. So before the first read,
//! the shard is **admitted**: caught up with the database. Admission closes this race:
//!
//! 1. The cache holds a shard at position 7, left over from an earlier clone.
//! 2. A write commits at 8, and only the followers that serve the shard get a write notice.
//! 3. The shard is cloned again. Without catching up, the clone would miss the acknowledged write.

use std::sync::atomic::{AtomicU32, Ordering::SeqCst};

use tao_model::{Event, Result, Shard, Sharding};

const ADMITTED: u32 = 1;
/// The shard is owned or cloned here, so the tier sends this follower its write notices.
const ASSIGNED: u32 = 2;
/// The shard is served and cached here on behalf of another follower.
const FAILED_OVER: u32 = 4;
/// The higher bits count expulsions, so that an expulsion voids any admission in progress.
const GENERATION: u32 = 8;

pub struct ServedShards {
    states: Box<[AtomicU32]>,
    admitting: Box<[tokio::sync::Mutex<()>]>,
}

#[derive(Clone, Copy)]
pub struct State(u32);

impl State {
    #[inline]
    pub fn is_admitted(self) -> bool {
        self.0 & ADMITTED != 0
    }

    #[inline]
    pub fn is_assigned(self) -> bool {
        self.0 & ASSIGNED != 0
    }

    /// Whether the shard has a share of the memory.
    pub fn is_cached(self) -> bool {
        self.0 & (ASSIGNED | FAILED_OVER) != 0
    }
}

fn expelled(state: u32) -> u32 {
    (state & !ADMITTED).wrapping_add(GENERATION)
}

impl ServedShards {
    pub fn new(sharding: Sharding) -> Self {
        Self {
            states: sharding.shards().map(|_| AtomicU32::new(0)).collect(),
            admitting: sharding.shards().map(|_| Default::default()).collect(),
        }
    }

    #[inline]
    pub fn state(&self, shard: Shard) -> State {
        State(self.states[shard.index()].load(SeqCst))
    }

    /// Assigns and admits a shard without catching up. Safe only at startup, before any read.
    pub fn start_with(&self, shard: Shard) {
        self.update(shard, |_| ASSIGNED | ADMITTED);
    }

    pub fn assign(&self, shard: Shard, is_assigned: bool) {
        match (self.state(shard).is_assigned(), is_assigned) {
            (false, true) => self.update(shard, |state| expelled(state) | ASSIGNED),
            (true, false) => self.update(shard, |state| state & !ASSIGNED),
            _ => {}
        }
    }

    /// Gives cache memory to a shard that is read here although another follower owns it. Does
    /// nothing if the shard already has memory here.
    pub fn fail_over(&self, shard: Shard) {
        if !self.state(shard).is_cached() {
            tracing::debug!(name: Event::ShardFailedOver.into_str(), "shard {} has failed over to this follower", shard.0);
            self.update(shard, |state| state | FAILED_OVER);
        }
    }

    /// Revokes the shard's admission, so that it must catch up before it is served again.
    pub fn mark_stale(&self, shard: Shard) {
        self.update(shard, expelled);
    }

    pub fn retire(&self, shard: Shard) {
        self.update(shard, |state| expelled(state) & !FAILED_OVER);
    }

    /// Returns once the shard is admitted. Concurrent callers share one `catch_up`.
    pub async fn admit<F>(&self, shard: Shard, catch_up: impl Fn() -> F) -> Result<()>
    where
        F: Future<Output = Result<()>>,
    {
        if self.state(shard).is_admitted() {
            return Ok(());
        }
        let _admitting = self.admitting[shard.index()].lock().await;
        while let before @ State(bits) = self.state(shard)
            && !before.is_admitted()
        {
            catch_up().await?;
            self.update(shard, |now| {
                if now / GENERATION == bits / GENERATION { now | ADMITTED } else { now }
            });
        }
        Ok(())
    }

    fn update(&self, shard: Shard, change: impl Fn(u32) -> u32) {
        _ = self.states[shard.index()].fetch_update(SeqCst, SeqCst, |state| Some(change(state)));
    }
}

#[cfg(test)]
mod tests {
    use std::cell::Cell;

    use super::*;

    #[tokio::test]
    async fn p2_an_admission_from_before_an_assignment_does_not_count() {
        let (serving, shard, catch_ups) =
            (ServedShards::new(Sharding::default()), Shard(3), Cell::new(0));
        let catch_up = async || {
            catch_ups.set(catch_ups.get() + 1);
            serving.assign(shard, true);
            Ok(())
        };
        serving.admit(shard, catch_up).await.unwrap();
        assert_eq!((catch_ups.get(), serving.state(shard).is_admitted()), (2, true));
        serving.admit(shard, catch_up).await.unwrap();
        assert_eq!(catch_ups.get(), 2);
    }
}
