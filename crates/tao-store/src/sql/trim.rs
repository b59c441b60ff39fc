//! Deletes old log records and receipts.

use tao_model::{Position, Shard};

use super::connection::{Connection, Dialect, Param};
use super::log::LOG;
use super::receipts::{self, RECEIPTS};
use super::row::Row;
use crate::Result;

const TRIM_ROWS: usize = 1024;

/// The shards that have something to trim. It reads only each shard's oldest record and receipt.
pub async fn shards(
    connection: &mut Connection,
    log_before_ms: i64,
    receipts_before_ms: i64,
) -> Result<Vec<Shard>> {
    let by_age = match connection.dialect() {
        Dialect::MySql => "FORCE INDEX (tao_receipts_by_age)",
        Dialect::Sqlite => "",
    };
    let sql = format!(
        "SELECT shard FROM tao_shards s \
         WHERE (SELECT logged_ms FROM tao_log l WHERE l.shard = s.shard ORDER BY position LIMIT 1) < ? \
         OR (SELECT saved_ms FROM tao_receipts r {by_age} WHERE r.shard = s.shard ORDER BY saved_ms LIMIT 1) < ?"
    );
    let params = [log_before_ms, receipts_before_ms].map(Param::Int);
    connection.select(&sql, &params, |row| Ok(Shard(row.small(0)?))).await
}

/// Deletes only a prefix of the log, so no hole appears even if leaders' clocks disagree. Returns
/// true if there may be more to delete.
pub async fn log(connection: &mut Connection, shard: Shard, before_ms: i64) -> Result<bool> {
    let sql = "SELECT position, logged_ms FROM tao_log WHERE shard = ? ORDER BY position LIMIT ?";
    let record = |row: &Row| Ok((Position(row.unsigned(0)?), row.int(1)?));
    // Start with a small page, because most shards have little to trim.
    let mut limit = 32;
    loop {
        let params = [shard.into(), Param::Int(limit as i64)];
        let oldest = connection.select(sql, &params, record).await?;
        let expired = oldest.iter().take_while(|(_, logged_ms)| *logged_ms < before_ms);
        let keys: Vec<_> =
            expired.map(|(position, _)| vec![shard.into(), (*position).into()]).collect();
        let is_full = keys.len() == limit;
        if !is_full || limit == TRIM_ROWS {
            return LOG.delete(connection, keys).await.map(|()| is_full);
        }
        limit = TRIM_ROWS.min(limit * 8);
    }
}

/// Deletes a page of expired receipts. Returns true if there may be more to delete.
pub async fn receipts(connection: &mut Connection, shard: Shard, before_ms: i64) -> Result<bool> {
    let sql = "SELECT shard, anchor, request_id FROM tao_receipts WHERE shard = ? AND saved_ms < ? ORDER BY saved_ms LIMIT ?";
    let params = [shard.into(), Param::Int(before_ms), Param::Int(TRIM_ROWS as i64)];
    let expired = connection.select(sql, &params, receipts::key).await?;
    let keys = expired.iter().map(|key| receipts::tuple(shard, key)).collect();
    RECEIPTS.delete(connection, keys).await.map(|()| expired.len() == TRIM_ROWS)
}
