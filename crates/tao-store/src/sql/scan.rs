//! Walks a shard's objects or associations by their primary key, or one type's by an index.

use tao_model::{
    Assoc, AssocKey, Atype, Catalog, FeatureLevel, Id, ListKey, Object, Otype, Scan, Scanned,
    Shard, Sweep,
};

use super::connection::{Connection, Dialect};
use super::param::Param;
use super::row::Row;
use super::table::{Tuple, following, placeholders};
use super::{assocs, log, objects};
use crate::{Result, StoreError};

/// Room for the largest object.
const PAGE_BYTES: usize = 2 << 20;
const LISTS_AT_ONCE: usize = 512;

pub async fn page(connection: &mut Connection, catalog: &Catalog, scan: Scan) -> Result<Scanned> {
    // Fail if the shard is not in this database, where it would otherwise look empty.
    log::positions(connection, &[scan.shard].into()).await?;
    connection.limit_reads(PAGE_BYTES);
    let (mut scanner, limit) =
        (Scanner { connection, catalog, shard: scan.shard }, scan.limit as usize);
    let mut page = Scanned::default();
    match scan.sweep {
        Sweep::Objects { only, after } => {
            page.objects = scanner.objects(only, after, limit).await?
        }
        Sweep::Assocs { only: Some(atype), after } => {
            page.assocs = scanner.assocs_of(atype, after, limit).await?
        }
        Sweep::Assocs { only: None, after } => {
            let after = after.map(|key| {
                vec![key.list.id1.into(), key.list.atype.into(), Param::Ranked(key.id2)]
            });
            let condition = following(
                scanner.connection.dialect(),
                &["id1", "atype", "id2"],
                after.unwrap_or_default(),
            );
            page.assocs = scanner.assocs(condition, limit).await?;
        }
    }
    Ok(page)
}

struct Scanner<'a> {
    connection: &'a mut Connection,
    catalog: &'a Catalog,
    shard: Shard,
}

impl Scanner<'_> {
    /// The hint for a table's index by type, which a database has once it is finalized.
    fn by_type(&self, table: &str) -> String {
        match self.connection.dialect() {
            _ if self.catalog.level < FeatureLevel::JOBS => String::new(),
            Dialect::MySql => format!("FORCE INDEX ({table}_by_type)"),
            Dialect::Sqlite => format!("INDEXED BY {table}_by_type"),
        }
    }

    /// `select` ends with the table, and `order` with the columns to sort by.
    async fn rows<T: Send>(
        &mut self,
        (select, order): (String, &str),
        (condition, params): (String, Tuple<'static>),
        limit: usize,
        convert: fn(&Row) -> Result<T>,
    ) -> Result<Vec<T>> {
        let sql = format!("{select} WHERE shard = ? {condition} ORDER BY {order} LIMIT ?");
        let params = [vec![self.shard.into()], params, vec![Param::Int(limit as i64)]].concat();
        self.connection.select(&sql, &params, convert).await
    }

    async fn objects(
        &mut self,
        only: Option<Otype>,
        after: Option<Id>,
        limit: usize,
    ) -> Result<Vec<Object>> {
        let dialect = self.connection.dialect();
        let (mut condition, params) =
            following(dialect, &["id"], Vec::from_iter(after.map(Into::into)));
        condition.extend(only.map(|otype| format!(" AND otype = {}", otype.0)));
        let hint = only.map_or(dialect.by_primary_key().into(), |_| self.by_type("tao_objects"));
        let select = (format!("SELECT id FROM tao_objects {hint}"), "id");
        let ids =
            self.rows(select, (condition, params), limit, |row| Ok(Id(row.unsigned(0)?))).await?;
        let mut found =
            objects::load(self.connection, self.catalog, &ids.iter().copied().collect()).await?;
        let objects: Option<_> = ids.iter().map(|id| found.remove(id)).collect();
        objects.ok_or_else(|| StoreError::Fault("an object is stored under the wrong shard".into()))
    }

    async fn assocs(
        &mut self,
        condition: (String, Tuple<'static>),
        limit: usize,
    ) -> Result<Vec<(ListKey, Assoc)>> {
        let (hint, columns) =
            (self.connection.dialect().by_primary_key(), assocs::ASSOCS.columns());
        let select = (format!("SELECT {columns} FROM tao_assocs {hint}"), "id1, atype, id2");
        self.rows(select, condition, limit, |row| {
            assocs::keyed_assoc(row).map(|(key, assoc)| (key.list, assoc))
        })
        .await
    }

    /// Reads the rest of the last list, and then as many further lists as fill the page.
    async fn assocs_of(
        &mut self,
        atype: Atype,
        after: Option<AssocKey>,
        limit: usize,
    ) -> Result<Vec<(ListKey, Assoc)>> {
        let (mut page, mut last) = (Vec::new(), after.map(|key| key.list.id1));
        if let Some(AssocKey { list, id2 }) = after {
            let params = vec![list.id1.into(), atype.into(), Param::Ranked(id2)];
            page = self
                .assocs(("AND id1 = ? AND atype = ? AND id2 > ?".into(), params), limit)
                .await?;
        }
        while page.len() < limit {
            let (wanted, dialect) = (limit - page.len(), self.connection.dialect());
            let (mut condition, params) =
                following(dialect, &["id1"], Vec::from_iter(last.map(Into::into)));
            condition += &format!(" AND atype = {}", atype.0);
            let select =
                (format!("SELECT id1 FROM tao_counts {}", self.by_type("tao_counts")), "id1");
            let most = wanted.min(LISTS_AT_ONCE);
            let id1s = self
                .rows(select, (condition, params), most, |row| Ok(Id(row.unsigned(0)?)))
                .await?;
            if !id1s.is_empty() {
                let condition =
                    format!("AND id1 IN {} AND atype = {}", placeholders(id1s.len()), atype.0);
                page.extend(
                    self.assocs((condition, id1s.iter().map(|&id1| id1.into()).collect()), wanted)
                        .await?,
                );
            }
            last = id1s.get(most - 1).copied();
            if last.is_none() {
                break;
            }
        }
        Ok(page)
    }
}
