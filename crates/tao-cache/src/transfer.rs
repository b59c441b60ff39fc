//! Exports and imports cache entries, to warm a peer or this server after a restart.
//!
//! A [`SnapshotChunk`] is correct at one position, which the importing cache may have passed. An
//! import replays every change in between, so it cannot bring back a value that a write replaced.

use std::collections::{BTreeMap, HashMap};

use parking_lot::MutexGuard;
use tao_model::{Answer, Change, Gap, Item, Mark, Position, Query, Reading, Shard};

use crate::stripe::ScanPosition;
use crate::{Cache, Fetched, Key, Now};

/// Copying an entry takes about as long as copying this many bytes of its fields.
const ENTRY_BYTES: usize = 256;

/// How far a scan of the keys in one stripe has come.
#[derive(Clone, Copy)]
pub struct KeyScan {
    stripe: usize,
    next: Option<ScanPosition>,
}

pub struct SnapshotEntry {
    pub query: Query,
    pub answer: Answer,
    pub age_s: u32,
}

/// Some entries of one shard.
pub struct SnapshotChunk {
    pub mark: Mark,
    pub entries: Vec<SnapshotEntry>,
}

impl Cache {
    pub fn gaps(&self, shard: Shard) -> Vec<Gap> {
        let (stripe, index) = self.lock(shard);
        stripe.shards[index].gaps.clone()
    }

    /// False only if the shard certainly has no entries.
    pub fn has_entries(&self, shard: Shard) -> bool {
        let (stripe, index) = self.lock(shard);
        stripe.shards[index].was_filled
    }

    /// Groups shards by stripe, each group with a scan that finds its keys.
    pub fn scans(&self, shards: &[Shard]) -> Vec<(KeyScan, Vec<Shard>)> {
        let mut groups = BTreeMap::<_, Vec<_>>::new();
        for shard in shards {
            groups.entry(self.locate(*shard).0).or_default().push(*shard);
        }
        let scan = |stripe| KeyScan { stripe, next: Some(ScanPosition::default()) };
        groups.into_iter().map(|(stripe, shards)| (scan(stripe), shards)).collect()
    }

    /// The keys in the scan's next page, of all the stripe's shards, or `None` after the last page.
    /// A key may appear twice in a scan.
    pub fn next_keys(&self, scan: &mut KeyScan, now: Now) -> Option<Vec<Key>> {
        let (at, mut keys) = (scan.next?, Vec::new());
        let stripe = self.stripes[scan.stripe].lock();
        stripe.keys(at, now, &mut keys);
        scan.next = stripe.next_page(at);
        MutexGuard::unlock_fair(stripe);
        Some(keys)
    }

    /// The cached items of a shard, possibly with repeats. This scans the whole stripe.
    pub fn items(&self, shard: Shard) -> Vec<Item> {
        let mut scan = KeyScan { stripe: self.locate(shard).0, next: Some(Default::default()) };
        let keys = std::iter::from_fn(|| self.next_keys(&mut scan, Now(0))).flatten();
        let items = keys.map(|key| key.query.item());
        items.filter(|item| self.sharding.shard(item.id()) == shard).collect()
    }

    /// Copies the entries for `keys` that are still cached, until the chunk has about `max_bytes`.
    /// Copying does not count as a use.
    pub fn export(
        &self,
        shard: Shard,
        keys: &mut impl Iterator<Item = Key>,
        max_bytes: usize,
        now: Now,
    ) -> SnapshotChunk {
        let (mut stripe, index) = self.lock(shard);
        let (mut entries, mut bytes) = (Vec::new(), 0);
        while bytes < max_bytes
            && let Some(Key { query, age_s, .. }) = keys.next()
        {
            let held = match query.item() {
                Item::Object(id) => stripe.objects.holding(id, now).map(|answer| (query, answer)),
                Item::List(list) => stripe
                    .assocs
                    .get_mut(usize::from(list.atype.0))
                    .and_then(|arena| arena.copy(list, query, now)),
            };
            // A key that has been evicted counts too, so that the lock is never held for long.
            bytes += ENTRY_BYTES + held.as_ref().map_or(0, |(_, answer)| answer.weight_bytes());
            let Some((query, answer)) = held.filter(|_| stripe.shards[index].sweeps_left == 0)
            else {
                continue;
            };
            entries.push(SnapshotEntry { query, answer, age_s });
        }
        let mark = Mark { shard, position: stripe.shards[index].position };
        MutexGuard::unlock_fair(stripe);
        SnapshotChunk { mark, entries }
    }

    /// Stores a chunk's entries, given the changes that follow its mark. Returns false and does
    /// nothing unless the shard's position is at the mark or at one of those changes.
    pub fn import(&self, chunk: &SnapshotChunk, changes: &[Change], now: Now) -> bool {
        let Mark { shard, position: copied_at } = chunk.mark;
        let (mut stripe, index) = self.lock(shard);
        let behind = stripe.shards[index].position.0.checked_sub(copied_at.0);
        let Some(changes) = behind.and_then(|behind| changes.get(..usize::try_from(behind).ok()?))
        else {
            return false;
        };
        let mut missed = HashMap::<Item, Vec<(Position, Change)>>::new();
        for (change, n) in changes.iter().zip(1..) {
            missed.entry(change.item()).or_default().push((copied_at.plus(n), change.clone()));
        }
        for SnapshotEntry { query, answer, age_s } in &chunk.entries {
            let missed = missed.get(&query.item()).map_or(&[][..], Vec::as_slice);
            let is_void =
                missed.iter().any(|(_, change)| matches!(change, Change::Recounted { .. }));
            if !is_void
                && stripe.shards[index].sweeps_left == 0
                && self.sharding.shard(query.item().id()) == shard
            {
                let fetched = Fetched::new(
                    query.clone(),
                    Reading { answer: answer.clone(), position: copied_at },
                );
                stripe.shards[index].was_filled = true;
                stripe.fill(&fetched, missed, Now(now.0.saturating_sub(*age_s)));
            }
        }
        true
    }
}
