//! The one statement that reads a batch of light queries, and the rows that it returns.
//!
//! The statement is a `UNION ALL` with a branch for each kind of row. A single statement sees one
//! snapshot, so it needs no transaction around it. Every branch has these columns:
//!
//! | Branch | 1 | 2 | 3 | 4 | 5 | 6 | 7 |
//! |---|---|---|---|---|---|---|---|
//! | [`POSITION`] | | shard | position | | | | |
//! | [`OBJECT`] | id | otype | version | created | fields | size | |
//! | [`LIST`] | id1 | atype | id2 | time | fields | | count |
//! | [`ASSOC`], or a page's number | id1 | atype | id2 | time | fields | | |

use std::collections::{BTreeMap, BTreeSet};

use tao_model::{Assoc, AssocKey, Atype, Catalog, Id, ListKey, Position, Shard, Window};

use crate::sql::assocs::{self, ASSOCS, COUNTS, Scan};
use crate::sql::connection::{Connection, Dialect};
use crate::sql::locked_tables::Access;
use crate::sql::locking::Target;
use crate::sql::log::{self, Positions, SHARDS};
use crate::sql::objects::{self, LIGHT_OBJECT_BYTES, Loading, OBJECTS};
use crate::sql::param::Param;
use crate::sql::row::Row;
use crate::sql::table::{Table, Tuple};
use crate::{Result, SHORT_LIST};

const POSITION: i64 = -1;
const OBJECT: i64 = -2;
const LIST: i64 = -3;
const ASSOC: i64 = -4;

#[derive(Default)]
pub struct Wanted {
    pub shards: BTreeSet<Shard>,
    pub objects: BTreeSet<Id>,
    /// The lists to count. Those with `true` are also read whole, if they are short.
    pub lists: BTreeMap<ListKey, bool>,
    pub assocs: BTreeSet<AssocKey>,
    pub pages: Vec<(ListKey, Window)>,
}

/// Entries are in no particular order.
#[derive(Default)]
pub struct Found {
    pub positions: Positions,
    pub objects: Loading,
    /// The count and entries of each list that is not empty.
    pub lists: BTreeMap<ListKey, (u64, Vec<Assoc>)>,
    pub assocs: BTreeMap<AssocKey, Assoc>,
    /// By index in [`Wanted::pages`].
    pub pages: BTreeMap<usize, Vec<Assoc>>,
}

struct Union<'a> {
    connection: &'a Connection,
    branches: Vec<String>,
    params: Vec<Param<'static>>,
}

impl Union<'_> {
    /// Adds a branch that selects rows by key, unless there are no keys.
    fn add(
        &mut self,
        table: Table<'_>,
        keys: Vec<Tuple<'static>>,
        select: impl Fn(&str) -> String,
    ) -> Result<()> {
        if !keys.is_empty() {
            self.check_unlocked(table, &keys)?;
            let (condition, params) = table.matching(self.connection.dialect(), &keys);
            self.branches.push(select(&condition));
            self.params.extend(params);
        }
        Ok(())
    }

    fn check_unlocked(&self, table: Table<'_>, keys: &[Tuple<'_>]) -> Result<()> {
        Target::new(table, Access::Read, keys).check_unlocked(self.connection)
    }
}

impl Wanted {
    /// Fails if one of its tables is known to be locked.
    pub fn statement(
        &self,
        connection: &Connection,
        catalog: &Catalog,
    ) -> Result<(String, Vec<Param<'static>>)> {
        let (dialect, by_key) = (connection.dialect(), connection.dialect().by_primary_key());
        let mut union = Union { connection, branches: Vec::new(), params: Vec::new() };
        union.add(SHARDS, self.shards.iter().map(|shard| vec![(*shard).into()]).collect(), |keys| {
            format!("SELECT {POSITION} k, NULL a, shard b, position c, NULL d, NULL e, NULL f, NULL g FROM tao_shards {by_key} WHERE {keys}")
        })?;
        // MySQL sends a result in full, so large fields are left out.
        union.add(OBJECTS, self.objects.iter().map(|id| objects::key(catalog, *id)).collect(), |keys| {
            format!(
                "SELECT {OBJECT}, id, otype, version, created_ms, CASE WHEN LENGTH(fields) <= {LIGHT_OBJECT_BYTES} \
                 THEN fields END, LENGTH(fields), NULL FROM tao_objects {by_key} WHERE {keys}"
            )
        })?;
        self.add_lists(&mut union, catalog)?;
        union.add(ASSOCS, self.assocs.iter().map(|key| assocs::assoc_tuple(catalog, *key)).collect(), |keys| {
            format!("SELECT {ASSOC}, id1, atype, id2, time, fields, NULL, NULL FROM tao_assocs {by_key} WHERE {keys}")
        })?;
        for (number, &(list, Window { after, span, skip, limit })) in self.pages.iter().enumerate()
        {
            let scan = Scan { list: assocs::list_tuple(catalog, list), span, after };
            union.check_unlocked(ASSOCS, std::slice::from_ref(&scan.list))?;
            let (source, params) = scan.source(dialect, limit as usize, skip);
            let select =
                format!("SELECT {number}, id1, atype, id2, time, fields, NULL, NULL {source}");
            union.branches.push(match dialect {
                Dialect::MySql => format!("({select})"),
                Dialect::Sqlite => format!("SELECT * FROM ({select})"),
            });
            union.params.extend(params);
        }
        Ok((union.branches.join(" UNION ALL "), union.params))
    }

    fn add_lists(&self, union: &mut Union<'_>, catalog: &Catalog) -> Result<()> {
        let by_key = union.connection.dialect().by_primary_key();
        let keys: Vec<_> =
            self.lists.keys().map(|list| assocs::list_tuple(catalog, *list)).collect();
        let id1s = |is_whole| {
            let lists = self.lists.iter().filter(move |(_, it)| **it == is_whole);
            lists.map(|(list, _)| list.id1).collect::<BTreeSet<_>>()
        };
        let whole = id1s(true);
        if whole.is_empty() {
            return union.add(COUNTS, keys, |keys| {
                format!("SELECT {LIST}, id1, atype, NULL, NULL, NULL, NULL, count FROM tao_counts {by_key} WHERE {keys}")
            });
        }
        union.check_unlocked(ASSOCS, &keys)?;
        let only_counted: Vec<_> =
            id1s(false).difference(&whole).map(|id1| (*id1).into()).collect();
        let exceptions = match only_counted.len() {
            0 => String::new(),
            count => format!("AND c.id1 NOT IN ({})", vec!["?"; count].join(",")),
        };
        union.params.extend::<Vec<Param<'_>>>(only_counted);
        // The condition is part of the key to look up, so that a long list is not even scanned.
        union.add(Table { key: &["c.shard", "c.id1", "c.atype"], ..COUNTS }, keys, |keys| {
            format!(
                "SELECT {LIST}, c.id1, c.atype, a.id2, a.time, a.fields, NULL, c.count FROM tao_counts c {by_key} \
                 LEFT JOIN tao_assocs a {by_key} ON a.shard = c.shard AND a.id1 = c.id1 \
                 AND a.atype = CASE WHEN c.count <= {SHORT_LIST} {exceptions} THEN c.atype END WHERE {keys}"
            )
        })
    }
}

impl Found {
    pub fn add(&mut self, row: &Row) -> Result<()> {
        match row.int(0)? {
            POSITION => _ = self.positions.insert(Shard(row.small(2)?), Position(row.unsigned(3)?)),
            OBJECT => self.objects.add(row)?,
            LIST => {
                let list = ListKey { id1: Id(row.unsigned(1)?), atype: Atype(row.small(2)?) };
                let (count, entries) = self.lists.entry(list).or_default();
                *count = row.unsigned(7)?;
                if !row.is_null(3)? {
                    entries.push(assocs::keyed_assoc(row)?.1);
                }
            }
            ASSOC => self.assocs.extend([assocs::keyed_assoc(row)?]),
            page => self.pages.entry(page as usize).or_default().push(assocs::keyed_assoc(row)?.1),
        }
        Ok(())
    }

    /// Fails if a shard is not in this database, where it would otherwise look empty.
    pub fn require_shards(mut self, wanted: &Wanted) -> Result<Self> {
        self.positions = log::require_all(&wanted.shards, self.positions)?;
        Ok(self)
    }
}
