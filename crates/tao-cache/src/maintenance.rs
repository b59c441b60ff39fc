//! The work that is too long for one turn at a stripe's lock: removing the entries of dropped
//! shards, and evicting down to a lower budget. Each step handles about one page or segment.

use std::sync::atomic::Ordering::SeqCst;

use parking_lot::MutexGuard;
use tao_model::Shard;

use crate::Cache;
use crate::stripe::{STEP_ENTRIES, ScanPosition, ShardState, Stripe};

const STEP_BYTES: usize = 64 << 10;

impl Stripe {
    /// Hides the shard's entries at once, and leaves their removal to a sweep. If a sweep is
    /// already under way, the pages behind it still hold entries, so a second sweep must follow.
    pub fn drop_entries(&mut self, index: usize) {
        let at = self.sweep.get_or_insert_default();
        self.shards[index].sweeps_left = if *at == ScanPosition::default() { 1 } else { 2 };
    }
}

impl Cache {
    /// Divides the memory evenly among these shards, since a server caches only some of them.
    pub fn apportion(&self, shards: &[Shard]) {
        let mut counts = vec![0; self.stripes.len()];
        shards.iter().for_each(|shard| counts[self.locate(*shard).0] += 1);
        for (stripe, count) in self.stripes.iter().zip(counts) {
            let mut stripe = stripe.lock();
            stripe.target_bytes = self.memory_bytes() * count / shards.len().max(1);
            stripe.budget_bytes = stripe.target_bytes.max(stripe.used_bytes());
        }
        self.first_unsettled.store(0, SeqCst);
    }

    /// Whether [`Self::maintain`] may have work to do. It takes no lock.
    pub fn needs_maintenance(&self) -> bool {
        self.first_unsettled.load(SeqCst) < self.stripes.len()
    }

    /// Does one short step of work. Call it again for as long as [`Self::needs_maintenance`] holds.
    pub fn maintain(&self) {
        let number = self.first_unsettled.load(SeqCst);
        let Some(mut stripe) = self.stripes.get(number).map(|stripe| stripe.lock()) else { return };
        if stripe.sweep.is_some() {
            self.sweep(&mut stripe, STEP_ENTRIES);
        } else if stripe.budget_bytes > stripe.target_bytes {
            let lower = stripe.used_bytes().saturating_sub(STEP_BYTES);
            stripe.budget_bytes = lower.max(stripe.target_bytes);
            stripe.make_room();
        } else {
            // This happens under the stripe's lock, so new work for the stripe cannot be missed.
            _ = self.first_unsettled.compare_exchange(number, number + 1, SeqCst, SeqCst);
        }
        MutexGuard::unlock_fair(stripe);
    }

    /// Does one step towards removing the shard's dropped entries. Returns false, and does nothing,
    /// if there are none.
    pub fn sweep_shard(&self, shard: Shard) -> bool {
        let (mut stripe, index) = self.lock(shard);
        let is_dropping = stripe.shards[index].sweeps_left > 0;
        if is_dropping {
            self.sweep(&mut stripe, STEP_ENTRIES);
        }
        is_dropping
    }

    /// Sweeps pages until they have had `max_entries`. Returns how many they had.
    pub(crate) fn sweep(&self, stripe: &mut Stripe, max_entries: usize) -> usize {
        let is_kept = |id, shards: &[ShardState]| {
            shards[self.locate(self.sharding.shard(id)).1].sweeps_left == 0
        };
        let mut entries = 0;
        while entries < max_entries
            && let Some(at) = stripe.sweep
        {
            entries += stripe.retain(at, is_kept);
            stripe.sweep = stripe.next_page(at).or_else(|| {
                let shards = &mut stripe.shards;
                shards.iter_mut().for_each(|it| it.sweeps_left = it.sweeps_left.saturating_sub(1));
                shards.iter().any(|shard| shard.sweeps_left > 0).then(ScanPosition::default)
            });
        }
        entries
    }
}
