//! The table of an object type that has one: a column for each field, NULL where it is not set.

use std::collections::BTreeMap;

use tao_model::schema::{FieldRules, ObjectType};
use tao_model::{Catalog, FieldMap, Fields, Id, Kind, Object, Otype, Schema, Value};

use crate::sql::connection::{Connection, Dialect, Param, Row};
use crate::sql::migrate::columns_of;
use crate::sql::table::{Suffix, Table, Tuple};
use crate::{Result, StoreError};

pub struct TypedTable<'a> {
    fields: &'a FieldRules,
    quoted_name: String,
    quoted_columns: Vec<String>,
}

/// The schema allows only letters, digits and `_` here. Quotes keep SQL's keywords usable.
fn quote(name: &str) -> String {
    format!("`{name}`")
}

fn object_type(catalog: &Catalog, otype: Otype) -> Result<&ObjectType> {
    catalog.schema.object_type(otype).map_err(|error| StoreError::Unavailable(error.message))
}

impl<'a> TypedTable<'a> {
    pub fn name(catalog: &Catalog, otype: Otype) -> Result<Option<&str>> {
        Ok(object_type(catalog, otype)?.table.as_deref())
    }

    pub fn of(catalog: &'a Catalog, otype: Otype) -> Result<Option<Self>> {
        let ObjectType { fields, table, .. } = object_type(catalog, otype)?;
        let quoted_columns = fields.declared().map(|(name, _)| quote(name)).collect();
        Ok(table.as_deref().map(|table| Self { fields, quoted_name: quote(table), quoted_columns }))
    }

    pub async fn load(
        &self,
        connection: &mut Connection,
        keys: Vec<Tuple<'_>>,
    ) -> Result<BTreeMap<Id, Fields>> {
        let columns = self.columns();
        let rows = self.table(&columns).select(connection, keys, Suffix::default(), |row| {
            let mut map = FieldMap::new();
            for (column, (name, rule)) in (2..).zip(self.fields.declared()) {
                map.extend(value(row, column, rule.kind)?.map(|value| (name.to_owned(), value)));
            }
            Ok((Id(row.unsigned(1)?), Fields::encode(map)))
        });
        Ok(rows.await?.into_iter().collect())
    }

    pub async fn save(
        &self,
        connection: &mut Connection,
        deleted: Vec<Tuple<'_>>,
        written: Vec<(Tuple<'_>, &Object)>,
    ) -> Result<()> {
        let mut rows = Vec::new();
        for (mut row, object) in written {
            let mut map = object.fields.decode()?;
            row.extend(
                self.fields.declared().map(|(name, _)| map.remove(name).map_or(Param::Null, param)),
            );
            rows.push(row);
        }
        let columns = self.columns();
        self.table(&columns).delete(connection, deleted).await?;
        self.table(&columns).upsert(connection, rows).await
    }

    fn columns(&self) -> Vec<&str> {
        self.quoted_columns.iter().map(String::as_str).collect()
    }

    fn table<'t>(&'t self, columns: &'t [&'t str]) -> Table<'t> {
        Table { name: &self.quoted_name, key: &["shard", "id"], values: columns }
    }
}

fn value(row: &Row, column: usize, kind: Kind) -> Result<Option<Value>> {
    Ok(match kind {
        Kind::String => row.text(column)?.map(Value::String),
        Kind::Int => row.get::<Option<_>>(column)?.map(Value::Int),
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

fn column_type(dialect: Dialect, kind: Kind) -> &'static str {
    match (dialect, kind) {
        (Dialect::MySql, Kind::String) => "MEDIUMTEXT CHARACTER SET utf8mb4 COLLATE utf8mb4_bin",
        (Dialect::MySql, Kind::Int) => "BIGINT",
        (Dialect::MySql, Kind::Float) => "DOUBLE",
        (Dialect::MySql, Kind::Bool) => "BOOLEAN",
        (Dialect::MySql, Kind::Bytes) => "MEDIUMBLOB",
        (Dialect::Sqlite, Kind::String) => "TEXT",
        (Dialect::Sqlite, Kind::Int | Kind::Bool) => "INTEGER",
        (Dialect::Sqlite, Kind::Float) => "REAL",
        (Dialect::Sqlite, Kind::Bytes) => "BLOB",
    }
}

/// Adds the tables and columns that `new` has and `old` lacks. Safe to repeat after a crash.
pub async fn create_tables(connection: &mut Connection, old: &Schema, new: &Schema) -> Result<()> {
    let dialect = connection.dialect();
    let (keys, options) = match dialect {
        Dialect::MySql => {
            ("shard SMALLINT UNSIGNED NOT NULL, id BIGINT UNSIGNED NOT NULL", "ENGINE = InnoDB")
        }
        Dialect::Sqlite => ("shard INTEGER NOT NULL, id INTEGER NOT NULL", "STRICT"),
    };
    for otype in new.object_types() {
        let Some(name) = &otype.table else { continue };
        let (table, existing) = (quote(name), columns_of(connection, name).await?);
        let missing =
            otype.fields.declared().filter(|(field, _)| !existing.contains(&field.to_lowercase()));
        let missing = missing
            .map(|(field, rule)| format!("{} {}", quote(field), column_type(dialect, rule.kind)));
        let missing: Vec<_> = missing.collect();

        if existing.is_empty() {
            let columns = [vec![keys.to_owned()], missing].concat().join(", ");
            connection
                .script(&format!(
                    "CREATE TABLE {table} ({columns}, PRIMARY KEY (shard, id)) {options}"
                ))
                .await?;
        } else if old.object_type(otype.number).is_ok() {
            for column in missing {
                connection.script(&format!("ALTER TABLE {table} ADD COLUMN {column}")).await?;
            }
        } else {
            // Ours only if it is just what an interrupted start would have left.
            let has_keys =
                ["shard", "id"].iter().all(|key| existing.iter().any(|column| column == key));
            let rows = connection
                .select(&format!("SELECT 1 FROM {table} LIMIT 1"), &[], |_| Ok(()))
                .await?;
            if !has_keys || !missing.is_empty() || !rows.is_empty() {
                return Err(StoreError::Refused(format!(
                    "it already has a table {name}; give objects.{} another one",
                    otype.name
                )));
            }
        }
    }
    Ok(())
}
