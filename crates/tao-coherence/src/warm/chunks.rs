//! Exports a cache's entries as snapshot chunks, and imports such chunks into another cache.

use std::sync::Arc;

use tao_cache::{Key, SnapshotChunk, SnapshotEntry};
use tao_model::{Change, Event, Mark, Position, Reading, Result, Shard, UpdateBody};
use tao_proto::peer;

use crate::ReadThrough;

/// Chunks are small, because a stripe of the cache is locked while a chunk is copied or stored.
const CHUNK_BYTES: usize = 128 << 10;
/// A chunk is skipped if bringing it up to date takes more than this many bytes of changes.
const MAX_REPLAY_BYTES: usize = 8 << 20;

/// Exports the shards' entries, hottest first. Each chunk is copied when the iterator reaches it.
pub fn export(
    cache: Arc<ReadThrough>,
    shards: &[Shard],
) -> impl Iterator<Item = peer::LendResponse> + Send + use<> {
    let groups = cache.local().by_stripe(shards);
    let rounds = (0..=Key::HOTTEST)
        .rev()
        .flat_map(move |rank| groups.clone().into_iter().map(move |group| (rank, group)));
    let searched = Arc::clone(&cache);
    let keys =
        rounds.flat_map(move |(rank, group)| searched.local().keys(&group, rank, searched.now()));
    keys.flat_map(move |(shard, keys)| {
        let (cache, mut keys) = (Arc::clone(&cache), keys.into_iter());
        std::iter::from_fn(move || {
            let chunk = cache.local().export(shard, &mut keys, CHUNK_BYTES, cache.now());
            (!chunk.entries.is_empty()).then(|| to_wire(chunk))
        })
    })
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
    if !cache.reach(mark).await? {
        return Ok(0);
    }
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
