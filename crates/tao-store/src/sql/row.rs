//! One row from either driver. It counts the bytes that are read from it.

use std::cell::Cell;

use sqlx::mysql::MySqlRow;
use sqlx::sqlite::SqliteRow;
use sqlx::{Decode, MySql, Row as _, Sqlite, ValueRef};
use tao_model::{Fields, Id, unseal};
use uuid::Uuid;

use crate::{Result, StoreError};

pub const SIGN_BIT: u64 = 1 << 63;
/// What a row takes in memory, beyond its text and blobs.
pub const ROW_BYTES: usize = 64;

pub enum Cells {
    MySql(MySqlRow),
    Sqlite(SqliteRow),
}

pub struct Row {
    cells: Cells,
    bytes_read: Cell<usize>,
}

impl Row {
    pub fn new(cells: Cells) -> Self {
        Self { cells, bytes_read: Cell::new(ROW_BYTES) }
    }

    pub fn bytes_read(&self) -> usize {
        self.bytes_read.get()
    }

    /// Skips sqlx's type check, because servers disagree on the types of text and computed columns.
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

    /// Validates the fields, because caches copy these bytes into replies without decoding them.
    pub fn fields(&self, column: usize) -> Result<Option<Fields>> {
        let Some(stored) = self.blob(column)? else { return Ok(None) };
        let fields = Fields::from_encoded(unseal(stored)?.to_vec());
        fields.decode()?;
        Ok(Some(fields))
    }
}
