//! After the cut-over, writes the graph's changes to the old tables.
//!
//! A change only says which row to look at. The row is written as the graph has it now, so a repeat does no harm.

use std::collections::BTreeSet;
use std::time::Duration;

use anyhow::{Context, anyhow, bail, ensure};
use futures_util::TryStreamExt;
use futures_util::future::try_join_all;
use mysql_async::Value as Sql;
use mysql_async::prelude::Queryable;
use tao_client::{Change, ChangeKind, Reason, Types, Watch};
use tokio::time::timeout;

use crate::checkpoint::{Checkpoint, Phase, now_ms};
use crate::compare::Comparison;
use crate::item::{Item, Key, Row};
use crate::job::Job;
use crate::mapping::{Mapping, Table};
use crate::source::{Source, in_time, quoted};
use crate::writer::{HEARTBEAT, Writer};

const TRANSACTION_ROWS: usize = 200;

pub async fn back(job: &Job, mut resync: bool) -> anyhow::Result<()> {
    job.mapping(&mut job.source().await?).await?;
    let work = async |writer: &mut Writer<'_>| {
        let stored = writer.wait_for_turn(|it| it.phase != Phase::CutOver).await?;
        ensure!(
            stored.phase == Phase::CutOver,
            "the graph follows the source; run `tao sync cut-over` first"
        );
        writer.take(stored).await?;
        let mut source = job.source().await?;
        // The graph has made its own deletes, and its changes come in no order between rows.
        source.run("SET foreign_key_checks = 0").await?;
        let mapping = job.mapping(&mut source).await?;
        let mut tables = OldTables { source, mapping: &mapping, writer };
        if resync {
            tables.compare().await?;
        }
        resync = false;
        tables.follow().await.map_err(|error| match error.downcast_ref::<tao_client::Error>() {
            Some(lost) if lost.reason == Reason::HistoryLost => {
                anyhow!("{lost}; run `tao sync back --resync`")
            }
            _ => error,
        })
    };
    Writer::new(job).persist(work).await
}

struct OldTables<'a, 'b> {
    source: Source,
    mapping: &'a Mapping,
    writer: &'a mut Writer<'b>,
}

impl OldTables<'_, '_> {
    async fn compare(&mut self) -> anyhow::Result<()> {
        let (job, mapping) = (self.writer.job, self.mapping);
        let (watch, mut reader) = (job.client.checkpoint().await?, job.source().await?);
        for table in 0..mapping.tables.len() {
            let comparison = Comparison { client: &job.client, mapping, table };
            let mut write = async |items: Vec<Item>| {
                self.write(items.iter().map(|it| (table, it.key.row())).collect()).await
            };
            comparison.source(&mut reader, false, async |items, _| write(items).await).await?;
            comparison.graph(&mut reader, write).await?;
        }
        self.writer.save(Checkpoint { watch, ..self.writer.checkpoint.clone() }).await
    }

    async fn follow(&mut self) -> anyhow::Result<()> {
        let names = |is_join| {
            self.mapping
                .tables
                .iter()
                .filter(move |it| it.is_join() == is_join)
                .map(|it| &it.type_name)
        };
        let watch = Watch::new(Types::all().objects(names(false)).assocs(names(true)))
            .after(&self.writer.checkpoint.watch);
        let mut responses = self.writer.job.client.watch(watch).await?;
        let client = self.writer.job.client.retry_for(Duration::ZERO);
        tracing::info!("writing the graph's changes to the source");
        // A quiet watch may still be behind. So take a checkpoint from the graph now and then, and count
        // the source as synced to that moment once the watch has reached the checkpoint.
        let (mut asked_ms, mut latest) = (0, None::<String>);
        loop {
            if let Ok(response) = timeout(HEARTBEAT, responses.try_next()).await {
                let response = response?.context("the watch has ended")?;
                let rows = response.changes.iter().map(|it| self.row_of(it));
                self.write(rows.collect::<anyhow::Result<_>>()?).await?;
                // MySQL has committed these rows, so any later save may store this position.
                self.writer.checkpoint.watch = response.checkpoint;
            }
            let has_advanced = latest.take_if(|it| self.writer.checkpoint.covers(it)).is_some();
            if has_advanced {
                self.writer.checkpoint.synced_to_ms = asked_ms;
            }
            if latest.is_none() && now_ms().abs_diff(asked_ms) >= HEARTBEAT.as_millis() as u64 {
                // This fails while a database is down. The lag then grows, but the other rows go on.
                asked_ms = now_ms();
                let asked = timeout(2 * HEARTBEAT, client.checkpoint()).await;
                latest = asked.ok().and_then(Result::ok);
            }
            if has_advanced || self.writer.is_due() {
                self.writer.save(self.writer.checkpoint.clone()).await?;
            }
        }
    }

    fn row_of(&self, change: &Change) -> anyhow::Result<(usize, Key)> {
        let is_join = match change.kind {
            ChangeKind::ObjectWritten
            | ChangeKind::ObjectDeleted
            | ChangeKind::ObjectInvalidated => false,
            ChangeKind::AssocAdded | ChangeKind::AssocReplaced | ChangeKind::AssocDeleted => true,
            _ => bail!("a list of {} was repaired; run `tao sync back --resync`", change.type_name),
        };
        let table = self
            .mapping
            .tables
            .iter()
            .position(|it| it.type_name == change.type_name && it.is_join() == is_join);
        Ok((table.context("a type has been renamed")?, [change.id, change.id2]))
    }

    async fn write(&mut self, keys: BTreeSet<(usize, Key)>) -> anyhow::Result<()> {
        let (client, mapping) = (&self.writer.job.client, self.mapping);
        for keys in Vec::from_iter(keys).chunks(TRANSACTION_ROWS) {
            let rows =
                try_join_all(keys.iter().map(|&(table, key)| mapping.read_row(client, table, key)))
                    .await?;
            self.source.run("BEGIN").await?;
            // Deletes come first, since they free the values of unique indexes.
            let mut rows = Vec::from_iter(keys.iter().zip(rows));
            rows.sort_by_key(|(_, row)| row.is_some());
            for (&(table, key), row) in rows {
                self.write_with_rivals(table, key, row).await?;
            }
            // This fails if another process has taken over, whose newer rows must not be overwritten.
            self.writer
                .save(Checkpoint {
                    rows: self.writer.checkpoint.rows + keys.len() as u64,
                    ..self.writer.checkpoint.clone()
                })
                .await?;
            self.source.run("COMMIT").await?;
        }
        if self.writer.is_due() {
            self.writer.save(self.writer.checkpoint.clone()).await?;
        }
        Ok(())
    }

    /// A row that still has one of this row's unique values gives it up, and is then written too.
    async fn write_with_rivals(
        &mut self,
        table: usize,
        key: Key,
        row: Option<Row>,
    ) -> anyhow::Result<()> {
        let (of, mut waiting, mut written) =
            (&self.mapping.tables[table], vec![(key, row)], BTreeSet::new());
        while let Some((key, row)) = waiting.pop() {
            let changed = changed_columns(&mut self.source, of, key, row.as_ref())
                .await
                .with_context(|| of.describe(key))?;
            for (column, value) in changed
                .iter()
                .flat_map(|it| &it.values)
                .filter(|(column, _)| *column >= of.key_len && of.columns[*column].is_unique)
            {
                let name = quoted(&of.columns[*column].name);
                let rivals = self
                    .source
                    .select(of, &format!("{name} = ? FOR UPDATE"), vec![value.clone()])
                    .await?;
                for rival in rivals.iter().map(|it| of.key(it)).filter(|it| *it != key) {
                    ensure!(
                        !written.contains(&rival),
                        "{}: its {name} equals that of {} for MySQL; change one of them in the graph",
                        of.describe(key),
                        of.describe(rival)
                    );
                    let placeholder = if of.columns[*column].is_nullable {
                        Sql::NULL
                    } else {
                        rand::random_range(1 << 30..i32::MAX).into()
                    };
                    update(&mut self.source, of, rival, &[(*column, placeholder)])
                        .await
                        .with_context(|| of.describe(rival))?;
                    waiting.push((
                        rival,
                        self.mapping.read_row(&self.writer.job.client, table, rival).await?,
                    ));
                }
            }
            store(&mut self.source, of, key, changed).await.with_context(|| of.describe(key))?;
            written.insert(key);
        }
        Ok(())
    }
}

struct Changed {
    exists: bool,
    values: Vec<(usize, Sql)>,
}

/// Only the columns that differ are written, so the others keep what a field cannot hold, such as
/// microseconds. A column that cannot be NULL keeps its value or default if its field is not set.
async fn changed_columns(
    source: &mut Source,
    table: &Table,
    key: Key,
    row: Option<&Row>,
) -> anyhow::Result<Option<Changed>> {
    let Some(row) = row else { return Ok(None) };
    let old = source
        .select(table, &format!("{} FOR UPDATE", key_filter(table)), table.sql_key(key))
        .await?
        .pop();
    let (mut values, mut positions) = (Vec::new(), BTreeSet::new());
    for (index, column) in table
        .columns
        .iter()
        .enumerate()
        .filter(|(_, it)| !it.is_generated && positions.insert(it.position))
    {
        if (row[index].is_some() || column.is_nullable)
            && old.as_ref().is_none_or(|old| old[index] != row[index])
        {
            values.push((
                index,
                column
                    .conversion
                    .to_column(row[index].as_ref())
                    .map_err(|why| anyhow!("column {}: {why}", column.name))?,
            ));
        }
    }
    Ok(Some(Changed { exists: old.is_some(), values }))
}

fn key_filter(table: &Table) -> String {
    Vec::from_iter(
        table.columns[..table.key_len].iter().map(|it| format!("{} = ?", quoted(&it.name))),
    )
    .join(" AND ")
}

fn assignments(table: &Table, values: &[(usize, Sql)]) -> (String, Vec<Sql>) {
    let names =
        values.iter().map(|(column, _)| format!("{} = ?", quoted(&table.columns[*column].name)));
    (Vec::from_iter(names).join(", "), values.iter().map(|(_, value)| value.clone()).collect())
}

async fn update(
    source: &mut Source,
    table: &Table,
    key: Key,
    values: &[(usize, Sql)],
) -> anyhow::Result<()> {
    let (mut set, parameters) = assignments(table, values);
    // Naming a column keeps `ON UPDATE CURRENT_TIMESTAMP` from changing it.
    for column in table.columns.iter().filter(|it| {
        it.is_stamped
            && values.iter().all(|(index, _)| table.columns[*index].position != it.position)
    }) {
        set += &format!(", {0} = {0}", quoted(&column.name));
    }
    let sql = format!("UPDATE {} SET {set} WHERE {}", quoted(&table.name), key_filter(table));
    in_time(source.connection.exec_drop(sql, [parameters, table.sql_key(key)].concat())).await
}

async fn store(
    source: &mut Source,
    table: &Table,
    key: Key,
    changed: Option<Changed>,
) -> anyhow::Result<()> {
    let name = quoted(&table.name);
    match changed {
        None => {
            in_time(source.connection.exec_drop(
                format!("DELETE FROM {name} WHERE {}", key_filter(table)),
                table.sql_key(key),
            ))
            .await
        }
        Some(Changed { values, .. }) if values.is_empty() => Ok(()),
        Some(Changed { exists: true, values }) => update(source, table, key, &values).await,
        Some(Changed { exists: false, values }) => {
            let (set, parameters) = assignments(table, &values);
            in_time(
                source.connection.exec_drop(format!("INSERT INTO {name} SET {set}"), parameters),
            )
            .await
        }
    }
}
