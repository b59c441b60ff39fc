//! One open transaction on either driver, with parameters that hide the difference.
//!
//! SQL text here is only ever built from constants and from identifiers that the schema has
//! checked. Values are always bound.

use std::borrow::Cow;

use futures_util::{StreamExt, TryStreamExt};
use sqlx::mysql::MySqlArguments;
use sqlx::pool::PoolConnection;
use sqlx::query::Query;
use sqlx::sqlite::SqliteArguments;
use sqlx::{AssertSqlSafe, Executor, MySql, Sqlite};
use tao_model::{Atype, Id, Position, Sequence, Shard, seal};
use uuid::Uuid;

use super::row::{Cells, Row, SIGN_BIT};
use crate::{Result, StoreError};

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

    /// Ends a transaction that has only read or locked. Callers ask again and again for a shard that
    /// is moving, so that answer does not cost the connection.
    pub async fn end_with<T>(self, result: Result<T>) -> Result<T> {
        if let Ok(_) | Err(StoreError::Moving(_)) = result {
            self.commit().await?;
        }
        result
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
            let row = Row::new(cells);
            converted.push(convert(&row)?);
            self.budget_bytes =
                self.budget_bytes.checked_sub(row.bytes_read()).ok_or(StoreError::TooLarge)?;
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
