//! Reads the source's binary log, and fails at any event whose effect on the synced tables it cannot tell.

use std::collections::VecDeque;

use anyhow::{Context, bail, ensure};
use futures_util::StreamExt;
use mysql_async::binlog::RowsEventFlags;
use mysql_async::binlog::events::{EventData, RowsEventData};
use mysql_async::binlog::row::BinlogRow;
use mysql_async::{BinlogStream, BinlogStreamRequest, Sid};

use crate::failure::Again;
use crate::gtid::{Gtid, GtidSet};
use crate::item::Row;
use crate::mapping::{Mapping, Table};
use crate::source::{Source, in_time};
use crate::statement::{self, Statement};
use crate::value;

/// MySQL's error for a log that it cannot send.
const LOG_MISSING: u16 = 1236;

pub enum Entry {
    Begin {
        gtid: Gtid,
        committed_ms: i64,
    },
    Row(RowChange),
    /// A table's definition may have changed.
    Altered,
    End,
}

pub struct RowChange {
    pub table: usize,
    pub before: Option<Row>,
    pub after: Option<Row>,
    /// False if the session had turned foreign keys off.
    pub cascades: bool,
}

pub struct Log {
    stream: BinlogStream,
    database: String,
    ready: VecDeque<Entry>,
    is_in_transaction: bool,
    is_xa: bool,
    /// How many XA transactions have been prepared since the log was opened, and have not ended.
    prepared: u64,
    /// A synced table that the present transaction has written.
    written: Option<String>,
}

impl Log {
    /// Starts with the first transaction that is not in `executed`.
    pub async fn open(
        Source { connection, database }: Source,
        executed: &GtidSet,
    ) -> anyhow::Result<Self> {
        let origins = executed.parts().map(|it| it.parse()).collect::<Result<Vec<Sid<'_>>, _>>()?;
        // Each reader needs a server id of its own, or MySQL drops the other one.
        let request = BinlogStreamRequest::new(rand::random_range(1 << 31..u32::MAX))
            .with_gtid()
            .with_gtid_set(origins);
        let stream = in_time(connection.get_binlog_stream(request))
            .await
            .context("cannot read the log, which needs the grant REPLICATION SLAVE")?;
        Ok(Self {
            stream,
            database,
            ready: VecDeque::new(),
            is_in_transaction: false,
            is_xa: false,
            prepared: 0,
            written: None,
        })
    }

    /// Dropping the future loses no entry.
    pub async fn next(&mut self, mapping: &Mapping) -> anyhow::Result<Entry> {
        loop {
            if let Some(entry) = self.ready.pop_front() {
                return Ok(entry);
            }
            let event =
                match self.stream.next().await.ok_or(Again("the source has ended the log"))? {
                    Err(mysql_async::Error::Server(error)) if error.code == LOG_MISSING => {
                        bail!(
                            "the source no longer has the log that follows the checkpoint, for \
                             any table ({}); keep its logs longer",
                            error.message
                        )
                    }
                    // The library reports an event that it cannot parse as an I/O error, which would be retried for ever.
                    Err(mysql_async::Error::Io(mysql_async::IoError::Io(error)))
                        if error.kind() == std::io::ErrorKind::InvalidData =>
                    {
                        bail!("the log cannot be read: {error}")
                    }
                    event => event?,
                };
            match event.read_data().context("the log cannot be read")? {
                Some(data) => self.take(data, mapping)?,
                None => bail!(
                    "the log has an event of the unknown type {}",
                    event.header().event_type_raw()
                ),
            }
        }
    }

    fn take(&mut self, event: EventData<'_>, mapping: &Mapping) -> anyhow::Result<()> {
        match event {
            EventData::GtidEvent(event) => {
                let tag = event.tag().map_or(String::new(), |tag| format!(":{}", tag.as_str()));
                let gtid = Gtid {
                    origin: format!("{}{tag}", uuid::Uuid::from_bytes(event.sid())),
                    number: event.gno(),
                };
                (self.is_in_transaction, self.is_xa, self.written) = (false, false, None);
                self.ready.push_back(Entry::Begin {
                    gtid,
                    committed_ms: (event.original_commit_timestamp() / 1000).cast_signed(),
                });
            }
            EventData::XidEvent(_) => self.ready.push_back(Entry::End),
            EventData::XaPrepareLogEvent(event) => {
                // The first byte is 1 if it commits in one phase.
                self.prepared += u64::from(event.first() == Some(&0));
                self.ready.push_back(Entry::End);
            }
            EventData::QueryEvent(event) => {
                self.statement(&event.query(), &event.schema(), mapping)?
            }
            EventData::ExecuteLoadQueryEvent(event) => {
                self.statement(&event.query(), &event.schema(), mapping)?
            }
            EventData::RowsEvent(event) => self.rows(&event, mapping)?,
            EventData::AnonymousGtidEvent(_) => {
                bail!("the log has a transaction without a GTID; keep gtid_mode = ON")
            }
            EventData::IncidentEvent(_) => {
                bail!("the source reports that its log lacks some changes, in any table")
            }
            _ => {}
        }
        Ok(())
    }

    fn statement(&mut self, sql: &str, current: &str, mapping: &Mapping) -> anyhow::Result<()> {
        let tables = Vec::from_iter(mapping.tables.iter().map(|it| &*it.name));
        let statement = statement::judge(
            sql,
            &self.database,
            current.eq_ignore_ascii_case(&self.database),
            &tables,
        );
        match (&statement, &self.written) {
            (Statement::Harmful(why), _) => bail!("{why}"),
            (Statement::Rollback { .. }, Some(table)) => bail!(
                "table {table}: logged rows were rolled back; use only InnoDB tables in one \
                 transaction"
            ),
            (Statement::Begin | Statement::BeginXa, _) => {
                (self.is_in_transaction, self.is_xa) = (true, statement == Statement::BeginXa)
            }
            (Statement::EndXa { commits: true }, _) if self.prepared == 0 => {
                bail!("an XA transaction from before the checkpoint has committed, in any table")
            }
            (Statement::EndXa { .. }, _) => self.prepared = self.prepared.saturating_sub(1),
            (Statement::Harmless, _) => self.ready.push_back(Entry::Altered),
            _ => {}
        }
        if !self.is_in_transaction
            || matches!(statement, Statement::Commit | Statement::Rollback { is_end: true })
        {
            self.ready.push_back(Entry::End);
        }
        Ok(())
    }

    fn rows(&mut self, event: &RowsEventData<'_>, mapping: &Mapping) -> anyhow::Result<()> {
        let map = self
            .stream
            .get_tme(event.table_id())
            .context("the log has rows of a table that it does not name")?;
        let name = if map.database_name() == self.database {
            map.table_name().into_owned()
        } else {
            format!("{}.{}", map.database_name(), map.table_name())
        };
        let table = mapping.tables.iter().position(|it| it.name == name);
        let cascades = !event.flags().contains(RowsEventFlags::NO_FOREIGN_KEY_CHECKS);
        let is_guarded = cascades && mapping.guards.watch(&name);
        if table.is_none() && !is_guarded {
            return Ok(());
        }
        let is_whole = [event.columns_before_image(), event.columns_after_image()]
            .into_iter()
            .flatten()
            .all(|columns| columns.all());
        ensure!(
            is_whole,
            "table {name}: the log lacks some of a row's columns; keep binlog_row_image = FULL in \
             every session"
        );
        ensure!(
            !self.is_xa,
            "table {name}: an XA transaction has written it, and its rows are logged before it \
             commits; do not use XA on it"
        );
        for images in event.rows(map) {
            let (before, after) =
                images.with_context(|| format!("table {name}: a logged row cannot be read"))?;
            match (before.as_ref().filter(|_| is_guarded), &after) {
                (Some(before), Some(after)) => mapping.guards.check(
                    &name,
                    Some(&|position| before.as_ref(position) != after.as_ref(position)),
                )?,
                (Some(_), None) => mapping.guards.check(&name, None)?,
                (None, _) => {}
            }
            if let Some(table) = table {
                let [before, after] = [before, after]
                    .map(|image| image.map(|it| convert(&mapping.tables[table], &it)).transpose());
                self.ready.push_back(Entry::Row(RowChange {
                    table,
                    before: before?,
                    after: after?,
                    cascades,
                }));
            }
        }
        self.written = Some(name);
        Ok(())
    }
}

fn convert(table: &Table, image: &BinlogRow) -> anyhow::Result<Row> {
    table.convert(|_, column| {
        value::from_log(
            &column.conversion.sql_type,
            image.as_ref(column.position).ok_or("the log lacks it")?.clone(),
        )
    })
}
