//! Answers a batch of queries of any size from one snapshot. Most misses take the shorter way of
//! [`super::skim`].

#![deny(clippy::wildcard_enum_match_arm)]

use std::cmp::Reverse;
use std::collections::{BTreeMap, BTreeSet};

use tao_model::{
    Answer, Assoc, AssocKey, Catalog, Id, ListKey, Object, Query, Reading, TimeSpan, Window,
    limits, within_bytes,
};

use super::connection::Connection;
use super::row::ROW_BYTES;
use super::{assocs, log, objects};
use crate::{Result, SHORT_LIST, StoreError};

/// A batch that reads more bytes than this fails, and the caller retries it in parts.
pub const BATCH_BYTES: usize = 4 << 20;

pub async fn answer(
    connection: &mut Connection,
    catalog: &Catalog,
    queries: &[Query],
) -> Result<Vec<Reading>> {
    if queries.len() > 1 {
        connection.limit_reads(BATCH_BYTES);
    }
    let shards = queries.iter().map(|query| catalog.shard(query.item().id()));
    let known = Known {
        positions: log::positions(connection, &shards.collect()).await?,
        objects: objects::load(connection, catalog, &ids(queries)).await?,
        counts: assocs::counts(connection, catalog, &counted_lists(queries)).await?,
    };
    finish(connection, catalog, queries, known).await
}

/// What is read for all queries of a batch together.
struct Known {
    positions: log::Positions,
    objects: BTreeMap<Id, Object>,
    counts: BTreeMap<ListKey, u64>,
}

fn ids(queries: &[Query]) -> BTreeSet<Id> {
    let id = |query: &Query| if let Query::Object(id) = query { Some(*id) } else { None };
    queries.iter().filter_map(id).collect()
}

/// The lists whose counts the answers depend on.
fn counted_lists(queries: &[Query]) -> BTreeSet<ListKey> {
    let list = |query: &Query| match query {
        Query::Count(list) | Query::Head { list, .. } => Some(*list),
        Query::Range { list, window } if window.skip > 0 => Some(*list),
        Query::Object(_) | Query::Range { .. } | Query::Assocs { .. } => None,
    };
    queries.iter().filter_map(list).collect()
}

/// Reads the lists' entries, and puts the answers together.
async fn finish(
    connection: &mut Connection,
    catalog: &Catalog,
    queries: &[Query],
    Known { positions, objects, counts }: Known,
) -> Result<Vec<Reading>> {
    let shard_of = |query: &Query| catalog.shard(query.item().id());
    let count_of = |list: &ListKey| counts.get(list).copied().unwrap_or(0);
    let heads = || {
        queries.iter().filter_map(|query| match query {
            Query::Head { list, len } => Some((*list, count_of(list), *len)),
            Query::Object(_) | Query::Count(_) | Query::Range { .. } | Query::Assocs { .. } => None,
        })
    };
    let head_rows: u64 = heads().map(|(_, count, len)| count.min(len.into())).sum();
    if queries.len() > 1 && head_rows as usize * ROW_BYTES > BATCH_BYTES / 2 {
        return Err(StoreError::TooLarge);
    }
    let short = heads()
        .filter(|(_, count, _)| (1..=SHORT_LIST.into()).contains(count))
        .map(|(list, ..)| list);
    let short = assocs::short_lists(connection, catalog, &short.collect()).await?;

    let mut readings = Vec::with_capacity(queries.len());
    for query in queries {
        let answer = match query {
            Query::Object(id) => Answer::Object(objects.get(id).cloned()),
            Query::Count(list) => Answer::Count(count_of(list)),
            Query::Head { list, len } => {
                let assocs = match short.get(list) {
                    Some(whole) => head_of(whole, *len),
                    None if count_of(list) == 0 => Vec::new(),
                    None => {
                        assocs::range(
                            connection,
                            catalog,
                            *list,
                            Window::first(*len),
                            Query::HEAD_BYTES,
                        )
                        .await?
                        .0
                    }
                };
                Answer::Head { assocs, count: count_of(list) }
            }
            Query::Range { list, window } if window.skip > 0 && window.skip >= count_of(list) => {
                Answer::Page { assocs: Vec::new(), more: false }
            }
            Query::Range { list, window } => {
                let (assocs, more) =
                    assocs::range(connection, catalog, *list, *window, limits::REPLY_BYTES).await?;
                Answer::Page { assocs, more }
            }
            Query::Assocs { list, id2s, span } => Answer::Page {
                assocs: pick(connection, catalog, *list, id2s, *span).await?,
                more: false,
            },
        };
        readings.push(Reading { answer, position: positions[&shard_of(query)] });
    }
    Ok(readings)
}

pub fn head_of(whole: &[Assoc], len: u32) -> Vec<Assoc> {
    let entries = whole.iter().take(len as usize);
    within_bytes(entries, Query::HEAD_BYTES, |assoc| assoc.fields.len()).cloned().collect()
}

async fn pick(
    connection: &mut Connection,
    catalog: &Catalog,
    list: ListKey,
    id2s: &[Id],
    span: TimeSpan,
) -> Result<Vec<Assoc>> {
    let (mut found, mut bytes) = (Vec::new(), 0);
    // Read at most one reply's worth at a time, so that an oversized answer is noticed early.
    for id2s in id2s.chunks(limits::REPLY_BYTES / limits::ASSOC_BYTES) {
        let keys = id2s.iter().map(|id2| AssocKey { list, id2: *id2 }).collect();
        for assoc in assocs::load(connection, catalog, &keys, span).await?.into_values() {
            bytes += assoc.fields.len();
            found.push(assoc);
        }
        if bytes > limits::REPLY_BYTES {
            return Err(StoreError::TooLarge);
        }
    }
    found.sort_unstable_by_key(|assoc| Reverse(assoc.cursor()));
    Ok(found)
}
