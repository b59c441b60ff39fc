//! Shard positions, the change log and the gaps between epochs.

use std::collections::{BTreeMap, BTreeSet};

use tao_model::{Change, FeatureLevel, Gap, Mark, Position, Shard, Update, UpdateBody};

use super::connection::{Connection, Dialect};
use super::locking::FOR_UPDATE;
use super::param::Param;
use super::row::Row;
use super::script::Script;
use super::table::{Suffix, Table, Tuple};
use crate::{Effects, MAX_FIRST_REPLAY, Result, StoreError};

pub const SHARDS: Table = Table { name: "tao_shards", key: &["shard"], values: &["position"] };
const GAPS: Table =
    Table { name: "tao_gaps", key: &["shard", "after_position"], values: &["until_position"] };
pub const LOG: Table = Table {
    name: "tao_log",
    key: &["shard", "position"],
    values: &["commit_id", "logged_ms", "record"],
};

/// A cache that is further behind than this drops the shard, which is cheaper than a replay.
const MAX_REPLAY: u64 = 100_000;
/// Runs of changes up to this long are read together, for all shards of a call.
const SHORT_RUN: u64 = 32;
const MAX_SHORT_ROWS: usize = 256;
/// Once a call has read this many bytes, it reads no changes for the remaining shards.
const TAIL_BYTES: usize = 4 << 20;

pub type Positions = BTreeMap<Shard, Position>;

pub fn position(row: &Row) -> Result<(Shard, Position)> {
    Ok((Shard(row.small(0)?), Position(row.unsigned(1)?)))
}

/// Returns the position of every shard, or [`StoreError::Moving`] if this database lacks any.
pub async fn positions(connection: &mut Connection, shards: &BTreeSet<Shard>) -> Result<Positions> {
    select_positions(connection, shards, "").await
}

/// Locks in ascending order, so that two writers cannot deadlock here.
pub async fn lock(connection: &mut Connection, shards: &BTreeSet<Shard>) -> Result<Positions> {
    // SQLite's writer already holds the whole database.
    let suffix = if connection.dialect() == Dialect::MySql { FOR_UPDATE } else { "" };
    select_positions(connection, shards, suffix).await
}

pub async fn lock_all(connection: &mut Connection) -> Result<Positions> {
    let shards = all_positions(connection).await?.into_iter().map(|(shard, _)| shard).collect();
    lock(connection, &shards).await
}

async fn select_positions(
    connection: &mut Connection,
    shards: &BTreeSet<Shard>,
    sql: &str,
) -> Result<Positions> {
    let keys = shards.iter().map(|shard| vec![(*shard).into()]).collect();
    let found = SHARDS.select(connection, keys, Suffix::sql(sql), position).await?;
    require_all(shards, found.into_iter().collect())
}

pub fn require_all(shards: &BTreeSet<Shard>, found: Positions) -> Result<Positions> {
    let missing: Vec<_> =
        shards.iter().copied().filter(|shard| !found.contains_key(shard)).collect();
    if missing.is_empty() { Ok(found) } else { Err(StoreError::Moving(missing)) }
}

pub async fn all_positions(connection: &mut Connection) -> Result<Vec<(Shard, Position)>> {
    connection.select("SELECT shard, position FROM tao_shards ORDER BY shard", &[], position).await
}

pub async fn set_positions(connection: &mut Connection, positions: Positions) -> Result<()> {
    let (table, rows) = whole_rows(connection, positions).await?;
    table.upsert(connection, rows).await
}

/// Rows that can be inserted, whether or not the database has been finalized.
async fn whole_rows(
    connection: &mut Connection,
    positions: Positions,
) -> Result<(Table<'static>, Vec<Tuple<'static>>)> {
    let mut rows = shard_rows(positions);
    if !super::migrate::has_level_column(connection).await? {
        return Ok((SHARDS, rows));
    }
    rows.iter_mut().for_each(|row| row.push(Param::Unsigned(FeatureLevel::NEWEST.0.into())));
    Ok((Table { values: &["position", "feature_level"], ..SHARDS }, rows))
}

fn shard_rows(positions: Positions) -> Vec<Tuple<'static>> {
    positions.into_iter().map(|(shard, position)| vec![shard.into(), position.into()]).collect()
}

pub async fn add_shards(connection: &mut Connection, shards: Vec<Shard>) -> Result<()> {
    let positions = shards.into_iter().map(|shard| (shard, Position(0))).collect();
    let (table, rows) = whole_rows(connection, positions).await?;
    table.insert(connection, rows).await
}

pub async fn delete_shards(connection: &mut Connection, shards: &[Shard]) -> Result<()> {
    SHARDS.delete(connection, shards.iter().map(|shard| vec![(*shard).into()]).collect()).await
}

/// The shards must be locked.
pub(super) fn append(script: &mut Script<'_>, effects: &Effects) {
    let rows = effects.log.iter().map(|(mark, change)| {
        let (commit_id, record) =
            (Param::Unsigned(effects.commit_id), Param::Blob(change.encode().into()));
        vec![mark.shard.into(), mark.position.into(), commit_id, Param::Int(effects.now_ms), record]
    });
    script.insert(LOG, rows.collect());
    let taken = effects.log.iter().map(|(mark, _)| mark).chain(&effects.holes);
    script.update(SHARDS, shard_rows(taken.map(|mark| (mark.shard, mark.position)).collect()));
}

pub async fn commit_id_at(connection: &mut Connection, mark: Mark) -> Result<Option<u64>> {
    let sql = "SELECT commit_id FROM tao_log WHERE shard = ? AND position = ?";
    Ok(connection
        .select(sql, &[mark.shard.into(), mark.position.into()], |row| row.unsigned(0))
        .await?
        .pop())
}

pub async fn heads(connection: &mut Connection) -> Result<Vec<Update>> {
    let positions = all_positions(connection).await?;
    let mut gaps = gaps(connection, Shard(0)..=Shard(u16::MAX)).await?;
    Ok(positions.into_iter().map(|(shard, head)| reset(shard, head, &mut gaps)).collect())
}

type Gaps = BTreeMap<Shard, Vec<Gap>>;

async fn gaps(
    connection: &mut Connection,
    shards: std::ops::RangeInclusive<Shard>,
) -> Result<Gaps> {
    let sql =
        "SELECT shard, after_position, until_position FROM tao_gaps WHERE shard BETWEEN ? AND ?";
    let params = [(*shards.start()).into(), (*shards.end()).into()];
    let gap = |row: &Row| Ok((position(row)?, Position(row.unsigned(2)?)));
    let rows = connection.select(sql, &params, gap).await?;
    let mut gaps = Gaps::new();
    for ((shard, after), until) in rows {
        gaps.entry(shard).or_default().push(Gap { after, until });
    }
    Ok(gaps)
}

fn reset(shard: Shard, head: Position, gaps: &mut Gaps) -> Update {
    Update {
        shard,
        head,
        body: UpdateBody::Reset { gaps: gaps.remove(&shard).unwrap_or_default() },
    }
}

/// Whether the log has a record at a position that an epoch skipped. This happens only on a replica
/// that kept the writes which its primary lost in a restore that bypassed the binary log.
pub async fn has_lost_history(connection: &mut Connection) -> Result<bool> {
    // Check each gap's first position and, in case that was trimmed, the log's oldest record.
    let sql = "SELECT 1 FROM tao_shards s JOIN tao_gaps g ON g.shard = s.shard \
               WHERE g.until_position > g.after_position + 1 AND ( \
               EXISTS (SELECT 1 FROM tao_log l WHERE l.shard = g.shard AND l.position = g.after_position + 1) \
               OR (SELECT l.position FROM tao_log l WHERE l.shard = g.shard ORDER BY l.position LIMIT 1) \
               BETWEEN g.after_position + 1 AND g.until_position - 1) LIMIT 1";
    Ok(!connection.select(sql, &[], |_| Ok(())).await?.is_empty())
}

pub async fn tail(connection: &mut Connection, marks: &[Mark]) -> Result<Vec<Update>> {
    let heads = positions(connection, &marks.iter().map(|mark| mark.shard).collect()).await?;
    let (mut updates, mut bytes) = (Vec::new(), 0);
    let mut short = ShortRuns::new();
    for (index, &Mark { shard, position: after }) in marks.iter().enumerate() {
        let head = heads[&shard];
        let mut changes = Vec::new();
        if after < head && bytes < TAIL_BYTES {
            let (behind, next) = (head.0 - after.0, after.plus(1));
            if behind <= SHORT_RUN {
                if !short.contains_key(&(shard, next)) {
                    short = short_runs(connection, &marks[index..], &heads).await?;
                }
                let run = (next.0..=head.0).map(|at| short.get(&(shard, Position(at))).cloned());
                changes = run.map_while(Option::flatten).collect();
            } else if behind <= if after.0 == 0 { MAX_FIRST_REPLAY } else { MAX_REPLAY } {
                changes = next_changes(connection, shard, after).await?;
            }
            if changes.is_empty() {
                updates.push(reset(shard, head, &mut gaps(connection, shard..=shard).await?));
                continue;
            }
            bytes += changes.iter().map(Change::weight_bytes).sum::<usize>();
        }
        updates.push(Update { shard, head, body: UpdateBody::Changes { after, changes } });
    }
    Ok(updates)
}

/// `None` for a record that is missing or cannot be read.
type ShortRuns = BTreeMap<(Shard, Position), Option<Change>>;

/// Reads the short runs after as many of `marks` as fit in one statement.
async fn short_runs(
    connection: &mut Connection,
    marks: &[Mark],
    heads: &Positions,
) -> Result<ShortRuns> {
    let mut runs = ShortRuns::new();
    for &Mark { shard, position: after } in marks {
        let behind = heads[&shard].0.saturating_sub(after.0);
        if behind <= SHORT_RUN {
            if runs.len() + behind as usize > MAX_SHORT_ROWS {
                break;
            }
            runs.extend((1..=behind as usize).map(|n| ((shard, after.plus(n)), None)));
        }
    }
    let keys = runs.keys().map(|&(shard, at)| vec![shard.into(), at.into()]).collect();
    let records = Table { values: &["record"], ..LOG };
    let found = records.select(connection, keys, Suffix::default(), |row| {
        Ok((position(row)?, row.blob(2)?.and_then(|record| Change::decode(record).ok())))
    });
    runs.extend(found.await?);
    Ok(runs)
}

/// Stops at a hole or an unreadable record, because only a reset can safely get past either.
async fn next_changes(
    connection: &mut Connection,
    shard: Shard,
    after: Position,
) -> Result<Vec<Change>> {
    let sql = "SELECT position, record FROM tao_log WHERE shard = ? AND position > ? ORDER BY position LIMIT 100";
    let decode = |row: &Row| {
        Ok((row.unsigned(0)?, row.blob(1)?.and_then(|record| Change::decode(record).ok())))
    };
    let rows = connection.select(sql, &[shard.into(), after.into()], decode).await?;
    Ok((after.0 + 1..)
        .zip(rows)
        .map_while(|(next, (at, change))| change.filter(|_| at == next))
        .collect())
}

pub async fn logged_since(
    connection: &mut Connection,
    after: Mark,
    since_ms: i64,
) -> Result<Vec<(Position, Change)>> {
    let sql = "SELECT position, record FROM tao_log \
               WHERE shard = ? AND position > ? AND logged_ms >= ? ORDER BY position LIMIT 100";
    let params = [after.shard.into(), after.position.into(), Param::Int(since_ms)];
    let decode = |row: &Row| {
        Ok((Position(row.unsigned(0)?), Change::decode(row.blob(1)?.unwrap_or_default())?))
    };
    connection.select(sql, &params, decode).await
}

pub async fn start_epoch(connection: &mut Connection, now_us: u64) -> Result<()> {
    let old = lock_all(connection).await?;
    jump(connection, old, now_us).await
}

/// Moves the shards from their `old` positions to the current microsecond, and records the gaps.
pub async fn jump(connection: &mut Connection, old: Positions, now_us: u64) -> Result<()> {
    // No shard changes a million times a second, so no lost position can be ahead of the clock.
    let until = old.values().map(|position| position.plus(1)).fold(Position(now_us), Position::max);
    let gaps = old.iter().map(|(&shard, &after)| vec![shard.into(), after.into(), until.into()]);
    GAPS.insert(connection, gaps.collect()).await?;
    set_positions(connection, old.into_keys().map(|shard| (shard, until)).collect()).await
}
