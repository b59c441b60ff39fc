//! Answers the light queries of a batch, nearly always with one [statement], and estimates the
//! cost of the heavy ones.
//!
//! A lone query on a list reads its page by the index on time. In a batch, a branch for each page
//! would be slow, so the statement reads every short list whole. The few long lists then get their
//! pages from a second statement.

#![deny(clippy::wildcard_enum_match_arm)]

mod statement;

use std::cmp::Reverse;
use std::collections::{BTreeMap, VecDeque};

use tao_model::{Answer, AssocKey, Catalog, Id, Object, Query, Reading, Window, limits};

use self::statement::{Found, Wanted};
use super::connection::Connection;
use super::objects::{Large, Mode};
use super::read::{BATCH_BYTES, head_of};
use crate::{Result, SHORT_LIST, Skimmed, StoreError};

/// A query that reads more rows than this is heavy.
const LIGHT_ROWS: u32 = 256;
/// The same for a lone query, which delays no other. It covers a first page of 1,000 entries.
const LONE_ROWS: u32 = 1024;
/// A statement takes no further query once it has this many keys, or this many pages.
const STATEMENT_KEYS: usize = 256;
const STATEMENT_PAGES: usize = 32;

/// How a query on a list is read.
#[derive(Clone, Copy)]
enum Plan {
    /// The count, and the whole list if it is short.
    Whole,
    /// Up to this many rows of the page. The query is heavy if it needs more.
    Page(u32),
}

pub async fn answer(
    connection: &mut Connection,
    catalog: &Catalog,
    queries: &[Query],
) -> Result<Vec<Skimmed>> {
    connection.limit_reads(BATCH_BYTES);
    let plan = match queries {
        [Query::Range { window, .. }] if window.skip > LIGHT_ROWS.into() => Plan::Whole,
        [_] => Plan::Page(LONE_ROWS),
        _ => Plan::Whole,
    };
    let mut pending: VecDeque<_> = (0..queries.len()).map(|index| (index, plan)).collect();
    let mut skimmed = BTreeMap::new();
    while !pending.is_empty() {
        let (mut wanted, mut asked) = (Wanted::default(), Vec::new());
        while asked.len() + wanted.assocs.len() < STATEMENT_KEYS
            && wanted.pages.len() < STATEMENT_PAGES
            && let Some((index, plan)) = pending.pop_front()
        {
            asked.push((index, plan, wanted.pages.len()));
            want(&mut wanted, catalog, &queries[index], plan);
        }
        let Some(mut results) = Results::read(connection, catalog, &wanted).await? else {
            skimmed.extend(
                asked.iter().map(|(index, ..)| (*index, Skimmed::Heavy { rows: 1, bytes: 0 })),
            );
            continue;
        };
        for (index, plan, page) in asked {
            match results.skim(catalog, &queries[index], plan, page) {
                Some(done) => _ = skimmed.insert(index, done),
                None => pending.push_back((index, Plan::Page(LIGHT_ROWS))),
            }
        }
    }
    Ok(skimmed.into_values().collect())
}

fn want(wanted: &mut Wanted, catalog: &Catalog, query: &Query, plan: Plan) {
    wanted.shards.insert(catalog.shard(query.item().id()));
    match (query, plan) {
        (Query::Object(id), _) => _ = wanted.objects.insert(*id),
        (Query::Count(list), _) => _ = wanted.lists.entry(*list).or_default(),
        (Query::Head { list, .. } | Query::Range { list, .. }, Plan::Whole) => {
            _ = wanted.lists.insert(*list, true)
        }
        (Query::Head { list, len }, Plan::Page(most)) => {
            wanted.lists.entry(*list).or_default();
            wanted.pages.push((*list, Window::first(most.min(*len))));
        }
        // One more row shows whether more follow.
        (Query::Range { list, window }, Plan::Page(most)) => {
            wanted.pages.push((*list, Window { limit: window.limit.min(most) + 1, ..*window }));
        }
        (Query::Assocs { id2s, .. }, _) if id2s.len() > LIGHT_ROWS as usize => {}
        (Query::Assocs { list, id2s, .. }, _) => {
            wanted.assocs.extend(id2s.iter().map(|&id2| AssocKey { list: *list, id2 }))
        }
    }
}

struct Results {
    found: Found,
    objects: BTreeMap<Id, Object>,
    large: Large,
}

impl Results {
    /// `None` if the statement timed out on a table that is no longer locked. The queries are then
    /// read as heavy ones.
    async fn read(
        connection: &mut Connection,
        catalog: &Catalog,
        wanted: &Wanted,
    ) -> Result<Option<Self>> {
        let (union, mut found) =
            (wanted.statement(connection.dialect(), catalog), Found::default());
        union.targets.iter().try_for_each(|target| target.check_unlocked(connection))?;
        match connection.select(&union.sql(), &union.params, |row| found.add(row)).await {
            Err(StoreError::Locked(_)) => {
                for target in &union.targets {
                    target.probe(connection).await?;
                }
                return Ok(None);
            }
            result => result?,
        };
        let mut found = found.require_shards(wanted)?;
        let lists = found.lists.values_mut().map(|(_, entries)| entries);
        for entries in lists.chain(found.pages.values_mut()) {
            entries.sort_unstable_by_key(|assoc| Reverse(assoc.cursor()));
        }
        let (objects, large) =
            std::mem::take(&mut found.objects).finish(connection, catalog, Mode::Light).await?;
        Ok(Some(Self { found, objects, large }))
    }

    /// `None` if the query must be asked again as a page, because its list is not short.
    fn skim(
        &mut self,
        catalog: &Catalog,
        query: &Query,
        plan: Plan,
        page: usize,
    ) -> Option<Skimmed> {
        let Found { positions, lists, assocs, pages, large_pages, .. } = &mut self.found;
        let list_of =
            |list| lists.get(list).map_or((0, &[][..]), |(count, all)| (*count, all.as_slice()));
        let heavy = |rows: u64| Some(Skimmed::Heavy { rows: rows as usize, bytes: 0 });
        let long = |rows: u64| if rows > LIGHT_ROWS.into() { heavy(rows) } else { None };
        let answer = match (query, plan) {
            (Query::Object(id), _) => match self.large.get(id) {
                Some(bytes) => {
                    return Some(Skimmed::Heavy {
                        rows: 1,
                        bytes: bytes.unwrap_or(limits::OBJECT_BYTES),
                    });
                }
                None => Answer::Object(self.objects.get(id).cloned()),
            },
            (Query::Count(list), _) => Answer::Count(list_of(list).0),
            (Query::Head { .. } | Query::Range { .. }, Plan::Page(_))
                if large_pages.contains(&page) =>
            {
                return Some(Skimmed::Heavy { rows: 1, bytes: limits::REPLY_BYTES });
            }
            (Query::Head { list, len }, _) => {
                let (count, whole) = list_of(list);
                let (rows, page) =
                    (count.min((*len).into()), pages.get(&page).filter(|_| count > 0));
                let entries = match plan {
                    Plan::Whole if count > SHORT_LIST.into() => return long(rows),
                    Plan::Whole => whole,
                    Plan::Page(most) if rows > most.into() => return heavy(rows),
                    Plan::Page(_) => page.map_or(&[][..], Vec::as_slice),
                };
                Answer::Head { assocs: head_of(entries, *len), count }
            }
            (Query::Range { list, window }, Plan::Whole) => match list_of(list) {
                (count, _) if count > SHORT_LIST.into() && window.skip < count => {
                    return long(count.min(window.skip + u64::from(window.limit)));
                }
                (_, whole) => window.page_of(whole),
            },
            (Query::Range { window, .. }, Plan::Page(most)) => {
                let entries = pages.remove(&page).unwrap_or_default();
                if window.limit > most && entries.len() > most as usize {
                    return heavy(window.skip + u64::from(window.limit));
                }
                Window { skip: 0, ..*window }.page_of(&entries)
            }
            (Query::Assocs { id2s, .. }, _) if id2s.len() > LIGHT_ROWS as usize => {
                return heavy(id2s.len() as u64);
            }
            (Query::Assocs { list, id2s, span }, _) => {
                let found =
                    id2s.iter().filter_map(|&id2| assocs.get(&AssocKey { list: *list, id2 }));
                let mut assocs: Vec<_> =
                    found.filter(|it| span.contains(it.time)).cloned().collect();
                assocs.sort_unstable_by_key(|assoc| Reverse(assoc.cursor()));
                Answer::Page { assocs, more: false }
            }
        };
        let position = positions[&catalog.shard(query.item().id())];
        Some(Skimmed::Answered(Reading { answer, position }))
    }
}
