//! Deletes old log records and receipts.

use tao_model::Shard;

use super::connection::{Connection, Dialect};
use super::log::LOG;
use super::param::Param;
use super::receipts::{self, RECEIPTS};
use super::row::Row;
use super::script::Script;
use super::table::{Tuple, placeholders};
use crate::Result;

/// The most log records, and the most receipts, that one transaction deletes.
const TRIM_ROWS: usize = 2048;
/// The most log records of one shard among them, since a shard's records may all be large.
const SHARD_ROWS: usize = 1024;

fn by_age(dialect: Dialect) -> &'static str {
    if dialect == Dialect::MySql { "FORCE INDEX (tao_receipts_by_age)" } else { "" }
}

/// The shards that have something to trim. It reads only each shard's oldest record and receipt.
pub async fn shards(
    connection: &mut Connection,
    log_before_ms: i64,
    receipts_before_ms: i64,
) -> Result<Vec<Shard>> {
    let (by_age, by_key) = (by_age(connection.dialect()), connection.dialect().by_primary_key());
    // Unless the order names the shard too, MySQL sorts each shard's rows to find the first.
    let sql = format!(
        "SELECT shard FROM tao_shards s WHERE \
         (SELECT logged_ms FROM tao_log l {by_key} WHERE l.shard = s.shard ORDER BY l.shard, position LIMIT 1) < ? OR \
         (SELECT saved_ms FROM tao_receipts r {by_age} WHERE r.shard = s.shard ORDER BY r.shard, saved_ms LIMIT 1) < ?"
    );
    let params = [log_before_ms, receipts_before_ms].map(Param::Int);
    connection.select(&sql, &params, |row| Ok(Shard(row.small(0)?))).await
}

/// Deletes some of the shards' expired log records and receipts. Returns the shards that may have
/// more.
pub async fn some(
    connection: &mut Connection,
    all: &[Shard],
    log_before_ms: i64,
    receipts_before_ms: i64,
) -> Result<Vec<Shard>> {
    if all.is_empty() {
        return Ok(Vec::new());
    }
    let (shards, mut script): (Tuple<'_>, _) =
        (all.iter().map(|it| (*it).into()).collect(), Script::new(connection));
    let with_more_log = log(connection, &mut script, &shards, log_before_ms).await?;
    let sql = format!(
        "SELECT shard, anchor, request_id FROM tao_receipts {} WHERE shard IN {} AND saved_ms < ? LIMIT {TRIM_ROWS}",
        by_age(connection.dialect()),
        placeholders(shards.len()),
    );
    let key = |row: &Row| Ok(receipts::tuple(Shard(row.small(0)?), &receipts::key(row)?));
    let expired = connection
        .select(&sql, &[shards, vec![Param::Int(receipts_before_ms)]].concat(), key)
        .await?;
    script.delete(RECEIPTS, &expired);
    script.write(connection).await?;
    Ok(if expired.len() == TRIM_ROWS { all.to_vec() } else { with_more_log })
}

/// Deletes only a prefix of each log, so no hole appears even if leaders' clocks disagree.
async fn log(
    connection: &mut Connection,
    script: &mut Script<'_>,
    shards: &[Param<'_>],
    before_ms: i64,
) -> Result<Vec<Shard>> {
    let most = (TRIM_ROWS / shards.len()).clamp(1, SHARD_ROWS) as u64;
    let by_key = connection.dialect().by_primary_key();
    let first = |condition| {
        format!(
            "(SELECT l.position FROM tao_log l {by_key} WHERE l.shard = s.shard {condition} ORDER BY l.shard, l.position LIMIT 1)"
        )
    };
    // The inner LIMIT makes the servers find each shard's oldest record once, not for every record.
    let sql = format!(
        "SELECT s.shard, s.oldest, COALESCE({}, s.position + 1) FROM (SELECT s.shard, s.position, {} oldest \
         FROM tao_shards s WHERE s.shard IN {} LIMIT {}) s WHERE s.oldest IS NOT NULL",
        first(format!("AND (l.logged_ms >= ? OR l.position >= s.oldest + {most})")),
        first(String::new()),
        placeholders(shards.len()),
        shards.len(),
    );
    let prefix = |row: &Row| Ok((Shard(row.small(0)?), row.unsigned(1)?..row.unsigned(2)?));
    let mut prefixes =
        connection.select(&sql, &[&[Param::Int(before_ms)], shards].concat(), prefix).await?;
    prefixes.retain(|(_, positions)| !positions.is_empty());
    if !prefixes.is_empty() {
        let bounds = |(shard, range): &(Shard, std::ops::Range<u64>)| {
            vec![(*shard).into(), Param::Unsigned(range.start), Param::Unsigned(range.end - 1)]
        };
        let rows: Vec<Tuple<'_>> = prefixes.iter().map(bounds).collect();
        let condition = vec!["(shard = ? AND position BETWEEN ? AND ?)"; rows.len()].join(" OR ");
        script.delete_where(LOG, &rows, &condition, rows.concat());
    }
    prefixes.retain(|(_, positions)| positions.end - positions.start >= most);
    Ok(prefixes.into_iter().map(|(shard, _)| shard).collect())
}
