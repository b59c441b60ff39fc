//! Associations and their counts.

use std::cmp::Reverse;
use std::collections::{BTreeMap, BTreeSet};

use tao_model::{
    Assoc, AssocChange, AssocKey, Atype, Catalog, Change, Corrupt, Cursor, Id, ListKey, TimeSpan,
    Window, within_bytes,
};

use super::connection::{Connection, Dialect};
use super::locked_tables::Access;
use super::locking::Target;
use super::param::Param;
use super::row::Row;
use super::script::Script;
use super::table::{Suffix, Table, Tuple};
use crate::{Effects, Result, Tally};

pub const ASSOCS: Table = Table {
    name: "tao_assocs",
    key: &["shard", "id1", "atype", "id2"],
    values: &["time", "fields"],
};
const LISTS: Table =
    Table { key: &["shard", "id1", "atype"], values: &["id2", "time", "fields"], ..ASSOCS };
/// The columns of the index on time, which [`keyed_cursor`] takes.
pub const CURSORS: Table = Table { values: &["time"], ..ASSOCS };
pub const COUNTS: Table = Table { name: "tao_counts", key: LISTS.key, values: &["count"] };

/// Rows in one statement of a range.
const STEP_ROWS: usize = 4096;
/// Once a call has counted this many rows, it skips the remaining lists.
const TALLIED_ROWS: u64 = 10_000;

pub fn list_tuple(catalog: &Catalog, list: ListKey) -> Tuple<'static> {
    vec![catalog.shard(list.id1).into(), list.id1.into(), list.atype.into()]
}

pub fn assoc_tuple(catalog: &Catalog, key: AssocKey) -> Tuple<'static> {
    let mut tuple = list_tuple(catalog, key.list);
    tuple.push(Param::Ranked(key.id2));
    tuple
}

fn list_key(row: &Row) -> Result<ListKey> {
    Ok(ListKey { id1: Id(row.unsigned(1)?), atype: Atype(row.small(2)?) })
}

pub fn keyed_count(row: &Row) -> Result<(ListKey, u64)> {
    Ok((list_key(row)?, row.unsigned(3)?))
}

pub fn keyed_cursor(row: &Row) -> Result<(ListKey, Cursor)> {
    Ok((list_key(row)?, Cursor { time: row.int(4)?, id2: row.ranked(3)? }))
}

pub fn keyed_assoc(row: &Row) -> Result<(AssocKey, Assoc)> {
    let fields = row.fields(5)?.ok_or_else(|| Corrupt("an association has no fields".into()))?;
    let assoc = Assoc { id2: row.ranked(3)?, time: row.int(4)?, fields };
    Ok((AssocKey { list: list_key(row)?, id2: assoc.id2 }, assoc))
}

/// Loads the associations in `keys` that exist and lie in `span`.
pub async fn load(
    connection: &mut Connection,
    catalog: &Catalog,
    keys: &BTreeSet<AssocKey>,
    span: TimeSpan,
) -> Result<BTreeMap<AssocKey, Assoc>> {
    let keys = keys.iter().map(|key| assoc_tuple(catalog, *key)).collect();
    let suffix =
        Suffix { sql: "AND time BETWEEN ? AND ?", params: &[span.low, span.high].map(Param::Int) };
    Ok(ASSOCS.select(connection, keys, suffix, keyed_assoc).await?.into_iter().collect())
}

/// The counts that are not zero.
pub async fn counts(
    connection: &mut Connection,
    catalog: &Catalog,
    lists: &BTreeSet<ListKey>,
) -> Result<BTreeMap<ListKey, u64>> {
    let keys = lists.iter().map(|list| list_tuple(catalog, *list)).collect();
    Ok(COUNTS.select(connection, keys, Suffix::default(), keyed_count).await?.into_iter().collect())
}

pub async fn length(connection: &mut Connection, catalog: &Catalog, list: ListKey) -> Result<u64> {
    let sql = "SELECT COUNT(*) FROM tao_assocs WHERE shard = ? AND id1 = ? AND atype = ?";
    let rows = connection.select(sql, &list_tuple(catalog, list), |row| row.int(0)).await?;
    Ok(rows.into_iter().sum::<i64>().cast_unsigned())
}

pub async fn tallies(
    connection: &mut Connection,
    catalog: &Catalog,
    lists: &[ListKey],
) -> Result<Vec<Tally>> {
    let counts = counts(connection, catalog, &lists.iter().copied().collect()).await?;
    let (mut tallies, mut rows) = (Vec::new(), 0);
    for list in lists {
        let length = length(connection, catalog, *list).await?;
        tallies.push(Tally { count: counts.get(list).copied().unwrap_or(0), length });
        rows += length;
        if rows >= TALLIED_ROWS {
            break;
        }
    }
    Ok(tallies)
}

pub async fn lists_of(
    connection: &mut Connection,
    catalog: &Catalog,
    ids: &[Id],
) -> Result<BTreeMap<ListKey, u64>> {
    let by_id = Table { key: &["shard", "id1"], values: &["atype", "count"], ..COUNTS };
    let keys = ids.iter().map(|&id| vec![catalog.shard(id).into(), id.into()]).collect();
    Ok(by_id.select(connection, keys, Suffix::default(), keyed_count).await?.into_iter().collect())
}

/// Reads many lists that are known to be short in one statement, and puts each in order.
pub async fn short_lists(
    connection: &mut Connection,
    catalog: &Catalog,
    lists: &BTreeSet<ListKey>,
) -> Result<BTreeMap<ListKey, Vec<Assoc>>> {
    let keys = lists.iter().map(|list| list_tuple(catalog, *list)).collect();
    let mut found: BTreeMap<_, _> = lists.iter().map(|list| (*list, Vec::new())).collect();
    for (key, assoc) in LISTS.select(connection, keys, Suffix::default(), keyed_assoc).await? {
        found.entry(key.list).or_default().push(assoc);
    }
    found.values_mut().for_each(|list| list.sort_unstable_by_key(|assoc| Reverse(assoc.cursor())));
    Ok(found)
}

/// Walks the time index. Returns the entries, which stop once their fields reach `max_bytes`, and
/// whether more follow.
pub async fn range(
    connection: &mut Connection,
    catalog: &Catalog,
    list: ListKey,
    window: Window,
    max_bytes: usize,
) -> Result<(Vec<Assoc>, bool)> {
    let mut scan = Scan::of(catalog, list, window);
    if let Some(offset) = window.skip.checked_sub(1) {
        // Skipping reads the index alone.
        let last_skipped = scan.rows(connection, "", 1, offset, |_| Ok(())).await?.pop();
        let Some((cursor, ())) = last_skipped else { return Ok((Vec::new(), false)) };
        scan.after = Some(cursor);
    }
    let (mut assocs, mut bytes) = (Vec::<Assoc>::new(), 0);
    loop {
        // MySQL sends a result in full, so the first query omits large fields and returns their
        // sizes. The sizes show how many rows fit.
        let wanted = window.limit as usize - assocs.len();
        let asked = (wanted + 1).min(STEP_ROWS);
        let columns = ", LENGTH(fields) - 1, CASE WHEN LENGTH(fields) <= 512 THEN fields END";
        let sized = scan
            .rows(connection, columns, asked, 0, |row| Ok((row.int(2)?, row.fields(3)?)))
            .await?;
        let sizes =
            sized.iter().take(wanted).map(|(_, (size, _))| usize::try_from(*size).unwrap_or(0));
        let fitting = within_bytes(sizes, max_bytes.saturating_sub(bytes), |size| *size)
            .inspect(|size| bytes += size);
        let (fitting, found) = (fitting.count(), sized.len());

        let mut rows: Vec<_> =
            sized.into_iter().take(fitting).map(|(at, (_, fields))| (at, fields)).collect();
        if rows.iter().any(|(_, fields)| fields.is_none()) {
            rows = scan.rows(connection, ", fields", fitting, 0, |row| row.fields(2)).await?;
        }
        let assoc = |(at, fields): (Cursor, Option<_>)| Assoc {
            id2: at.id2,
            time: at.time,
            fields: fields.unwrap_or_default(),
        };
        assocs.extend(rows.into_iter().map(assoc));
        if fitting < asked {
            return Ok((assocs, fitting < found));
        }
        scan.after = assocs.last().map(Assoc::cursor);
    }
}

/// The entries of a list that lie in a span and follow a cursor.
pub struct Scan {
    pub list: Tuple<'static>,
    span: TimeSpan,
    after: Option<Cursor>,
    oldest_first: bool,
}

impl Scan {
    pub fn of(
        catalog: &Catalog,
        list: ListKey,
        Window { span, after, oldest_first, .. }: Window,
    ) -> Self {
        Self { list: list_tuple(catalog, list), span, after, oldest_first }
    }

    /// Selects time, id2 and `columns`, in the scan's order.
    async fn rows<T: Send>(
        &self,
        connection: &mut Connection,
        columns: &str,
        limit: usize,
        offset: u64,
        convert: impl Fn(&Row) -> Result<T> + Sync,
    ) -> Result<Vec<(Cursor, T)>> {
        let (from, params) = self.source(connection.dialect(), limit, offset);
        let entry =
            |row: &Row| Ok((Cursor { time: row.int(0)?, id2: row.ranked(1)? }, convert(row)?));
        let target = Target::new(ASSOCS, Access::Read, std::slice::from_ref(&self.list));
        target.check_unlocked(connection)?;
        let rows =
            connection.select(&format!("SELECT time, id2{columns} {from}"), &params, entry).await;
        rows.map_err(|error| target.blame(connection, error))
    }

    /// The part of a `SELECT` that follows its columns, and its parameters.
    pub fn source(&self, dialect: Dialect, limit: usize, offset: u64) -> (String, Tuple<'static>) {
        let TimeSpan { low, high } = self.span;
        let (start, end, order, follows, precedes) = if self.oldest_first {
            (low, high, "ASC", ">", "<")
        } else {
            (high, low, "DESC", "<", ">")
        };
        let mut params = self.list.clone();
        params.push(Param::Int(end));
        let index = match dialect {
            Dialect::MySql => "FORCE INDEX (tao_assocs_by_time)",
            Dialect::Sqlite => "INDEXED BY tao_assocs_by_time",
        };
        let is_past_start = |time| if self.oldest_first { time >= low } else { time <= high };
        let beginning = match self.after {
            Some(Cursor { time, id2 }) if is_past_start(time) => {
                params.extend([Param::Int(time), Param::Int(time), Param::Ranked(id2)]);
                // MySQL and SQLite each need a different form of the comparison to seek to a cursor.
                match dialect {
                    Dialect::MySql => {
                        format!("(time {follows} ? OR (time = ? AND id2 {follows} ?))")
                    }
                    Dialect::Sqlite => format!("(time, id2) {follows} (min(?, ?), ?)"),
                }
            }
            _ => {
                params.push(Param::Int(start));
                format!("time {follows}= ?")
            }
        };
        params.extend([Param::Int(limit as i64), Param::Int(offset.min(1 << 62).cast_signed())]);
        let sql = format!(
            "FROM tao_assocs {index} \
             WHERE shard = ? AND id1 = ? AND atype = ? AND time {precedes}= ? AND {beginning} \
             ORDER BY time {order}, id2 {order} LIMIT ? OFFSET ?"
        );
        (sql, params)
    }
}

pub fn save(script: &mut Script<'_>, catalog: &Catalog, effects: &Effects) {
    let (mut assocs, mut counts) = (BTreeMap::new(), BTreeMap::new());
    for (_, change) in &effects.log {
        let (list, count) = match change {
            Change::Assoc(AssocChange { key, old_time, new, count, .. }) => {
                let values =
                    |new: &Assoc| vec![Param::Int(new.time), Param::sealed(new.fields.as_bytes())];
                // Rows go in the order of the primary key, which keeps MySQL on the same pages.
                assocs.insert((catalog.shard(key.list.id1), *key), new.as_ref().map(values));
                if old_time.is_some() && new.is_some() {
                    continue;
                }
                (key.list, *count)
            }
            Change::Recounted { list, count } => (*list, *count),
            Change::Object { .. } => continue,
        };
        counts.insert(
            (catalog.shard(list.id1), list),
            (count > 0).then(|| vec![Param::Unsigned(count)]),
        );
    }
    script.set(
        ASSOCS,
        assocs.into_iter().map(|((_, key), values)| (assoc_tuple(catalog, key), values)),
    );
    script.set(
        COUNTS,
        counts.into_iter().map(|((_, list), values)| (list_tuple(catalog, list), values)),
    );
}
