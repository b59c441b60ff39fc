//! The table of an object type that has one: a column for each field, NULL where it is not set.

use std::collections::BTreeMap;

use tao_model::schema::{FieldRules, ObjectType};
use tao_model::{Catalog, FieldMap, Fields, Id, Kind, Object, Otype, Schema, Value};

use crate::sql::connection::{Connection, Dialect, Param};
use crate::sql::migrate::columns_of;
use crate::sql::row::Row;
use crate::sql::table::{Suffix, Table, Tuple};
use crate::{Result, StoreError};

const WIDTHS: Table = Table { name: "tao_widths", key: &["otype", "fields"], values: &[] };

pub struct TypedTable<'a> {
    otype: Otype,
    fields: &'a FieldRules,
    quoted_name: String,
    quoted_columns: Vec<String>,
}

/// The schema allows only letters, digits and `_` here. Quotes keep SQL's keywords usable.
fn quote(name: &str) -> String {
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
        let quoted_columns = fields.declared().map(|(name, _)| quote(name)).collect();
        Ok(table.as_deref().map(|table| Self {
            otype,
            fields,
            quoted_name: quote(table),
            quoted_columns,
        }))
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
        let rows = rows.await?;
        self.check_width(connection).await.map(|()| rows.into_iter().collect())
    }

    /// Comes after the rows are read, and closes this race:
    ///
    /// 1. A field is added to the schema, and one leader writes it.
    /// 2. Another has not heard yet, and reads the row without that column.
    /// 3. It caches the object, or writes it back to the log, and the field is missing for good.
    async fn check_width(&self, connection: &mut Connection) -> Result<()> {
        let sql = "SELECT 1 FROM tao_widths WHERE otype = ? AND fields > ? LIMIT 1";
        if connection.select(sql, &width(self.otype, self.fields), |_| Ok(())).await?.is_empty() {
            return Ok(());
        }
        Err(StoreError::Outdated)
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

fn width(otype: Otype, fields: &FieldRules) -> Tuple<'static> {
    vec![Param::Unsigned(otype.0.into()), Param::Unsigned(fields.declared().count() as u64)]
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
        (Dialect::MySql, Kind::Bool) => "TINYINT(1)",
        (Dialect::MySql, Kind::Bytes) => "MEDIUMBLOB",
        (Dialect::Sqlite, Kind::String) => "TEXT",
        (Dialect::Sqlite, Kind::Int | Kind::Bool) => "INTEGER",
        (Dialect::Sqlite, Kind::Float) => "REAL",
        (Dialect::Sqlite, Kind::Bytes) => "BLOB",
    }
}

/// Adds the tables and columns that `new` has and `old` lacks. Safe to repeat after a crash.
pub async fn create_tables(connection: &mut Connection, old: &Schema, new: &Schema) -> Result<()> {
    let typed =
        || new.object_types().iter().filter_map(|otype| Some((otype, otype.table.as_deref()?)));
    // MySQL cannot take DDL back, so every refusal comes before the first statement.
    let mut statements = Vec::new();
    for (otype, table) in typed() {
        statements.extend(ddl(connection, old.object_type(otype.number).ok(), otype, table).await?);
    }
    for statement in statements {
        connection.script(&statement).await?;
    }
    // After all DDL, so that they commit only together with a new schema.
    WIDTHS
        .upsert(connection, typed().map(|(otype, _)| width(otype.number, &otype.fields)).collect())
        .await
}

async fn ddl(
    connection: &mut Connection,
    old: Option<&ObjectType>,
    otype: &ObjectType,
    name: &str,
) -> Result<Vec<String>> {
    let (dialect, table) = (connection.dialect(), quote(name));
    let (existing, mut missing) = (columns_of(connection, name).await?, Vec::new());
    for (field, rule) in otype.fields.declared() {
        let wanted = column_type(dialect, rule.kind);
        let is_new = old.is_none_or(|old| old.fields.get(field).is_none());
        let is_wanted = |found: &str| wanted.to_lowercase().split([' ', '(']).next() == Some(found);
        match existing.get(&field.to_lowercase()) {
            None => missing.push(format!("{} {wanted}", quote(field))),
            Some(found) if is_new && !is_wanted(found) => {
                return Err(StoreError::Refused(format!(
                    "its table {name} already has a column {field}, of type {found}"
                )));
            }
            Some(_) => {}
        }
    }
    if existing.is_empty() {
        let (keys, options) = match dialect {
            Dialect::MySql => {
                ("shard SMALLINT UNSIGNED NOT NULL, id BIGINT UNSIGNED NOT NULL", "ENGINE = InnoDB")
            }
            Dialect::Sqlite => ("shard INTEGER NOT NULL, id INTEGER NOT NULL", "STRICT"),
        };
        let columns = [vec![keys.to_owned()], missing].concat().join(", ");
        return Ok(vec![format!(
            "CREATE TABLE {table} ({columns}, PRIMARY KEY (shard, id)) {options}"
        )]);
    }
    if old.is_none() {
        // Ours only if it is just what an interrupted start would have left.
        let has_keys = ["shard", "id"].iter().all(|key| existing.contains_key(*key));
        let rows =
            connection.select(&format!("SELECT 1 FROM {table} LIMIT 1"), &[], |_| Ok(())).await?;
        if !has_keys || !missing.is_empty() || !rows.is_empty() {
            return Err(StoreError::Refused(format!(
                "it already has a table {name}; give objects.{} another one",
                otype.name
            )));
        }
    }
    Ok(missing.iter().map(|column| format!("ALTER TABLE {table} ADD COLUMN {column}")).collect())
}
