//! Statements that take a round trip of their own. A [script](super::script) combines several.

use super::connection::Connection;
use super::row::Row;
use super::script::Script;
use super::table::{Suffix, Table, Tuple};
use crate::Result;

impl Table<'_> {
    /// The rows with the given distinct keys: key columns first, then the values.
    pub async fn select<T: Send>(
        self,
        connection: &mut Connection,
        keys: Vec<Tuple<'_>>,
        suffix: Suffix<'_>,
        mut convert: impl FnMut(&Row) -> Result<T> + Send,
    ) -> Result<Vec<T>> {
        let (mut script, mut rows) = (Script::new(connection), Vec::new());
        script.select((), self, &keys, suffix);
        script.read(connection, &mut |(), row| convert(row).map(|row| rows.push(row))).await?;
        Ok(rows)
    }

    pub async fn delete(self, connection: &mut Connection, keys: Vec<Tuple<'_>>) -> Result<()> {
        let mut script = Script::new(connection);
        script.delete(self, &keys);
        script.write(connection).await
    }

    /// See [`Script::insert`].
    pub async fn insert(self, connection: &mut Connection, rows: Vec<Tuple<'_>>) -> Result<()> {
        let mut script = Script::new(connection);
        script.insert(self, rows);
        script.write(connection).await
    }

    /// See [`Script::upsert`].
    pub async fn upsert(self, connection: &mut Connection, rows: Vec<Tuple<'_>>) -> Result<()> {
        let mut script = Script::new(connection);
        script.upsert(self, rows);
        script.write(connection).await
    }
}
