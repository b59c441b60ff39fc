//! Finds the heavy queries of a batch before their rows are read, and answers the others.

#![deny(clippy::wildcard_enum_match_arm)]

use std::collections::BTreeSet;

use tao_model::{Catalog, ListKey, Query, limits};

use super::connection::Connection;
use super::read::{self, BATCH_BYTES, Known};
use super::{assocs, objects};
use crate::{Result, Skimmed};

/// A query that reads more rows than this is heavy.
const LIGHT_ROWS: u64 = 256;

pub async fn answer(
    connection: &mut Connection,
    catalog: &Catalog,
    queries: &[Query],
) -> Result<Vec<Skimmed>> {
    connection.limit_reads(BATCH_BYTES);
    let positions = read::positions(connection, catalog, queries).await?;
    let (objects, large) = objects::load_small(connection, catalog, &read::ids(queries)).await?;
    let mut counted: BTreeSet<ListKey> = read::counted_lists(queries);
    counted.extend(queries.iter().filter_map(|query| match query {
        Query::Range { list, window } => (u64::from(window.limit) > LIGHT_ROWS).then_some(*list),
        Query::Object(_) | Query::Count(_) | Query::Head { .. } | Query::Assocs { .. } => None,
    }));
    let counts = assocs::counts(connection, catalog, &counted).await?;

    let weigh = |query: &Query| {
        let count = |list| counts.get(list).copied().unwrap_or(0);
        let rows = match query {
            Query::Object(id) => {
                let bytes = large.get(id)?.unwrap_or(limits::OBJECT_BYTES);
                return Some(Skimmed::Heavy { rows: 1, bytes });
            }
            Query::Count(_) => 1,
            Query::Head { list, len } => count(list).min((*len).into()),
            Query::Range { list, window } if window.skip >= count(list) => 0,
            Query::Range { list, window } => count(list).min(window.skip + u64::from(window.limit)),
            Query::Assocs { id2s, .. } => id2s.len() as u64,
        };
        (rows > LIGHT_ROWS).then_some(Skimmed::Heavy { rows: rows as usize, bytes: 0 })
    };
    let heavy: Vec<_> = queries.iter().map(weigh).collect();
    let light = queries.iter().zip(&heavy).filter(|(_, heavy)| heavy.is_none());
    let light: Vec<_> = light.map(|(query, _)| query.clone()).collect();
    let known = Known { positions, objects, counts };
    let mut readings = read::finish(connection, catalog, &light, known).await?.into_iter();
    Ok(heavy
        .into_iter()
        .filter_map(|it| it.or_else(|| readings.next().map(Skimmed::Answered)))
        .collect())
}
