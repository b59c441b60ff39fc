//! An object type's own table. It has a column for each field, which is NULL if the field is unset.

use std::collections::BTreeMap;
use std::time::Duration;

use tao_model::schema::{FieldRules, ObjectType};
use tao_model::{Catalog, FieldMap, Fields, Id, Kind, Object, Otype, Value, Version};

use crate::sql::connection::Connection;
use crate::sql::param::Param;
use crate::sql::row::Row;
use crate::sql::script::Script;
use crate::sql::table::{Suffix, Table, Tuple};
use crate::{Result, StoreError};

/// A query for an object that is larger than this is heavy.
pub const LIGHT_OBJECT_BYTES: usize = 16 << 10;

/// How the rows of types' own tables are read.
#[derive(Clone, Copy, PartialEq)]
pub enum Mode {
    Plain,
    /// Locks the rows, without waiting.
    Locking,
    /// Leaves large objects out. It needs no snapshot, since it also leaves out an object that has
    /// changed since its row in `tao_objects` was read.
    Light,
}

pub const WIDTHS: Table = Table { name: "tao_widths", key: &["otype", "fields"], values: &[] };

pub struct TypedTable<'a> {
    otype: Otype,
    fields: &'a FieldRules,
    quoted_name: String,
    quoted_columns: Vec<String>,
}

/// The schema allows only letters, digits and `_` here. Quotes keep SQL's keywords usable.
pub fn quote(name: &str) -> String {
    format!("`{name}`")
}

fn object_type(catalog: &Catalog, otype: Otype) -> Result<&ObjectType> {
    catalog.schema.object_type(otype).map_err(|_| StoreError::Outdated)
}

impl<'a> TypedTable<'a> {
    pub fn name(catalog: &Catalog, otype: Otype) -> Result<Option<&str>> {
        Ok(object_type(catalog, otype)?.table.as_deref())
    }

    pub fn of(catalog: &'a Catalog, otype: Otype) -> Result<Option<Self>> {
        let ObjectType { fields, table, .. } = object_type(catalog, otype)?;
        let quoted_columns = fields.columns().map(|(name, _)| quote(name)).collect();
        Ok(table.as_deref().map(|table| Self {
            otype,
            fields,
            quoted_name: quote(table),
            quoted_columns,
        }))
    }

    /// The SQL expression for a row's size in bytes.
    fn size(&self) -> String {
        let sizes = self.quoted_columns.iter().map(|it| format!(" + COALESCE(LENGTH({it}), 0)"));
        format!("0{}", sizes.collect::<String>())
    }

    pub async fn sizes(
        &self,
        connection: &mut Connection,
        keys: Vec<Tuple<'_>>,
    ) -> Result<BTreeMap<Id, usize>> {
        let size = |row: &Row| Ok((Id(row.unsigned(1)?), row.int(2)? as usize));
        let rows =
            self.table(&[&self.size()]).select(connection, keys, Suffix::default(), size).await?;
        Ok(rows.into_iter().collect())
    }

    /// Returns each object's fields. In [`Mode::Light`] they come with the object's version, which is
    /// 0 if the object has been deleted.
    ///
    /// The statement also looks for columns that a newer schema has added, to close this race:
    ///
    /// 1. A field is added to the schema, and one leader writes it.
    /// 2. Another leader still has the old schema, and reads the row without that column.
    /// 3. It caches the object, or writes it back to the log, and the field is missing for good.
    pub async fn load(
        &self,
        connection: &mut Connection,
        keys: &[Tuple<'_>],
        mode: Mode,
    ) -> Result<BTreeMap<Id, (Fields, Option<Version>)>> {
        let (name, otype, width) = (&self.quoted_name, self.otype.0, self.fields.width());
        let is_outdated = format!(
            "EXISTS (SELECT 1 FROM tao_widths WHERE tao_widths.otype = {otype} AND tao_widths.fields > {width})"
        );
        let version = format!(
            "COALESCE((SELECT tao_o.version FROM tao_objects tao_o WHERE tao_o.shard = {name}.shard AND tao_o.id = {name}.id), 0)"
        );
        let is_light = format!("AND {} <= {LIGHT_OBJECT_BYTES}", self.size());
        let (version, condition) =
            if mode == Mode::Light { (&*version, &*is_light) } else { ("NULL", "") };
        let columns = [vec![&*is_outdated, version], self.columns()].concat();

        let (mut script, mut found) = (Script::new(connection), BTreeMap::new());
        match mode {
            Mode::Locking => script.lock((), self.table(&columns), keys, Duration::ZERO),
            Mode::Plain | Mode::Light => {
                script.select((), self.table(&columns), keys, Suffix::sql(condition))
            }
        }
        let add = &mut |(), row: &Row| {
            if row.int(2)? != 0 {
                return Err(StoreError::Outdated);
            }
            let mut map = FieldMap::new();
            for (column, (name, kind)) in (4..).zip(self.fields.columns()) {
                map.extend(value(row, column, kind)?.map(|value| (name.to_owned(), value)));
            }
            let version = if mode == Mode::Light { Some(Version(row.unsigned(3)?)) } else { None };
            found.insert(Id(row.unsigned(1)?), (Fields::encode(map), version));
            Ok(())
        };
        script.read(connection, add).await.map(|()| found)
    }

    pub fn save<'s>(
        &self,
        script: &mut Script<'s>,
        deleted: &[Tuple<'s>],
        written: Vec<(Tuple<'s>, &Object)>,
    ) -> Result<()> {
        let mut rows = Vec::new();
        for (mut row, object) in written {
            let mut map = object.fields.decode()?;
            row.extend(
                self.fields.columns().map(|(name, _)| map.remove(name).map_or(Param::Null, param)),
            );
            // Another leader has planned this part of a commit, under a schema with more columns.
            if !map.is_empty() {
                return Err(StoreError::Outdated);
            }
            rows.push(row);
        }
        let columns = self.columns();
        script.delete(self.table(&columns), deleted);
        script.upsert(self.table(&columns), rows);
        Ok(())
    }

    fn columns(&self) -> Vec<&str> {
        self.quoted_columns.iter().map(String::as_str).collect()
    }

    fn table<'t>(&'t self, columns: &'t [&'t str]) -> Table<'t> {
        Table { name: &self.quoted_name, key: &["shard", "id"], values: columns }
    }
}

pub fn width(otype: Otype, fields: &FieldRules) -> Tuple<'static> {
    vec![Param::Unsigned(otype.0.into()), Param::Unsigned(fields.width() as u64)]
}

fn value(row: &Row, column: usize, kind: Kind) -> Result<Option<Value>> {
    Ok(match kind {
        Kind::String | Kind::Json => row.text(column)?.map(Value::String),
        Kind::Int | Kind::Time => row.get::<Option<_>>(column)?.map(Value::Int),
        Kind::Float => row.get::<Option<_>>(column)?.map(Value::Float),
        Kind::Bool => row.get::<Option<_>>(column)?.map(Value::Bool),
        Kind::Bytes => row.blob(column)?.map(|bytes| Value::Bytes(bytes.to_vec())),
    })
}

fn param(value: Value) -> Param<'static> {
    match value {
        Value::String(text) => Param::Text(text.into()),
        Value::Int(n) => Param::Int(n),
        Value::Float(x) => Param::Float(x),
        Value::Bool(flag) => Param::Int(flag.into()),
        Value::Bytes(bytes) => Param::Blob(bytes.into()),
    }
}
