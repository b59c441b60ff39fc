//! An object type's own table. It has a column for each field, which is NULL if the field is unset.

use std::collections::BTreeMap;

use tao_model::schema::{FieldRules, ObjectType};
use tao_model::{Catalog, FieldMap, Fields, Id, Kind, Object, Otype, Value};

use crate::sql::connection::{Connection, Param};
use crate::sql::row::Row;
use crate::sql::table::{Suffix, Table, Tuple};
use crate::{Result, StoreError};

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
        let quoted_columns = fields.declared().map(|(name, _)| quote(name)).collect();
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

    /// With `max_bytes`, larger rows are left out.
    pub async fn load(
        &self,
        connection: &mut Connection,
        keys: Vec<Tuple<'_>>,
        max_bytes: Option<usize>,
    ) -> Result<BTreeMap<Id, Fields>> {
        let columns = self.columns();
        let condition = max_bytes.map(|max| format!("AND {} <= {max}", self.size()));
        let suffix = Suffix::sql(condition.as_deref().unwrap_or_default());
        let rows = self.table(&columns).select(connection, keys, suffix, |row| {
            let mut map = FieldMap::new();
            for (column, (name, rule)) in (2..).zip(self.fields.declared()) {
                map.extend(value(row, column, rule.kind)?.map(|value| (name.to_owned(), value)));
            }
            Ok((Id(row.unsigned(1)?), Fields::encode(map)))
        });
        let rows = rows.await?;
        self.check_width(connection).await.map(|()| rows.into_iter().collect())
    }

    /// Fails if a newer schema has added columns. It runs after the read, to close this race:
    ///
    /// 1. A field is added to the schema, and one leader writes it.
    /// 2. Another leader still has the old schema, and reads the row without that column.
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

pub fn width(otype: Otype, fields: &FieldRules) -> Tuple<'static> {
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
