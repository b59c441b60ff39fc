//! One open transaction on either driver, with parameters that hide the difference.
//!
//! SQL text here is only ever built from constants and from identifiers that the schema has
//! checked. Values are always bound.

use std::borrow::Cow;
use std::sync::Arc;

use futures_util::{StreamExt, TryStreamExt};
use sqlx::mysql::MySqlArguments;
use sqlx::pool::PoolConnection;
use sqlx::query::Query;
use sqlx::sqlite::SqliteArguments;
use sqlx::{AssertSqlSafe, Executor, MySql, Sqlite};
use tao_model::{Atype, Id, Position, Sequence, Shard, seal};
use uuid::Uuid;

use super::locked_tables::Access;
use super::mysql_pools::{Identity, MySqlPools};
use super::row::{Cells, Row, SIGN_BIT};
use super::session::{IS_READ_ONLY, TransactionSql};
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

pub enum Pooled {
    MySql(PoolConnection<MySql>, Arc<MySqlPools>),
    Sqlite(PoolConnection<Sqlite>),
}

/// A connection that is dropped before it commits or rolls back is closed instead of pooled, so a
/// cancelled future cannot hand an open transaction to the next user.
pub struct Connection {
    pooled: Pooled,
    brackets: TransactionSql,
    has_ended: bool,
    /// How many more bytes of rows may be read.
    budget_bytes: usize,
    /// While it is set, reads by key lock their rows, and do not wait for any.
    pub locks_rows: bool,
    /// MySQL's number for the last error.
    pub last_error: Option<u16>,
}

impl Connection {
    pub async fn begin(pooled: Pooled, brackets: TransactionSql) -> Result<Self> {
        let begin = brackets.begin.clone();
        let mut connection = Self {
            pooled,
            brackets,
            has_ended: false,
            budget_bytes: usize::MAX,
            locks_rows: false,
            last_error: None,
        };
        if !begin.is_empty() {
            connection.script(&begin).await?;
        }
        Ok(connection)
    }

    pub async fn commit(mut self) -> Result<()> {
        self.end("COMMIT").await
    }

    async fn end(&mut self, verb: &str) -> Result<()> {
        if self.has_ended {
            return Err(StoreError::Fault("the transaction has been rolled back".into()));
        }
        if !self.brackets.begin.is_empty() {
            self.script(&format!("{verb}{}", self.brackets.after)).await?;
        }
        self.has_ended = true;
        Ok(())
    }

    /// Rolls back after a routine error, such as a lock or a moving shard, so that the connection
    /// returns to the pool instead of being closed.
    pub async fn roll_back_after<T>(&mut self, result: Result<T>) -> Result<T> {
        use StoreError::{Constraint, Duplicate, Locked, Moving};
        if let Err(Moving(_) | Locked(_) | Duplicate(_) | Constraint(_)) = result {
            self.end("ROLLBACK").await?;
        }
        result
    }

    /// Commits if the work has succeeded.
    pub async fn end_with<T>(mut self, result: Result<T>) -> Result<T> {
        let value = self.roll_back_after(result).await?;
        self.commit().await.map(|()| value)
    }

    /// Commits, and closes the connection so that its lock and settings go with it.
    pub async fn finish_setup(mut self) -> Result<()> {
        self.script("COMMIT").await
    }

    pub fn dialect(&self) -> Dialect {
        match self.pooled {
            Pooled::MySql(..) => Dialect::MySql,
            Pooled::Sqlite(_) => Dialect::Sqlite,
        }
    }

    fn mysql_pools(&self) -> Option<&Arc<MySqlPools>> {
        match &self.pooled {
            Pooled::MySql(_, pools) => Some(pools),
            Pooled::Sqlite(_) => None,
        }
    }

    /// Asks which server this connection has reached, and tells the pools.
    pub(super) async fn identity(&mut self) -> Result<Identity> {
        if self.dialect() == Dialect::Sqlite {
            return Ok(Identity::default());
        }
        let sql = format!("SELECT {IS_READ_ONLY}, CAST(@@server_id AS UNSIGNED)");
        let rows = self.select(&sql, &[], |row| {
            Ok(Identity { is_read_only: row.int(0)? != 0, server_id: row.unsigned(1)? })
        });
        let server = rows.await?.pop().unwrap_or_default();
        self.mysql_pools().inspect(|pools| pools.observe(server));
        Ok(server)
    }

    pub async fn is_read_only(&mut self) -> Result<bool> {
        Ok(self.identity().await?.is_read_only)
    }

    pub fn is_table_locked(&self, table: &str, access: Access) -> bool {
        self.mysql_pools().is_some_and(|pools| pools.locked_tables.contains(table, access))
    }

    pub fn watch_table(&self, table: &str, access: Access) {
        self.mysql_pools().inspect(|pools| pools.watch_locked_table(table, access));
    }

    fn failed(&mut self, error: sqlx::Error) -> StoreError {
        self.last_error = super::error_class::mysql_number(&error);
        self.mysql_pools().inspect(|pools| pools.note_failure(&error));
        error.into()
    }

    /// Makes reads fail with [`StoreError::TooLarge`] once their total size exceeds `bytes`.
    pub fn limit_reads(&mut self, bytes: usize) {
        self.budget_bytes = bytes;
    }

    /// Runs statements that take no parameters.
    pub async fn script(&mut self, sql: &str) -> Result<()> {
        let result = match &mut self.pooled {
            Pooled::MySql(pooled, _) => pooled.execute(AssertSqlSafe(sql)).await.map(drop),
            Pooled::Sqlite(pooled) => pooled.execute(AssertSqlSafe(sql)).await.map(drop),
        };
        result.map_err(|error| self.failed(error))
    }

    pub async fn execute(&mut self, sql: &str, params: &[Param<'_>]) -> Result<()> {
        let result = match &mut self.pooled {
            Pooled::MySql(pooled, pools) => {
                pooled.execute(bind_mysql(pools, sql, params)).await.map(drop)
            }
            Pooled::Sqlite(pooled) => pooled.execute(bind_sqlite(sql, params)).await.map(drop),
        };
        result.map_err(|error| self.failed(error))
    }

    /// The first column of the first row, as text. It is empty if there is none.
    pub async fn text(&mut self, sql: &str, params: &[&str]) -> Result<String> {
        let params: Vec<_> = params.iter().map(|text| Param::Text((*text).into())).collect();
        let rows = self.select(sql, &params, |row| row.text(0)).await?;
        Ok(rows.into_iter().next().flatten().unwrap_or_default())
    }

    pub async fn select<T>(
        &mut self,
        sql: &str,
        params: &[Param<'_>],
        mut convert: impl FnMut(&Row) -> Result<T>,
    ) -> Result<Vec<T>> {
        let mut rows = match &mut self.pooled {
            Pooled::MySql(pooled, pools) => {
                pooled.fetch(bind_mysql(pools, sql, params)).map_ok(Cells::MySql).left_stream()
            }
            Pooled::Sqlite(pooled) => {
                pooled.fetch(bind_sqlite(sql, params)).map_ok(Cells::Sqlite).right_stream()
            }
        };
        let mut converted = Vec::new();
        let error = loop {
            let row = match rows.try_next().await {
                Ok(Some(cells)) => Row::new(cells),
                Ok(None) => return Ok(converted),
                Err(error) => break error,
            };
            converted.push(convert(&row)?);
            self.budget_bytes =
                self.budget_bytes.checked_sub(row.bytes_read()).ok_or(StoreError::TooLarge)?;
        };
        drop(rows);
        Err(self.failed(error))
    }
}

impl Drop for Connection {
    fn drop(&mut self) {
        match &mut self.pooled {
            _ if self.has_ended => {}
            Pooled::MySql(pooled, _) => pooled.close_on_drop(),
            Pooled::Sqlite(pooled) => pooled.close_on_drop(),
        }
    }
}

fn bind_mysql(
    pools: &MySqlPools,
    sql: &str,
    params: &[Param<'_>],
) -> Query<'static, MySql, MySqlArguments> {
    let query = sqlx::query(AssertSqlSafe(sql)).persistent(pools.caches_statements());
    params.iter().fold(query, |query, param| match param {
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
