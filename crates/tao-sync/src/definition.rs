//! The source's tables, as `information_schema` describes them.

use std::collections::BTreeMap;

use mysql_async::Conn;
use mysql_async::prelude::Queryable;

use crate::column::SqlType;

pub type Definitions = BTreeMap<String, Definition>;

#[derive(Default)]
pub struct Definition {
    /// Empty for a view.
    pub engine: String,
    /// Only those that the user may read.
    pub columns: Vec<ColumnDefinition>,
    /// The columns of each unique index, by its name.
    pub unique: BTreeMap<String, Vec<String>>,
    pub foreign_keys: BTreeMap<String, ForeignKey>,
}

pub struct ColumnDefinition {
    pub name: String,
    /// Its place in a logged row.
    pub position: usize,
    pub type_text: String,
    pub charset: String,
    pub is_nullable: bool,
    pub is_generated: bool,
    /// Whether MySQL sets it to the present time at every update.
    pub is_stamped: bool,
    is_virtual: bool,
}

#[derive(Default)]
pub struct ForeignKey {
    pub columns: Vec<String>,
    /// With its database and a dot in front, if that is another one.
    pub parent: String,
    pub parent_columns: Vec<String>,
    pub on_delete: Action,
    pub on_update: Action,
}

#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub enum Action {
    #[default]
    None,
    Cascade,
    SetNull,
}

impl Action {
    fn named(rule: &str) -> Self {
        match rule {
            "CASCADE" => Self::Cascade,
            "SET NULL" => Self::SetNull,
            _ => Self::None,
        }
    }
}

impl ColumnDefinition {
    pub fn sql_type(&self) -> Result<SqlType, String> {
        if self.is_virtual {
            return Err("it is virtual, so the log need not have it".into());
        }
        SqlType::parse(&self.type_text, &self.charset)
    }
}

impl Definition {
    pub fn column(&self, column: &str) -> Option<&ColumnDefinition> {
        self.columns.iter().find(|it| it.name.eq_ignore_ascii_case(column))
    }

    pub fn is_unique(&self, column: &str) -> bool {
        self.unique.values().any(|index| index == &[column])
    }
}

pub async fn read(connection: &mut Conn) -> mysql_async::Result<Definitions> {
    let mut tables = Definitions::new();
    let sql = "SELECT table_name, IFNULL(engine, '') FROM information_schema.tables WHERE \
               table_schema = DATABASE()";
    for (table, engine) in connection.query::<(String, String), _>(sql).await? {
        tables.entry(table).or_default().engine = engine;
    }
    let sql = "SELECT table_name, column_name, ordinal_position - 1, column_type, \
               IFNULL(character_set_name, ''), is_nullable = 'YES', extra FROM \
               information_schema.columns WHERE table_schema = DATABASE() ORDER BY \
               ordinal_position";
    for (table, name, position, type_text, charset, is_nullable, extra) in
        connection.query::<(String, String, usize, String, String, bool, String), _>(sql).await?
    {
        let (is_generated, is_virtual) = (extra.contains(" GENERATED"), extra.contains("VIRTUAL"));
        tables.entry(table).or_default().columns.push(ColumnDefinition {
            name,
            position,
            type_text,
            charset,
            is_nullable,
            is_generated,
            is_stamped: extra.contains("on update"),
            is_virtual,
        });
    }
    let sql = "SELECT table_name, index_name, IFNULL(column_name, '') FROM \
               information_schema.statistics WHERE table_schema = DATABASE() AND NOT non_unique \
               ORDER BY seq_in_index";
    for (table, index, column) in connection.query::<(String, String, String), _>(sql).await? {
        tables.entry(table).or_default().unique.entry(index).or_default().push(column);
    }
    let sql = "SELECT k.table_name, k.constraint_name, column_name, referenced_column_name, \
               delete_rule, update_rule, IF(referenced_table_schema = DATABASE(), '', \
               CONCAT(referenced_table_schema, '.')), k.referenced_table_name FROM \
               information_schema.key_column_usage k JOIN \
               information_schema.referential_constraints r USING (constraint_schema, \
               constraint_name, table_name) WHERE constraint_schema = DATABASE() AND \
               k.referenced_table_name IS NOT NULL ORDER BY ordinal_position";
    type Row = (String, String, String, String, String, String, String, String);
    for (table, name, column, parent_column, on_delete, on_update, database, parent) in
        connection.query::<Row, _>(sql).await?
    {
        let key = tables.entry(table).or_default().foreign_keys.entry(name).or_default();
        (key.parent, key.on_delete, key.on_update) =
            (database + &parent, Action::named(&on_delete), Action::named(&on_update));
        key.columns.push(column);
        key.parent_columns.push(parent_column);
    }
    Ok(tables)
}
