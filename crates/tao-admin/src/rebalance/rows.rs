//! How a shard's rows in one table are copied, compared and deleted.

use std::collections::BTreeMap;
use std::hash::{DefaultHasher, Hash, Hasher};

use tao_model::{Kind, Shard};

use tao_store::sql::connection::{Connection, Dialect};
use tao_store::sql::param::Param;
use tao_store::sql::row::Row;
use tao_store::sql::table::{Suffix, Table, Tuple, following};
use tao_store::{Result, StoreError};

const PAGE_ROWS: usize = 4096;
const PAGE_BYTES: usize = 8 << 20;

#[derive(Clone, Copy)]
pub enum Cell {
    Unsigned,
    Ranked,
    Int,
    Float,
    Text,
    Blob,
}

/// A table whose key starts with the shard.
pub struct Sharded {
    name: String,
    /// The key, and then the values.
    pub columns: Vec<(String, Cell)>,
    key_len: usize,
}

impl From<Kind> for Cell {
    fn from(kind: Kind) -> Self {
        match kind {
            Kind::String | Kind::Json => Self::Text,
            Kind::Int | Kind::Time | Kind::Bool => Self::Int,
            Kind::Float => Self::Float,
            Kind::Bytes => Self::Blob,
        }
    }
}

/// A walk over one shard's rows of a table.
pub struct Walk<'a> {
    table: &'a Sharded,
    shard: Shard,
    /// The key of the last row, without its shard. `None` once the walk has ended.
    after: Option<Tuple<'static>>,
    limit: usize,
}

impl Sharded {
    pub fn new(name: &str, key: &[(&str, Cell)], values: &[(&str, Cell)]) -> Self {
        let columns = [("shard", Cell::Unsigned)].iter().chain(key).chain(values);
        let columns = columns.map(|(name, cell)| ((*name).to_owned(), *cell)).collect();
        Self { name: format!("`{name}`"), columns, key_len: 1 + key.len() }
    }

    fn names(&self) -> Vec<&str> {
        self.columns.iter().map(|(name, _)| name.as_str()).collect()
    }

    fn table<'a>(&'a self, names: &'a [&'a str]) -> Table<'a> {
        let (key, values) = names.split_at(self.key_len);
        Table { name: &self.name, key, values }
    }

    fn read(&self, row: &Row) -> Result<Tuple<'static>> {
        let cell = |(column, (_, cell)): (usize, &(String, Cell))| {
            Ok(match cell {
                _ if row.is_null(column)? => Param::Null,
                Cell::Unsigned => Param::Unsigned(row.unsigned(column)?),
                Cell::Ranked => Param::Ranked(row.ranked(column)?),
                Cell::Int => Param::Int(row.int(column)?),
                Cell::Float => Param::Float(row.get(column)?),
                Cell::Text => Param::Text(row.text(column)?.unwrap_or_default().into()),
                Cell::Blob => Param::Blob(row.blob(column)?.unwrap_or_default().to_vec().into()),
            })
        };
        self.columns.iter().enumerate().map(cell).collect()
    }

    /// Walks the shard's rows that follow the key `after`, or all of them if `after` is empty.
    pub fn walk(&self, shard: Shard, after: Tuple<'static>) -> Walk<'_> {
        Walk { table: self, shard, after: Some(after), limit: PAGE_ROWS }
    }

    pub async fn upsert(&self, to: &mut Connection, rows: Vec<Tuple<'_>>) -> Result<()> {
        self.table(&self.names()).upsert(to, rows).await
    }

    pub async fn delete(&self, at: &mut Connection, mut rows: Vec<Tuple<'_>>) -> Result<()> {
        rows.iter_mut().for_each(|row| row.truncate(self.key_len));
        self.table(&self.names()).delete(at, rows).await
    }

    /// The shards that have any row.
    pub async fn shards(&self, at: &mut Connection) -> Result<Vec<Shard>> {
        let (sql, mut found) = (
            format!("SELECT shard FROM {} WHERE shard > ? ORDER BY shard LIMIT 1", self.name),
            Vec::new(),
        );
        loop {
            let after = [Param::Int(found.last().map_or(-1, |last: &Shard| last.0.into()))];
            let Some(next) = at.select(&sql, &after, |row| row.small(0)).await?.pop() else {
                return Ok(found);
            };
            found.push(Shard(next));
        }
    }

    /// Copies the rows with these keys from `from` to `to`, deletions included, and verifies them.
    pub async fn copy_keys(
        &self,
        from: &mut Connection,
        to: &mut Connection,
        keys: Vec<Tuple<'static>>,
    ) -> Result<()> {
        let names = self.names();
        for keys in keys.chunks(128) {
            let select = async |at: &mut Connection| {
                self.table(&names)
                    .select(at, keys.to_vec(), Suffix::default(), |row| self.read(row))
                    .await
            };
            let rows = select(from).await?;
            let wanted = digest(&rows);
            self.apply_difference(select(to).await?, rows, to).await?;
            if digest(&select(to).await?) != wanted {
                return Err(self.differs());
            }
        }
        Ok(())
    }

    /// Makes `to` match `from` in the rows of `shards` that meet `condition`.
    pub async fn copy_where(
        &self,
        from: &mut Connection,
        to: &mut Connection,
        shards: &[Shard],
        condition: &str,
    ) -> Result<()> {
        let sql = format!(
            "SELECT {} FROM {} WHERE {} {condition}",
            self.names().join(", "),
            self.name,
            among(shards)
        );
        let (wanted, found) = tokio::try_join!(
            from.select(&sql, &[], |row| self.read(row)),
            to.select(&sql, &[], |row| self.read(row))
        )?;
        self.apply_difference(found, wanted, to).await
    }

    async fn apply_difference(
        &self,
        found: Vec<Tuple<'_>>,
        mut wanted: Vec<Tuple<'_>>,
        to: &mut Connection,
    ) -> Result<()> {
        let key = |row: &Tuple<'_>| format!("{:?}", &row[..self.key_len]);
        let mut stale: BTreeMap<_, _> = found.into_iter().map(|row| (key(&row), row)).collect();
        wanted.retain(|row| stale.remove(&key(row)).as_ref() != Some(row));
        self.delete(to, stale.into_values().collect()).await?;
        self.upsert(to, wanted).await
    }

    /// Fails unless both databases have the same rows for `shard`.
    pub async fn compare(
        &self,
        from: &mut Connection,
        to: &mut Connection,
        shard: Shard,
    ) -> Result<()> {
        let sum = async |at: &mut Connection| {
            let (mut walk, mut sum) = (self.walk(shard, Vec::new()), 0_u64);
            while let Some(rows) = walk.next(at).await? {
                sum = sum.wrapping_add(digest(&rows));
            }
            Ok::<_, StoreError>(sum)
        };
        let (ours, theirs) = tokio::try_join!(sum(from), sum(to))?;
        if ours == theirs { Ok(()) } else { Err(self.differs()) }
    }

    fn differs(&self) -> StoreError {
        StoreError::Conflict(format!("the copy of {} differs from the original", self.name))
    }
}

pub fn among(shards: &[Shard]) -> String {
    let numbers: Vec<_> = shards.iter().map(|shard| shard.0.to_string()).collect();
    format!("shard IN ({})", numbers.join(", "))
}

/// A hash of the rows that does not depend on their order.
fn digest(rows: &[Tuple<'_>]) -> u64 {
    let hash = |row: &Tuple<'_>| {
        let mut hasher = DefaultHasher::new();
        for cell in row {
            std::mem::discriminant(cell).hash(&mut hasher);
            match cell {
                Param::Null => {}
                Param::Int(n) => n.hash(&mut hasher),
                Param::Unsigned(n) => n.hash(&mut hasher),
                Param::Ranked(id) => id.hash(&mut hasher),
                Param::Float(x) => x.to_bits().hash(&mut hasher),
                Param::Text(text) => text.hash(&mut hasher),
                Param::Blob(bytes) => bytes.hash(&mut hasher),
            }
        }
        hasher.finish()
    };
    rows.iter().map(hash).fold(0, u64::wrapping_add)
}

impl Walk<'_> {
    pub fn has_ended(&self) -> bool {
        self.after.is_none()
    }

    /// The next page, which is never empty.
    pub async fn next(&mut self, at: &mut Connection) -> Result<Option<Vec<Tuple<'static>>>> {
        let Some(after) = self.after.take() else { return Ok(None) };
        let (table, names) = (self.table, self.table.names());
        let key = &names[1..table.key_len];
        let (condition, mut params) = following(at.dialect(), key, after);
        params.insert(0, self.shard.into());
        let hint = if at.dialect() == Dialect::MySql { "FORCE INDEX (PRIMARY)" } else { "" };
        let rows = loop {
            let sql = format!(
                "SELECT {} FROM {} {hint} WHERE shard = ? {condition} ORDER BY {} LIMIT {}",
                names.join(", "),
                table.name,
                key.join(", "),
                self.limit
            );
            at.limit_reads(PAGE_BYTES);
            let rows = at.select(&sql, &params, |row| table.read(row)).await;
            at.limit_reads(usize::MAX);
            match rows {
                Err(StoreError::TooLarge) if self.limit > 1 => self.limit /= 8,
                rows => break rows?,
            }
        };
        self.after = rows.get(self.limit - 1).map(|last| last[1..table.key_len].to_vec());
        Ok(Some(rows).filter(|rows| !rows.is_empty()))
    }
}
