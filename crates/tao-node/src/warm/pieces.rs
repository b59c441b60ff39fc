//! Takes pieces out of one mirror, and puts them into another.

use std::sync::Arc;

use tao_cache::{Copied, Key, Piece};
use tao_model::{Change, Mark, Position, Reading, Result, Shard, UpdateBody};
use tao_proto::peer;

use crate::{Mirror, Source};

/// Its stripe is locked while a piece is copied or stored.
const PIECE_BYTES: usize = 128 << 10;
/// A piece that has more changes than this to catch up on is not worth it.
const MAX_REPLAY_BYTES: usize = 8 << 20;

/// The entries of some shards, the hottest first. Each piece is copied when it is asked for.
pub fn pieces<S: Source>(
    mirror: Arc<Mirror<S>>,
    shards: &[Shard],
) -> impl Iterator<Item = peer::LendResponse> + Send + use<S> {
    let groups = mirror.cache().by_stripe(shards);
    let rounds = (0..=Key::HOTTEST)
        .rev()
        .flat_map(move |rank| groups.clone().into_iter().map(move |group| (rank, group)));
    let searched = Arc::clone(&mirror);
    let keys =
        rounds.flat_map(move |(rank, group)| searched.cache().keys(&group, rank, searched.now()));
    keys.flat_map(move |(shard, keys)| {
        let (mirror, mut keys) = (Arc::clone(&mirror), keys.into_iter());
        std::iter::from_fn(move || {
            let piece = mirror.cache().copy(shard, &mut keys, PIECE_BYTES, mirror.now());
            (!piece.entries.is_empty()).then(|| to_wire(piece))
        })
    })
}

fn to_wire(Piece { mark, entries }: Piece) -> peer::LendResponse {
    let entry = |Copied { query, answer, age_s }| peer::CopiedEntry {
        query: Some(peer::Fetch::new(&query, Position(0), false)),
        reading: Some(Reading { answer, position: Position(0) }.into()),
        age_s,
    };
    peer::LendResponse {
        mark: Some(mark.into()),
        entries: entries.into_iter().map(entry).collect(),
    }
}

/// Returns how many entries it offered to the cache: none if the log does not lead on from the
/// piece. `away_s` is how long the piece has been on its way.
pub async fn absorb<S: Source>(
    mirror: &Mirror<S>,
    wire: peer::LendResponse,
    away_s: u32,
) -> Result<usize> {
    let entry = |entry: peer::CopiedEntry| {
        let answer = Reading::try_from(entry.reading.unwrap_or_default())?.answer;
        Ok(Copied {
            query: entry.query.unwrap_or_default().into_query()?,
            answer,
            age_s: entry.age_s.saturating_add(away_s),
        })
    };
    let mark = wire.mark.unwrap_or_default().within(mirror.catalog().sharding)?;
    let piece =
        Piece { mark, entries: wire.entries.into_iter().map(entry).collect::<Result<_>>()? };
    if !mirror.reach(mark).await? {
        return Ok(0);
    }
    let (mut changes, mut bytes) = (Vec::new(), 0);
    while !mirror.cache().absorb(&piece, &changes, mirror.now()) {
        let after = Mark { position: mark.position.plus(changes.len()), ..mark };
        match mirror.source().pull(after, Some(mirror.mark(mark.shard).position)).await?.body {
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
        tracing::debug!("the log brings a copied piece up to date");
    }
    Ok(piece.entries.len())
}

/// Pieces come hottest first, so later ones would only push better ones out.
pub fn is_full<S: Source>(mirror: &Mirror<S>) -> bool {
    let bytes: u64 = mirror.cache().stats().iter().map(|arena| arena.bytes).sum();
    bytes >= mirror.cache().memory_bytes() as u64 / 20 * 19
}
