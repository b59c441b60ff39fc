//! Locks a write transaction's shards, and loads the rows that its planner needs. On MySQL that is
//! one round trip, and one more for objects whose type has a table of its own.

use std::collections::BTreeSet;
use std::time::Duration;

use tao_model::{Atype, Catalog, Shard, Window};

use super::connection::{Connection, Dialect};
use super::log::{self, Positions, SHARDS};
use super::objects::{self, Loading};
use super::row::Row;
use super::script::Script;
use super::table::{Suffix, Table, Tuple};
use super::{assocs, commits, intents, receipts, schema_barriers, session};
use crate::{Needs, Result, Rows, StoreError};

/// The tables of routes and locks are empty unless the cluster has had several databases. So a group
/// that needs more keys of one than this first asks whether that table has any rows.
const FEW_KEYS: usize = 16;

#[derive(Clone, Copy)]
enum Part {
    Shard,
    Receipt,
    Barrier,
    Object,
    BareObject,
    Assoc,
    Count,
    Oldest,
    Route,
    AnyRoute,
    Locks,
    AnyLocks,
    Decision,
}

#[derive(Default)]
struct Found {
    positions: Positions,
    is_read_only: bool,
    has_routes: bool,
    has_locks: bool,
    objects: Loading,
    rows: Rows,
}

impl Found {
    fn add(&mut self, part: Part, row: &Row) -> Result<()> {
        let rows = &mut self.rows;
        match part {
            Part::Shard => {
                self.positions.extend([log::position(row)?]);
                self.is_read_only |= row.int(2)? != 0;
            }
            Part::Receipt => rows.receipts.extend([receipts::keyed_receipt(row)?]),
            Part::Barrier => {
                let highest = rows.schema_barriers.entry(Atype(row.small(0)?)).or_default();
                *highest = row.unsigned(1)?.max(*highest);
            }
            Part::Object => self.objects.add(row)?,
            Part::BareObject => rows.objects.extend([objects::keyed_bare(row)?]),
            Part::Assoc => rows.assocs.extend([assocs::keyed_assoc(row)?]),
            Part::Count => rows.counts.extend([assocs::keyed_count(row)?]),
            Part::Oldest => {
                let (list, cursor) = assocs::keyed_cursor(row)?;
                rows.oldest.entry(list).or_default().push(cursor);
            }
            Part::Route => rows.routes.extend([intents::keyed_route(row)?]),
            Part::AnyRoute => self.has_routes = true,
            Part::Locks => rows.locks.extend([commits::keyed_locks(row)?]),
            Part::AnyLocks => self.has_locks = true,
            Part::Decision => rows.decisions.extend([commits::keyed_decision(row)?]),
        }
        Ok(())
    }
}

/// With `lock`, the shards are locked first, within the given time, and the rows are locked without
/// waiting. Otherwise the shards must be locked already, and no positions are returned.
pub async fn load(
    connection: &mut Connection,
    catalog: &Catalog,
    lock: Option<(&BTreeSet<Shard>, Duration)>,
    needs: &Needs,
) -> Result<(Positions, Rows)> {
    fn keys<K: Copy>(
        keys: &BTreeSet<K>,
        tuple: impl Fn(K) -> Tuple<'static>,
    ) -> Vec<Tuple<'static>> {
        keys.iter().copied().map(tuple).collect()
    }
    let read = |script: &mut Script<'static, Part>, part, table, keys: &[Tuple<'static>]| match lock
    {
        Some(_) => script.lock(part, table, keys, Duration::ZERO),
        None => script.select(part, table, keys, Suffix::default()),
    };

    let mut script = Script::new(connection);
    if let Some((shards, wait)) = lock {
        // `read_only` does not stop an administrator's writes, so the statement reads the flag too.
        let flag = if connection.dialect() == Dialect::MySql { session::IS_READ_ONLY } else { "0" };
        let table = Table { values: &["position", flag], ..SHARDS };
        script.lock(Part::Shard, table, &keys(shards, |shard| vec![shard.into()]), wait);
    }
    // These rows are not locked: they are only read, and all shards share the schema barriers.
    let receipts = keys(&needs.receipts, |key| receipts::tuple(catalog.shard(key.anchor), &key));
    script.select(Part::Receipt, receipts::RECEIPTS, &receipts, Suffix::default());
    script.select_all(Part::Barrier, schema_barriers::BARRIERS);
    let bare = keys(&needs.bare_objects, |id| objects::key(catalog, id));
    script.select(Part::BareObject, objects::BARE, &bare, Suffix::default());
    let attempts = keys(&needs.decisions, |it| commits::key(it.home, it.id));
    script.select(Part::Decision, commits::DECISIONS, &attempts, Suffix::default());
    let read_locks = |script: &mut Script<'static, Part>| {
        let shards = keys(&needs.locks, |shard| vec![shard.into()]);
        script.select(Part::Locks, commits::LOCKS_BY_SHARD, &shards, Suffix::default());
    };
    if needs.locks.len() <= FEW_KEYS {
        read_locks(&mut script);
    } else {
        script.select_any(Part::AnyLocks, commits::LOCKS);
    }
    read(
        &mut script,
        Part::Object,
        objects::WITH_SIZE,
        &keys(&needs.objects, |id| objects::key(catalog, id)),
    );
    read(
        &mut script,
        Part::Assoc,
        assocs::ASSOCS,
        &keys(&needs.assocs, |key| assocs::assoc_tuple(catalog, key)),
    );
    read(
        &mut script,
        Part::Count,
        assocs::COUNTS,
        &keys(&needs.counts, |list| assocs::list_tuple(catalog, list)),
    );
    for (&list, &len) in &needs.oldest {
        let scan = assocs::Scan::of(catalog, list, Window::oldest(0));
        script.select_from(
            Part::Oldest,
            assocs::CURSORS,
            scan.list.clone(),
            scan.source(connection.dialect(), len, 0),
        );
    }
    let routes = || keys(&needs.routes, |route| intents::tuple(route, []));
    if needs.routes.len() <= FEW_KEYS {
        read(&mut script, Part::Route, intents::ROUTES, &routes());
    } else {
        script.select_any(Part::AnyRoute, intents::ROUTES);
    }

    let mut found = Found::default();
    let result = script.read(connection, &mut |part, row| found.add(part, row)).await;
    if found.is_read_only && !matches!(result, Err(StoreError::Unavailable(_))) {
        // This call also tells the pools that the server is read-only.
        connection.is_read_only().await?;
        return Err(StoreError::Unavailable("it is read-only".into()));
    }
    result?;
    if let Some((shards, _)) = lock {
        found.positions = log::require_all(shards, found.positions)?;
    }
    let mut script = Script::new(connection);
    if found.has_routes {
        read(&mut script, Part::Route, intents::ROUTES, &routes());
    }
    if found.has_locks {
        read_locks(&mut script);
    }
    script.read(connection, &mut |part, row| found.add(part, row)).await?;
    let mode = if lock.is_some() { objects::Mode::Locking } else { objects::Mode::Plain };
    let (objects, _) = found.objects.finish(connection, catalog, mode).await?;
    found.rows.objects.extend(objects);
    Ok((found.positions, found.rows))
}
