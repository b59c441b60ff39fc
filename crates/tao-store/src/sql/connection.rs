//! One open transaction on either driver, with parameters and rows that hide the difference.
//!
//! SQL text here is only ever built from constants and from identifiers that the schema has
//! checked. Values are always bound.

use std::borrow::Cow;
use std::cell::Cell;

use futures_util::{StreamExt, TryStreamExt};
use sqlx::mysql::{MySqlArguments, MySqlRow};
use sqlx::pool::PoolConnection;
use sqlx::query::Query;
use sqlx::sqlite::{SqliteArguments, SqliteRow};
use sqlx::{AssertSqlSafe, Decode, Executor, MySql, Row as _, Sqlite, ValueRef};
use tao_model::{Atype, Fields, Id, Position, Sequence, Shard, seal, unseal};
use uuid::Uuid;

use crate::{Result, StoreError};

const SIGN_BIT: u64 = 1 << 63;
/// What a row takes in memory, beyond its text and blobs.
pub const ROW_BYTES: usize = 64;

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Dialect {
    MySql,
    Sqlite,
}

#[derive(Clone, Debug, PartialEq)]
pub enum Param<'a> {
    Null,
    Int(i64),
    Unsigned(u64),
    /// An id that the database must sort.
    Ranked(Id),
    Float(f64),
    Text(Cow<'a, str>),
    Blob(Cow<'a, [u8]>),
}

impl Param<'_> {
    pub fn sealed(payload: &[u8]) -> Self {
        Self::Blob(seal(payload).into())
    }
}

impl From<Uuid> for Param<'_> {
    fn from(uuid: Uuid) -> Self {
        Self::Blob(uuid.as_bytes().to_vec().into())
    }
}

macro_rules! unsigned_params {
    ($($name:ty),*) => {$(
        impl From<$name> for Param<'_> {
            fn from(value: $name) -> Self {
                Self::Unsigned(value.0.into())
            }
        }
    )*};
}
unsigned_params!(Id, Shard, Atype, Position, Sequence);

/// The statements that begin a transaction, and those that commit it.
pub type Brackets = [&'static str; 2];

pub enum Link {
    MySql(PoolConnection<MySql>),
    Sqlite(PoolConnection<Sqlite>),
}

/// Unless it commits, the connection is closed instead of pooled. So a dropped future cannot hand
/// an open transaction to the next user, and a server that turned read-only is not asked again.
pub struct Connection {
    link: Link,
    commit: &'static str,
    is_clean: bool,
    /// How many more bytes of rows may be read.
    budget_bytes: usize,
}

impl Connection {
    pub async fn begin(link: Link, [begin, commit]: Brackets) -> Result<Self> {
        let mut connection = Self { link, commit, is_clean: false, budget_bytes: usize::MAX };
        connection.script(begin).await?;
        Ok(connection)
    }

    pub async fn commit(mut self) -> Result<()> {
        self.script(self.commit).await?;
        self.is_clean = true;
        Ok(())
    }

    /// Commits, and closes the connection so that its lock and settings go with it.
    pub async fn finish_setup(mut self) -> Result<()> {
        self.script("COMMIT").await
    }

    pub fn dialect(&self) -> Dialect {
        match self.link {
            Link::MySql(_) => Dialect::MySql,
            Link::Sqlite(_) => Dialect::Sqlite,
        }
    }

    /// Makes reads fail with [`StoreError::TooLarge`] once they have brought this much.
    pub fn limit_reads(&mut self, bytes: usize) {
        self.budget_bytes = bytes;
    }

    /// Runs statements that take no parameters.
    pub async fn script(&mut self, sql: &str) -> Result<()> {
        match &mut self.link {
            Link::MySql(link) => link.execute(AssertSqlSafe(sql)).await.map(drop)?,
            Link::Sqlite(link) => link.execute(AssertSqlSafe(sql)).await.map(drop)?,
        }
        Ok(())
    }

    pub async fn execute(&mut self, sql: &str, params: &[Param<'_>]) -> Result<()> {
        match &mut self.link {
            Link::MySql(link) => link.execute(bind_mysql(sql, params)).await.map(drop)?,
            Link::Sqlite(link) => link.execute(bind_sqlite(sql, params)).await.map(drop)?,
        }
        Ok(())
    }

    pub async fn select<T>(
        &mut self,
        sql: &str,
        params: &[Param<'_>],
        mut convert: impl FnMut(&Row) -> Result<T>,
    ) -> Result<Vec<T>> {
        let mut rows = match &mut self.link {
            Link::MySql(link) => {
                link.fetch(bind_mysql(sql, params)).map_ok(Cells::MySql).left_stream()
            }
            Link::Sqlite(link) => {
                link.fetch(bind_sqlite(sql, params)).map_ok(Cells::Sqlite).right_stream()
            }
        };
        let mut converted = Vec::new();
        while let Some(cells) = rows.try_next().await? {
            let row = Row { cells, bytes_read: Cell::new(ROW_BYTES) };
            converted.push(convert(&row)?);
            self.budget_bytes =
                self.budget_bytes.checked_sub(row.bytes_read.get()).ok_or(StoreError::TooLarge)?;
        }
        Ok(converted)
    }
}

impl Drop for Connection {
    fn drop(&mut self) {
        match &mut self.link {
            _ if self.is_clean => {}
            Link::MySql(link) => link.close_on_drop(),
            Link::Sqlite(link) => link.close_on_drop(),
        }
    }
}

fn bind_mysql(sql: &str, params: &[Param<'_>]) -> Query<'static, MySql, MySqlArguments> {
    params.iter().fold(sqlx::query(AssertSqlSafe(sql)), |query, param| match param {
        Param::Null => query.bind(None::<&[u8]>),
        Param::Int(n) => query.bind(n),
        Param::Unsigned(n) | Param::Ranked(Id(n)) => query.bind(n),
        Param::Float(x) => query.bind(x),
        Param::Text(text) => query.bind(&**text),
        Param::Blob(bytes) => query.bind(&**bytes),
    })
}

fn bind_sqlite(sql: &str, params: &[Param<'_>]) -> Query<'static, Sqlite, SqliteArguments> {
    params.iter().fold(sqlx::query(AssertSqlSafe(sql)), |query, param| match param {
        Param::Null => query.bind(None::<&[u8]>),
        Param::Int(n) => query.bind(n),
        Param::Unsigned(n) => query.bind(n.cast_signed()),
        Param::Ranked(id) => query.bind((id.0 ^ SIGN_BIT).cast_signed()),
        Param::Float(x) => query.bind(x),
        Param::Text(text) => query.bind(&**text),
        Param::Blob(bytes) => query.bind(&**bytes),
    })
}

enum Cells {
    MySql(MySqlRow),
    Sqlite(SqliteRow),
}

pub struct Row {
    cells: Cells,
    bytes_read: Cell<usize>,
}

impl Row {
    /// Unchecked, because the servers disagree on how they label text and computed columns.
    pub fn get<'r, T: Decode<'r, MySql> + Decode<'r, Sqlite>>(
        &'r self,
        column: usize,
    ) -> Result<T> {
        Ok(match &self.cells {
            Cells::MySql(row) => row.try_get_unchecked(column)?,
            Cells::Sqlite(row) => row.try_get_unchecked(column)?,
        })
    }

    pub fn is_null(&self, column: usize) -> Result<bool> {
        Ok(match &self.cells {
            Cells::MySql(row) => row.try_get_raw(column)?.is_null(),
            Cells::Sqlite(row) => row.try_get_raw(column)?.is_null(),
        })
    }

    pub fn int(&self, column: usize) -> Result<i64> {
        self.get(column)
    }

    pub fn unsigned(&self, column: usize) -> Result<u64> {
        Ok(match &self.cells {
            Cells::MySql(row) => row.try_get_unchecked(column)?,
            Cells::Sqlite(_) => self.int(column)?.cast_unsigned(),
        })
    }

    pub fn small(&self, column: usize) -> Result<u16> {
        let number = self.unsigned(column)?;
        number.try_into().map_err(|_| StoreError::Fault(format!("{number} is not a shard or type")))
    }

    pub fn ranked(&self, column: usize) -> Result<Id> {
        let flip = if let Cells::Sqlite(_) = self.cells { SIGN_BIT } else { 0 };
        Ok(Id(self.unsigned(column)? ^ flip))
    }

    pub fn blob(&self, column: usize) -> Result<Option<&[u8]>> {
        let blob: Option<&[u8]> = self.get(column)?;
        self.bytes_read.update(|bytes| bytes + blob.map_or(0, <[u8]>::len));
        Ok(blob)
    }

    pub fn uuid(&self, column: usize) -> Result<Uuid> {
        let uuid = self.blob(column)?.and_then(|bytes| Uuid::from_slice(bytes).ok());
        uuid.ok_or_else(|| StoreError::Fault("a stored id is not 16 bytes long".into()))
    }

    pub fn text(&self, column: usize) -> Result<Option<String>> {
        let text = self.blob(column)?.map(|bytes| String::from_utf8(bytes.to_vec()));
        text.transpose().map_err(|error| StoreError::Fault(error.to_string()))
    }

    /// Checked here, once, because caches copy these bytes into replies without looking.
    pub fn fields(&self, column: usize) -> Result<Option<Fields>> {
        let Some(stored) = self.blob(column)? else { return Ok(None) };
        let fields = Fields::from_encoded(unseal(stored)?.to_vec());
        fields.decode()?;
        Ok(Some(fields))
    }
}
