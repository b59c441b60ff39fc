//! Exports and imports cache entries, to warm a peer or this server after a restart.
//!
//! A [`SnapshotChunk`] is correct at one position, which the importing cache may have passed. An
//! import replays every change in between, so it cannot bring back a value that a write replaced.

use std::collections::{BTreeMap, HashMap};

use tao_model::{Answer, Atype, Change, Gap, Item, Mark, Position, Query, Reading, Shard};

use crate::{Cache, Fetched, Key, Now};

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

    /// Groups shards so that [`Self::keys`] searches each stripe once.
    pub fn by_stripe(&self, shards: &[Shard]) -> Vec<Vec<Shard>> {
        let mut groups = BTreeMap::<_, Vec<_>>::new();
        shards
            .iter()
            .for_each(|shard| groups.entry(self.locate(*shard).0).or_default().push(*shard));
        groups.into_values().collect()
    }

    /// The keys with this rank, by shard. All of `shards` must be in the same stripe.
    pub fn keys(&self, shards: &[Shard], rank: u8, now: Now) -> BTreeMap<Shard, Vec<Key>> {
        let mut found: BTreeMap<_, Vec<_>> =
            shards.iter().map(|shard| (*shard, Vec::new())).collect();
        let Some((stripe, _)) = shards.first().map(|shard| self.lock(*shard)) else { return found };
        let lists = (0..=u16::MAX)
            .zip(&stripe.assocs)
            .flat_map(|(number, arena)| arena.keys(Atype(number), now));
        for key in stripe.objects.keys(now).chain(lists).filter(|key| key.rank == rank) {
            found
                .entry(self.sharding.shard(key.query.item().id()))
                .and_modify(|keys| keys.push(key));
        }
        found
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
            let Some((query, answer)) = held else { continue };
            bytes += answer.weight_bytes();
            entries.push(SnapshotEntry { query, answer, age_s });
        }
        SnapshotChunk { mark: Mark { shard, position: stripe.shards[index].position }, entries }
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
            if !is_void && self.sharding.shard(query.item().id()) == shard {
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
