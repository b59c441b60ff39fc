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
use crate::sql::connection::Dialect;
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

/// MySQL sends a result in full. So a page leaves out fields that could take it beyond this size.
const PAGE_BYTES: usize = 3 << 20;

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
    /// The pages that are incomplete, because some of their fields were too large.
    pub large_pages: BTreeSet<usize>,
}

#[derive(Default)]
pub struct Union {
    branches: Vec<String>,
    pub params: Vec<Param<'static>>,
    /// The tables that the branches read.
    pub targets: Vec<Target>,
}

impl Union {
    pub fn sql(&self) -> String {
        self.branches.join(" UNION ALL ")
    }

    /// Adds a branch that selects rows by key, unless there are no keys.
    fn add(
        &mut self,
        (table, dialect): (Table<'_>, Dialect),
        keys: Vec<Tuple<'static>>,
        select: impl Fn(&str) -> String,
    ) {
        if !keys.is_empty() {
            let (condition, params) = table.matching(dialect, &keys);
            self.targets.push(Target::new(table, Access::Read, &keys));
            self.branches.push(select(&condition));
            self.params.extend(params);
        }
    }
}

impl Wanted {
    pub fn statement(&self, dialect: Dialect, catalog: &Catalog) -> Union {
        let (mut union, by_key) = (Union::default(), dialect.by_primary_key());
        let shards = self.shards.iter().map(|shard| vec![(*shard).into()]).collect();
        union.add((SHARDS, dialect), shards, |keys| {
            format!(
                "SELECT {POSITION} k, NULL a, shard b, position c, NULL d, NULL e, NULL f, NULL g \
                 FROM tao_shards {by_key} WHERE {keys}"
            )
        });
        let objects = self.objects.iter().map(|id| objects::key(catalog, *id)).collect();
        union.add((OBJECTS, dialect), objects, |keys| {
            format!(
                "SELECT {OBJECT}, id, otype, version, created_ms, {}, LENGTH(fields), NULL \
                 FROM tao_objects {by_key} WHERE {keys}",
                fields_within(LIGHT_OBJECT_BYTES)
            )
        });
        self.add_lists(&mut union, dialect, catalog);
        let assocs = self.assocs.iter().map(|key| assocs::assoc_tuple(catalog, *key)).collect();
        union.add((ASSOCS, dialect), assocs, |keys| {
            format!(
                "SELECT {ASSOC}, id1, atype, id2, time, fields, NULL, NULL \
                 FROM tao_assocs {by_key} WHERE {keys}"
            )
        });
        for (number, &(list, window @ Window { skip, limit, .. })) in self.pages.iter().enumerate()
        {
            let scan = Scan::of(catalog, list, window);
            let (source, params) = scan.source(dialect, limit as usize, skip);
            let fields = fields_within(PAGE_BYTES / limit.max(1) as usize);
            let select =
                format!("SELECT {number}, id1, atype, id2, time, {fields}, NULL, NULL {source}");
            union.targets.push(Target::new(ASSOCS, Access::Read, &[scan.list]));
            union.branches.push(match dialect {
                Dialect::MySql => format!("({select})"),
                Dialect::Sqlite => format!("SELECT * FROM ({select})"),
            });
            union.params.extend(params);
        }
        union
    }

    fn add_lists(&self, union: &mut Union, dialect: Dialect, catalog: &Catalog) {
        let by_key = dialect.by_primary_key();
        let keys: Vec<_> =
            self.lists.keys().map(|list| assocs::list_tuple(catalog, *list)).collect();
        let id1s = |is_whole| {
            let lists = self.lists.iter().filter(move |(_, it)| **it == is_whole);
            lists.map(|(list, _)| list.id1).collect::<BTreeSet<_>>()
        };
        let whole = id1s(true);
        if whole.is_empty() {
            return union.add((COUNTS, dialect), keys, |keys| {
                format!("SELECT {LIST}, id1, atype, NULL, NULL, NULL, NULL, count FROM tao_counts {by_key} WHERE {keys}")
            });
        }
        union.targets.push(Target::new(ASSOCS, Access::Read, &keys));
        // The exceptions go by id1. A list that shares its id1 with a wanted list is read whole too.
        let only_counted: Vec<_> =
            id1s(false).difference(&whole).map(|id1| (*id1).into()).collect();
        let exceptions = match only_counted.len() {
            0 => String::new(),
            count => format!("AND c.id1 NOT IN ({})", vec!["?"; count].join(",")),
        };
        union.params.extend::<Vec<Param<'_>>>(only_counted);
        // For a long list the join's key is NULL, so none of its entries is read.
        union.add((Table { key: &["c.shard", "c.id1", "c.atype"], ..COUNTS }, dialect), keys, |keys| {
            format!(
                "SELECT {LIST}, c.id1, c.atype, a.id2, a.time, a.fields, NULL, c.count FROM tao_counts c {by_key} \
                 LEFT JOIN tao_assocs a {by_key} ON a.shard = c.shard AND a.id1 = c.id1 \
                 AND a.atype = CASE WHEN c.count <= {SHORT_LIST} {exceptions} THEN c.atype END WHERE {keys}"
            )
        })
    }
}

fn fields_within(max_bytes: usize) -> String {
    format!("CASE WHEN LENGTH(fields) <= {max_bytes} THEN fields END")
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
            page if row.is_null(5)? => _ = self.large_pages.insert(page as usize),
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
