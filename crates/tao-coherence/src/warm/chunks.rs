//! Exports a cache's entries as snapshot chunks, and imports such chunks into another cache.

use std::collections::BTreeMap;
use std::sync::Arc;

use tao_cache::{Key, KeyScan, SnapshotChunk, SnapshotEntry};
use tao_model::{Change, Event, Mark, Position, Reading, Result, Shard, UpdateBody};
use tao_proto::peer;

use crate::ReadThrough;

/// Chunks are small, because a stripe of the cache is locked while a chunk is copied or stored.
const CHUNK_BYTES: usize = 64 << 10;
/// A chunk is skipped if bringing it up to date takes more than this many bytes of changes.
const MAX_REPLAY_BYTES: usize = 8 << 20;

/// Keys are gathered until there are this many, so that each shard's chunks are large.
const MAX_KEYS: usize = 32_768;

/// Exports the shards' entries, hottest first. Each item of the iterator takes one short turn at a
/// stripe's lock. A turn that only searched for keys yields `None`.
pub fn export(
    cache: Arc<ReadThrough>,
    shards: &[Shard],
) -> impl Iterator<Item = Option<peer::LendResponse>> + Send + use<> {
    let scans = cache.local().scans(shards);
    let rounds = (0..=Key::HOTTEST).rev().flat_map(move |rank| {
        scans.clone().into_iter().map(move |(scan, shards)| (rank, scan, shards))
    });
    rounds.flat_map(move |(rank, scan, shards)| Export {
        cache: Arc::clone(&cache),
        rank,
        scan,
        keys: shards.into_iter().map(|shard| (shard, Vec::new())).collect(),
        is_copying: false,
    })
}

/// Exports the entries of one rank in one stripe. It alternates between gathering keys and copying
/// their entries.
struct Export {
    cache: Arc<ReadThrough>,
    rank: u8,
    scan: KeyScan,
    keys: BTreeMap<Shard, Vec<Key>>,
    is_copying: bool,
}

impl Iterator for Export {
    type Item = Option<peer::LendResponse>;

    fn next(&mut self) -> Option<Self::Item> {
        let (local, now, sharding) =
            (self.cache.local(), self.cache.now(), self.cache.catalog().sharding);
        if !self.is_copying
            && let Some(found) = local.next_keys(&mut self.scan, now)
        {
            for key in found.into_iter().filter(|key| key.rank == self.rank) {
                let shard = sharding.shard(key.query.item().id());
                self.keys.entry(shard).and_modify(|keys| keys.push(key));
            }
            self.is_copying = self.keys.values().map(Vec::len).sum::<usize>() >= MAX_KEYS;
            return Some(None);
        }
        let Some((shard, keys)) = self.keys.iter_mut().find(|(_, keys)| !keys.is_empty()) else {
            return std::mem::take(&mut self.is_copying).then_some(None);
        };
        let chunk = local.export(*shard, &mut std::iter::from_fn(|| keys.pop()), CHUNK_BYTES, now);
        Some((!chunk.entries.is_empty()).then(|| to_wire(chunk)))
    }
}

fn to_wire(SnapshotChunk { mark, entries }: SnapshotChunk) -> peer::LendResponse {
    let entry = |SnapshotEntry { query, answer, age_s }| peer::CopiedEntry {
        query: Some(peer::Fetch::new(&query, Position(0), false)),
        reading: Some(Reading { answer, position: Position(0) }.into()),
        age_s,
    };
    peer::LendResponse {
        mark: Some(mark.into()),
        entries: entries.into_iter().map(entry).collect(),
    }
}

/// Returns how many entries were offered to the cache, or 0 if the log cannot bring the chunk up to
/// date. `away_s` is the number of seconds since the chunk was exported.
pub async fn import(cache: &ReadThrough, wire: peer::LendResponse, away_s: u32) -> Result<usize> {
    let entry = |entry: peer::CopiedEntry| {
        let answer = Reading::try_from(entry.reading.unwrap_or_default())?.answer;
        Ok(SnapshotEntry {
            query: entry.query.unwrap_or_default().into_query()?,
            answer,
            age_s: entry.age_s.saturating_add(away_s),
        })
    };
    let mark = wire.mark.unwrap_or_default().within(cache.catalog().sharding)?;
    let chunk = SnapshotChunk {
        mark,
        entries: wire.entries.into_iter().map(entry).collect::<Result<_>>()?,
    };
    if chunk.entries.is_empty() || !cache.reach(mark).await? {
        return Ok(0);
    }
    // A shard takes no entries while its dropped ones are being removed.
    while cache.local().sweep_shard(mark.shard) {
        tokio::task::yield_now().await;
    }
    cache.local().maintain();
    let (mut changes, mut bytes) = (Vec::new(), 0);
    while !cache.local().import(&chunk, &changes, cache.now()) {
        let after = Mark { position: mark.position.plus(changes.len()), ..mark };
        match cache.changes_after(after).await?.body {
            UpdateBody::Changes { changes: next, .. }
                if !next.is_empty() && bytes < MAX_REPLAY_BYTES =>
            {
                bytes += next.iter().map(Change::weight_bytes).sum::<usize>();
                changes.extend(next);
            }
            _ => return Ok(0),
        }
    }
    if !changes.is_empty() {
        tracing::debug!(name: Event::ChunkCaughtUp.into_str(),"the log brings a copied chunk up to date");
    }
    Ok(chunk.entries.len())
}

/// Whether to stop importing. Chunks come hottest first, so more would only evict hotter entries.
pub fn is_full(cache: &ReadThrough) -> bool {
    let bytes: u64 = cache.local().stats().iter().map(|arena| arena.bytes).sum();
    bytes >= cache.local().memory_bytes() as u64 / 20 * 19
}
