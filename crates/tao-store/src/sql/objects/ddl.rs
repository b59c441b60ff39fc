//! Creates and widens the tables of object types. Every step is safe to repeat after a crash.

use tao_model::schema::ObjectType;
use tao_model::{Id, Kind, Schema, Sharding};

use super::typed::{WIDTHS, quote, width};
use crate::sql::connection::{Connection, Dialect};
use crate::sql::locking;
use crate::sql::migrate::columns_of;
use crate::sql::param::Param;
use crate::{Result, StoreError};

/// The number of rows that are sampled to tell whether tao wrote an existing table.
const SAMPLE_ROWS: usize = 100;

fn column_type(dialect: Dialect, kind: Kind) -> &'static str {
    match (dialect, kind) {
        (Dialect::MySql, Kind::String | Kind::Json) => {
            "MEDIUMTEXT CHARACTER SET utf8mb4 COLLATE utf8mb4_bin"
        }
        (Dialect::MySql, Kind::Int | Kind::Time) => "BIGINT",
        (Dialect::MySql, Kind::Float) => "DOUBLE",
        (Dialect::MySql, Kind::Bool) => "TINYINT(1)",
        (Dialect::MySql, Kind::Bytes) => "MEDIUMBLOB",
        (Dialect::Sqlite, Kind::String | Kind::Json) => "TEXT",
        (Dialect::Sqlite, Kind::Int | Kind::Time | Kind::Bool) => "INTEGER",
        (Dialect::Sqlite, Kind::Float) => "REAL",
        (Dialect::Sqlite, Kind::Bytes) => "BLOB",
    }
}

fn typed(schema: &Schema) -> impl Iterator<Item = (&ObjectType, &str)> {
    schema.object_types().iter().filter_map(|otype| Some((otype, otype.table.as_deref()?)))
}

/// Runs [`prepare_tables`] and records each table's number of fields. After the commit, a reader
/// that knows fewer fields gets [`StoreError::Outdated`].
pub async fn create_tables(connection: &mut Connection, old: &Schema, new: &Schema) -> Result<()> {
    prepare_tables(connection, old, new).await?;
    // Write the widths after all DDL, so that they commit only together with the new schema.
    let widths = typed(new).map(|(otype, _)| width(otype.number, &otype.fields));
    WIDTHS.upsert(connection, widths.collect()).await
}

/// Adds the tables and columns that `new` has and `old` lacks. Servers with `old` do not notice.
///
/// DDL that waits for a table blocks every later statement on it, so the wait is limited to 1 s.
pub async fn prepare_tables(connection: &mut Connection, old: &Schema, new: &Schema) -> Result<()> {
    // MySQL cannot roll DDL back, so check every table before running the first statement.
    let mut plans = Vec::new();
    for (otype, table) in typed(new) {
        let old = old.object_type(otype.number).ok();
        plans.push((table, statements(connection, old, otype, table).await?));
    }
    for (table, statements) in plans {
        for statement in statements {
            match connection.script(&statement).await {
                Err(StoreError::Locked(_)) => return Err(in_use(connection, table).await),
                result => result?,
            }
        }
    }
    Ok(())
}

async fn in_use(connection: &mut Connection, table: &str) -> StoreError {
    let on_table = "object_schema = DATABASE() AND object_name = ?";
    let holder = locking::holders(connection, on_table, &[table]).await;
    let cause =
        format!("table {table} cannot be altered while a query or transaction uses it{holder}");
    StoreError::locked(cause, Vec::new())
}

async fn statements(
    connection: &mut Connection,
    old: Option<&ObjectType>,
    otype: &ObjectType,
    name: &str,
) -> Result<Vec<String>> {
    let (dialect, table) = (connection.dialect(), quote(name));
    let (mut existing, mut statements) = (columns_of(connection, name).await?, Vec::new());
    let taken = || {
        let otype = &otype.name;
        StoreError::Refused(format!(
            "it already has a table {name}; give objects.{otype} another one"
        ))
    };
    let mut must_be_whole = false;
    // The catalog may know of a type that this database does not, or no longer does.
    if !existing.is_empty() && (old.is_none() || !has_width(connection, otype).await?) {
        let has_keys = ["shard", "id"].iter().all(|key| existing.contains_key(*key));
        match if has_keys { contents(connection, otype, &table).await? } else { Contents::Foreign }
        {
            Contents::Foreign | Contents::Empty if old.is_some() => {}
            Contents::Foreign => return Err(taken()),
            Contents::Empty => must_be_whole = true,
            Contents::Objects => {}
            Contents::Leftovers => {
                let aside =
                    format!("tao_lost_{:08x}_{name:.40}", uuid::Uuid::new_v4().as_fields().0);
                tracing::warn!("table {name} has rows from before a restore; it becomes {aside}");
                statements.push(format!("ALTER TABLE {table} RENAME TO {}", quote(&aside)));
                existing.clear();
            }
        }
    }

    let mut missing = Vec::new();
    for (field, kind) in otype.fields.columns() {
        let wanted = column_type(dialect, kind);
        let is_new = old.is_none_or(|old| old.fields.columns().all(|(known, _)| known != field));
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
        statements
            .push(format!("CREATE TABLE {table} ({columns}, PRIMARY KEY (shard, id)) {options}"));
        return Ok(statements);
    }
    // Adopt an empty table only if it has every column, as it would after an interrupted start.
    if must_be_whole && !missing.is_empty() {
        return Err(taken());
    }
    Ok(missing.iter().map(|column| format!("ALTER TABLE {table} ADD COLUMN {column}")).collect())
}

async fn has_width(connection: &mut Connection, otype: &ObjectType) -> Result<bool> {
    let (sql, number) = ("SELECT 1 FROM tao_widths WHERE otype = ? LIMIT 1", otype.number.0.into());
    Ok(!connection.select(sql, &[Param::Unsigned(number)], |_| Ok(())).await?.is_empty())
}

/// The contents of an existing table that has the name which a new type asks for.
enum Contents {
    Empty,
    /// Rows of this type's live objects. They remain if only the catalog's database was restored.
    Objects,
    /// Rows of objects that a restore removed. Loading a dump drops only the tables in the dump.
    Leftovers,
    Foreign,
}

/// Samples a table. A row counts as tao's if its `shard` column is the hash of its id.
async fn contents(
    connection: &mut Connection,
    otype: &ObjectType,
    table: &str,
) -> Result<Contents> {
    let sql = format!(
        "SELECT t.shard, t.id, o.id IS NOT NULL FROM {table} t LEFT JOIN tao_objects o \
         ON o.shard = t.shard AND o.id = t.id AND o.otype = ? LIMIT {SAMPLE_ROWS}"
    );
    let params = [Param::Unsigned(otype.number.0.into())];
    let rows = connection.select(&sql, &params, |row| {
        let key = row.small(0).ok().zip(row.unsigned(1).ok());
        let is_ours = key.is_some_and(|(shard, id)| Sharding::default().shard(Id(id)).0 == shard);
        Ok((is_ours, row.int(2)? != 0))
    });
    let rows = rows.await?;
    Ok(match () {
        () if rows.is_empty() => Contents::Empty,
        () if !rows.iter().all(|(is_ours, _)| *is_ours) => Contents::Foreign,
        () if rows.iter().any(|(_, has_object)| *has_object) => Contents::Objects,
        () => Contents::Leftovers,
    })
}
