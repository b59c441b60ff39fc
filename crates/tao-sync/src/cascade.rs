//! Applies a changed row together with what its foreign keys did to other rows, which the log leaves out.
//!
//! The graph, with the batch on top, is the source as it was just before the change. So the children are
//! found there. They are changed before their parent, so that a restart finds those that are left.

use tao_client::{Cursor, Value};

use crate::batch::{Batch, Change};
use crate::checkpoint::Checkpoint;
use crate::definition::Action;
use crate::failure::Again;
use crate::gtid::{Gtid, GtidSet};
use crate::item::{Key, Row, id_in};
use crate::log::RowChange;
use crate::mapping::{Link, Mapping};
use crate::writer::Writer;

const PAGE_CHILDREN: u32 = 500;

/// Turns changed rows into commits.
pub struct Applier<'a, 'b> {
    pub writer: &'a mut Writer<'b>,
    pub mapping: Mapping,
    pub batch: Batch,
    /// The transactions that have ended, and the time up to which they are all that the source has.
    pub executed: GtidSet,
    pub synced_to_ms: i64,
    /// The transaction that has begun, and how many of its logged rows are applied.
    pub open: Option<(Gtid, u64)>,
    /// Whether the graph may be ahead of the log, so that a parent's children cannot be told from it.
    pub may_be_ahead: bool,
}

impl Applier<'_, '_> {
    /// `path` has the rows whose change has led to this one.
    pub async fn apply(
        &mut self,
        RowChange { table, before, after, cascades }: RowChange,
        path: &mut Vec<(usize, Key)>,
    ) -> anyhow::Result<()> {
        let [old, new] =
            [&before, &after].map(|row| row.as_ref().map(|it| self.mapping.tables[table].key(it)));
        let removed = old.filter(|_| old != new);
        if let Some(key) = removed.filter(|_| cascades) {
            path.push((table, key));
            let links = self.mapping.tables.iter().enumerate().flat_map(|(child, it)| {
                it.links.iter().enumerate().map(move |(index, link)| (child, index, link.parent))
            });
            for (child, link, _) in Vec::from_iter(links.filter(|(.., parent)| *parent == table)) {
                Box::pin(self.cascade((child, link), key[0], new.map(|it| it[0]), path)).await?;
            }
            path.pop();
        }
        let items = self.mapping.changes(table, before.as_ref(), after.as_ref());
        if !items.is_empty() {
            self.push(Change { table, removed, written: new.zip(after), items }).await?;
        }
        Ok(())
    }

    /// Deals with the rows that refer to `parent`, which is deleted or gets the id `moved_to`.
    async fn cascade(
        &mut self,
        (table, link): (usize, usize),
        parent: u64,
        moved_to: Option<u64>,
        path: &mut Vec<(usize, Key)>,
    ) -> anyhow::Result<()> {
        let (of, client) = (&self.mapping.tables[table], &self.writer.job.client);
        let (&Link { column, on_delete, on_update, ref children, .. }, is_join) =
            (&of.links[link], of.is_join());
        let (action, list) =
            (if moved_to.is_some() { on_update } else { on_delete }, children.clone());
        let (mut keys, mut next) = (
            self.batch.keys_with(table, column, parent),
            Some(None::<Cursor>).filter(|_| action != Action::None),
        );
        while let Some(after) = next {
            let page = client.assoc_range_after(parent, &list, after, 0, PAGE_CHILDREN).await?;
            next = page.next().map(Some);
            keys.extend(page.assocs.iter().map(|it| match (is_join, column) {
                (false, _) => [it.id2, 0],
                (true, 0) => [parent, it.id2],
                (true, _) => [it.id2, parent],
            }));
            for key in std::mem::take(&mut keys)
                .into_iter()
                .filter(|key| !path.contains(&(table, *key)))
                .collect::<Vec<_>>()
            {
                let row = match self.batch.row(table, key) {
                    Some(row) => row.cloned(),
                    None if is_join && moved_to.is_none() => {
                        Some(self.mapping.tables[table].row_from(key, &Default::default()))
                    }
                    None => self.mapping.read_row(client, table, key).await?,
                };
                if let Some(before) = row.filter(|row| id_in(row, column) == Some(parent)) {
                    let after = (action == Action::SetNull || moved_to.is_some()).then(|| {
                        self.relinked(
                            table,
                            column,
                            &before,
                            moved_to.filter(|_| action == Action::Cascade),
                        )
                    });
                    self.check(table, column, after.is_some())?;
                    self.apply(
                        RowChange { table, before: Some(before), after, cascades: true },
                        path,
                    )
                    .await?;
                }
            }
        }
        Ok(())
    }

    /// A column may be both the key and a link, with a different offset for each.
    fn relinked(&self, table: usize, column: usize, row: &Row, parent: Option<u64>) -> Row {
        let columns = &self.mapping.tables[table].columns;
        let offset = |index: usize| columns[index].conversion.offset.unwrap_or(0);
        let id = |index| {
            parent.map(|id| {
                Value::Int(
                    id.wrapping_sub(offset(column)).wrapping_add(offset(index)).cast_signed(),
                )
            })
        };
        (0..row.len())
            .map(|index| {
                if columns[index].position == columns[column].position {
                    id(index)
                } else {
                    row[index].clone()
                }
            })
            .collect()
    }

    fn check(&self, table: usize, column: usize, is_update: bool) -> anyhow::Result<()> {
        if self.may_be_ahead {
            return Err(Again(
                "a cascade came at the moment of the snapshot, so the tables are compared again",
            )
            .into());
        }
        let of = &self.mapping.tables[table];
        let has_changed = |position| position == of.columns[column].position;
        self.mapping.guards.check(&of.name, is_update.then_some(&has_changed))
    }

    /// A transaction is split only if it does not fit in a commit of its own.
    async fn push(&mut self, change: Change) -> anyhow::Result<()> {
        if !self.batch.has_room_for(&change) && self.batch.has_ended() {
            self.flush().await?;
        }
        if !self.batch.has_room_for(&change) {
            self.batch.end_transaction();
            self.commit(self.open.as_ref().map(|(gtid, rows)| (gtid.to_string(), *rows))).await?;
        }
        self.batch.push(change);
        Ok(())
    }

    /// Commits the transactions that have ended.
    pub async fn flush(&mut self) -> anyhow::Result<()> {
        let is_open =
            |(gtid, _): &(String, u64)| gtid.parse().is_ok_and(|it| !self.executed.covers(&it));
        self.commit(self.writer.checkpoint.partial.clone().filter(is_open)).await
    }

    async fn commit(&mut self, partial: Option<(String, u64)>) -> anyhow::Result<()> {
        let (changes, stored) = (self.batch.take_ended(), self.writer.checkpoint.clone());
        let (executed, rows) = (self.executed.to_string(), stored.rows + changes.len() as u64);
        let items = Vec::from_iter(changes.into_iter().flat_map(|it| it.items));
        self.writer
            .advance(
                &self.mapping,
                &items,
                Checkpoint { executed, partial, rows, synced_to_ms: self.synced_to_ms, ..stored },
            )
            .await
    }
}
