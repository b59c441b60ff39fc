//! One open transaction on either driver.
//!
//! SQL text here is only ever built from constants and from identifiers that the schema has
//! checked. Values are always [parameters](super::param).

use std::sync::Arc;

use futures_util::TryStreamExt;
use sqlx::pool::PoolConnection;
use sqlx::{AssertSqlSafe, Either, Executor, Sqlite};

use super::locked_tables::Access;
use super::mysql_pool::Lent;
use super::mysql_pools::{Identity, MySqlPools};
use super::param::{self, Param};
use super::row::{Cells, Row};
use super::session::{IS_READ_ONLY, TransactionSql};
use crate::{Result, StoreError};

/// sqlx keeps a connection's buffer as large as the longest text that it has sent, unless it is told to
/// shrink it. With every connection of a pool, that can come to tens of MiB.
const KEPT_BUFFER_BYTES: usize = 512 << 10;

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Dialect {
    MySql,
    Sqlite,
}

pub enum Pooled {
    MySql(Lent, Arc<MySqlPools>),
    Sqlite(PoolConnection<Sqlite>),
}

/// SQL and its parameters.
pub type Statement<'a> = (&'a str, &'a [Param<'a>]);

/// A connection that is dropped before it commits or rolls back is closed instead of pooled, so a
/// cancelled future cannot hand an open transaction to the next user.
pub struct Connection {
    /// `None` once the transaction has ended.
    pooled: Option<Pooled>,
    mysql_pools: Option<Arc<MySqlPools>>,
    brackets: TransactionSql,
    has_begun: bool,
    /// How many more bytes of rows may be read.
    budget_bytes: usize,
    /// MySQL's number for the last error.
    pub last_error: Option<u16>,
}

impl Connection {
    /// MySQL gets the statements that begin the transaction together with the first that follows.
    pub async fn begin(pooled: Pooled, brackets: TransactionSql) -> Result<Self> {
        let mysql_pools = match &pooled {
            Pooled::MySql(_, pools) => Some(Arc::clone(pools)),
            Pooled::Sqlite(_) => None,
        };
        let (pooled, has_begun, budget_bytes) = (Some(pooled), false, usize::MAX);
        let mut connection =
            Self { pooled, mysql_pools, brackets, has_begun, budget_bytes, last_error: None };
        if connection.dialect() == Dialect::Sqlite {
            for sql in connection.brackets.begin.clone() {
                connection.script(&sql).await?;
            }
        }
        Ok(connection)
    }

    pub async fn commit(mut self) -> Result<()> {
        self.end("COMMIT").await
    }

    async fn end(&mut self, verb: &str) -> Result<()> {
        if !self.brackets.begin.is_empty() {
            self.script(&format!("{verb}{}", self.brackets.after)).await?;
        }
        match self.pooled.take().ok_or_else(has_ended)? {
            Pooled::MySql(lent, pools) => pools.release(lent),
            Pooled::Sqlite(_) => {}
        }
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
        if self.mysql_pools.is_some() { Dialect::MySql } else { Dialect::Sqlite }
    }

    fn mysql_pools(&self) -> Option<&Arc<MySqlPools>> {
        self.mysql_pools.as_ref()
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
        let Some(Pooled::Sqlite(pooled)) = &mut self.pooled else {
            return self.execute(sql, &[]).await;
        };
        let result = pooled.execute(AssertSqlSafe(sql)).await;
        result.map(drop).map_err(|error| self.failed(error))
    }

    pub async fn execute(&mut self, sql: &str, params: &[Param<'_>]) -> Result<()> {
        self.select(sql, params, |_| Ok(())).await.map(drop)
    }

    /// The first column of the first row, as text. It is empty if there is none.
    pub async fn text(&mut self, sql: &str, params: &[&str]) -> Result<String> {
        let params: Vec<_> = params.iter().map(|text| Param::Text((*text).into())).collect();
        let rows = self.select(sql, &params, |row| row.text(0)).await?;
        Ok(rows.into_iter().next().flatten().unwrap_or_default())
    }

    pub async fn select<T: Send>(
        &mut self,
        sql: &str,
        params: &[Param<'_>],
        mut convert: impl FnMut(&Row) -> Result<T> + Send,
    ) -> Result<Vec<T>> {
        let mut converted = Vec::new();
        let on_row = &mut |_, row: &Row| convert(row).map(|value| converted.push(value));
        self.run(&[(sql, params)], on_row).await.map_err(|(_, error)| error)?;
        Ok(converted)
    }

    /// Runs statements in order, in one round trip to MySQL, and stops at the first that fails.
    /// Each row, and the error, comes with the index of its statement.
    pub async fn run(
        &mut self,
        statements: &[Statement<'_>],
        on_row: &mut (dyn FnMut(usize, &Row) -> Result<()> + Send),
    ) -> Result<(), (usize, StoreError)> {
        let budget_bytes = &mut self.budget_bytes;
        let mut take = |index, cells| {
            let row = Row::new(cells);
            on_row(index, &row).map_err(|error| (index, error))?;
            let left = budget_bytes.checked_sub(row.bytes_read());
            left.map(|left| *budget_bytes = left).ok_or((index, StoreError::TooLarge))
        };
        let (index, error) = 'failed: {
            match self.pooled.as_mut().ok_or_else(|| (0, has_ended()))? {
                Pooled::MySql(lent, _) => {
                    let has_begun = std::mem::replace(&mut self.has_begun, true);
                    let begin = if has_begun { &[][..] } else { &self.brackets.begin };
                    let begin_only = begin.iter().map(|sql| (sql.as_str(), &[][..]));
                    let mut text = String::new();
                    for (sql, params) in begin_only.chain(statements.iter().copied()) {
                        text.extend((!text.is_empty()).then_some(";"));
                        param::append_mysql(&mut text, sql, params);
                    }
                    let is_large = text.len() > KEPT_BUFFER_BYTES;
                    let mut results = lent.connection.fetch_many(AssertSqlSafe(text));
                    let mut ended = 0_usize;
                    loop {
                        let index = ended.saturating_sub(begin.len());
                        match results.try_next().await {
                            Ok(Some(Either::Left(_))) => ended += 1,
                            Ok(Some(Either::Right(row))) => take(index, Cells::MySql(row))?,
                            Ok(None) => break,
                            Err(error) => break 'failed (index, error),
                        }
                    }
                    drop(results);
                    if is_large {
                        sqlx::Connection::shrink_buffers(&mut *lent.connection);
                    }
                }
                Pooled::Sqlite(pooled) => {
                    for (index, (sql, params)) in statements.iter().enumerate() {
                        let mut rows = pooled.fetch(param::bind_sqlite(sql, params));
                        while let Some(row) = rows.try_next().await.transpose() {
                            match row {
                                Ok(row) => take(index, Cells::Sqlite(row))?,
                                Err(error) => break 'failed (index, error),
                            }
                        }
                    }
                }
            }
            return Ok(());
        };
        Err((index, self.failed(error)))
    }
}

impl Drop for Connection {
    fn drop(&mut self) {
        match &mut self.pooled {
            None => {}
            Some(Pooled::MySql(lent, _)) => lent.connection.close_on_drop(),
            Some(Pooled::Sqlite(pooled)) => pooled.close_on_drop(),
        }
    }
}

fn has_ended() -> StoreError {
    StoreError::Fault("the transaction has been rolled back".into())
}
