//! Proposes a schema and a `sync.toml` for the source's tables.

use std::collections::{BTreeMap, BTreeSet};
use std::fmt::Write;

use tao_model::schema::CHECKPOINT_TYPE;
use tao_model::{Kind, Schema};

use crate::column::SqlType;
use crate::config::Config;
use crate::definition::{self, ColumnDefinition, Definition, Definitions};
use crate::mapping::{MAX_LINKS, Mapping};
use crate::source::{Source, SourceUrl, in_time, quoted};

/// The distance between two tables' offsets. It is decimal, so that a key can be read off an id.
const STRIDE: u64 = 1_000_000_000_000;
const MAX_UNIQUE: usize = 3;
const TIME_NAMES: [&str; 6] =
    ["created_at", "created", "createdat", "created_on", "inserted_at", "creation_date"];

const SCHEMA_HEAD: &str = "\
# The graph's types, as `tao sync init` proposes them. Edit this file together with sync.toml.
# Only `tao sync` can write a type that is `synced`. Remove those lines at the cut-over.
";
const SYNC_HEAD: &str = "\
# How the source's tables become the types of schema.toml. Edit the two files together.
#
# id_offset  is added to each key, since ids are unique across all types.
# time       names the field that orders the row's associations. Without it, the key orders them.
# fields     gives the column of each field. Remove those that readers must not see, such as \
                         passwords.
# links      makes an association from a field that holds another table's key. Add the links that \
                         have no
#            foreign key, and declare their types with inverses in schema.toml.

# The id of the object that holds the sync's position.
checkpoint_id = 999_999_999_999
# The zone of DATETIME columns, which do not say it themselves.
time_zone = \"UTC\"
";

#[derive(Default)]
pub struct Proposal {
    pub schema: String,
    pub sync: String,
    pub tables: usize,
    /// What was left out and why, and what else needs a look.
    pub notes: Vec<String>,
}

struct Proposer<'a> {
    /// The key and the type of each table of objects.
    objects: BTreeMap<&'a str, (&'a str, String)>,
    type_names: BTreeSet<String>,
    proposal: Proposal,
}

pub async fn init(url: &SourceUrl) -> anyhow::Result<Proposal> {
    let mut source = Source::connect(url).await?;
    let definitions = in_time(definition::read(&mut source.connection)).await?;
    let proposal = Proposal {
        schema: format!(
            "{SCHEMA_HEAD}\n# Holds the sync's position.\n[objects.{CHECKPOINT_TYPE}]\n"
        ),
        sync: SYNC_HEAD.into(),
        ..Proposal::default()
    };
    let mut proposer = Proposer {
        objects: BTreeMap::new(),
        type_names: [CHECKPOINT_TYPE.into()].into(),
        proposal,
    };
    let joins = proposer.sort(&definitions);
    for (offset, (table, (key, _))) in (1..).map(|n| n * STRIDE).zip(proposer.objects.clone()) {
        let is_large = source
            .text(&format!("SELECT MAX({}) >= {STRIDE} FROM {}", quoted(key), quoted(table)))
            .await?
            == "1";
        if is_large {
            proposer.note(format!(
                "table {table} has keys of 10^12 or more, so it gets no offset; they must differ \
                 from all other ids"
            ));
        }
        proposer.objects(table, &definitions[table], if is_large { 0 } else { offset })?;
    }
    for (table, ends) in joins {
        proposer.assocs(table, &definitions[table], ends)?;
    }
    anyhow::ensure!(
        proposer.proposal.tables > 0,
        "the source has no table with an integer key that this user may read"
    );
    let Proposal { schema, sync, .. } = &proposer.proposal;
    let mapping = Mapping::new(
        &Config::parse(sync).map_err(anyhow::Error::msg)?,
        &definitions,
        &Schema::default().evolve(schema)?,
    )?;
    for guard in &mapping.guards.0 {
        proposer.note(format!(
            "the foreign key {} of {} is not synced, so the sync stops if a change in {} may \
             cascade by it",
            guard.constraint, guard.child, guard.parent
        ));
    }
    if let Err(error) = source.check_settings().await {
        proposer.note(format!("{error:#}"));
    }
    Ok(proposer.proposal)
}

fn integer_key(definition: &Definition) -> Option<&str> {
    let [key] = &definition.unique.get("PRIMARY")?[..] else { return None };
    definition.column(key)?.sql_type().is_ok_and(|it| it.is_integer()).then_some(key)
}

/// The table whose integer key a column refers to.
fn parent<'a>(
    definitions: &'a Definitions,
    definition: &'a Definition,
    column: &str,
) -> Option<&'a str> {
    let mut keys = definition.foreign_keys.values().filter(|key| key.columns == [column]);
    keys.find(|key| {
        definitions
            .get(&key.parent)
            .and_then(integer_key)
            .is_some_and(|id| key.parent_columns == [id])
    })
    .map(|key| &*key.parent)
}

/// A join table has a unique pair of foreign keys. If it also has a key of its own, nothing else may need that.
fn ends<'a>(
    definitions: &'a Definitions,
    table: &str,
    definition: &'a Definition,
) -> Option<[(&'a str, &'a str); 2]> {
    let is_parent =
        definitions.values().flat_map(|it| it.foreign_keys.values()).any(|key| key.parent == table);
    if integer_key(definition).is_some() && (is_parent || definition.foreign_keys.len() > 2) {
        return None;
    }
    let end = |column: &'a String| {
        Some((
            &**column,
            parent(definitions, definition, column)
                .filter(|_| definition.column(column).is_some_and(|it| !it.is_nullable))?,
        ))
    };
    definition.unique.values().find_map(|index| {
        if let [first, second] = &index[..] { Some([end(first)?, end(second)?]) } else { None }
    })
}

/// A name that the schema takes, that TOML needs no quotes for, and that is not in `taken`.
fn free_name(wanted: &str, taken: &mut BTreeSet<String>) -> String {
    let mut name: String =
        wanted.chars().map(|c| if c.is_ascii_alphanumeric() { c } else { '_' }).take(60).collect();
    let stem = name.clone();
    for number in 2.. {
        if taken.insert(name.to_lowercase()) {
            break;
        }
        name = format!("{stem}_{number}");
    }
    name
}

/// JSON's strings are also TOML's.
fn string(text: &str) -> serde_json::Value {
    text.into()
}

fn role(column: &str) -> &str {
    ["_id", "Id", "_ID"].iter().find_map(|suffix| column.strip_suffix(suffix)).unwrap_or(column)
}

struct Field<'a> {
    name: String,
    column: &'a ColumnDefinition,
    sql_type: SqlType,
}

impl<'a> Proposer<'a> {
    fn note(&mut self, note: String) {
        self.proposal.notes.push(note);
    }

    /// Finds the tables of objects, and returns the join tables with the column and the parent of each end.
    fn sort(&mut self, definitions: &'a Definitions) -> Vec<(&'a str, [(&'a str, &'a str); 2])> {
        let mut joins = Vec::new();
        for (table, definition) in definitions {
            match (
                &*definition.engine,
                ends(definitions, table, definition),
                integer_key(definition),
            ) {
                ("InnoDB", Some(ends), _) => joins.push((&**table, ends)),
                ("InnoDB", None, Some(key)) => {
                    _ = self.objects.insert(table, (key, free_name(table, &mut self.type_names)))
                }
                ("InnoDB", None, None) => self.note(format!(
                    "table {table} is left out: its primary key is neither one integer nor two \
                     foreign keys"
                )),
                ("", ..) => self.note(format!("view {table} is left out: the log has only tables")),
                (engine, ..) => self.note(format!(
                    "table {table} is left out: {engine} gives no consistent snapshot"
                )),
            }
        }
        joins
    }

    fn fields<'b>(
        &mut self,
        table: &str,
        definition: &'b Definition,
        keys: &[&str],
    ) -> Vec<Field<'b>> {
        let (mut fields, mut names) = (Vec::new(), BTreeSet::new());
        for column in definition.columns.iter().filter(|it| !keys.contains(&&*it.name)) {
            match column.sql_type() {
                Ok(sql_type) => fields.push(Field {
                    name: free_name(&column.name, &mut names),
                    column,
                    sql_type,
                }),
                Err(why) => self.note(format!("column {table}.{} is left out: {why}", column.name)),
            }
        }
        fields
    }

    /// Ends a section of each file with the time and the fields.
    fn write_fields(
        &mut self,
        section: &str,
        fields: &[Field<'_>],
        unique: &[&str],
    ) -> std::fmt::Result {
        let Proposal { schema, sync, tables, .. } = &mut self.proposal;
        *tables += 1;
        if let Some(time) = fields.iter().find(|it| {
            it.sql_type.kinds()[0] == Kind::Time && TIME_NAMES.contains(&&*it.name.to_lowercase())
        }) {
            writeln!(sync, "time = {}", string(&time.name))?;
        }
        writeln!(schema, "\n[{section}.fields]")?;
        writeln!(sync, "\n[{section}.fields]")?;
        for Field { name, column, sql_type } in fields {
            let kind = sql_type.kinds()[0];
            let rule = if unique.contains(&&**name) {
                format!("{{ type = \"{kind}\", unique = true }}")
            } else {
                format!("\"{kind}\"")
            };
            writeln!(schema, "{name} = {rule}")?;
            writeln!(sync, "{name} = {}", string(&column.name))?;
        }
        Ok(())
    }

    fn objects(
        &mut self,
        table: &'a str,
        definition: &'a Definition,
        offset: u64,
    ) -> std::fmt::Result {
        let (key, name) = self.objects[table].clone();
        let parent_of = |objects: &BTreeMap<&str, (&str, String)>, column: &str| {
            let mut keys = definition.foreign_keys.values().filter(|key| key.columns == [column]);
            keys.find_map(|key| {
                objects
                    .get(&*key.parent)
                    .filter(|(id, _)| key.parent_columns == [*id])
                    .map(|(_, otype)| otype.clone())
            })
        };
        // A key that is also a foreign key needs a field for its link.
        let fields = self.fields(
            table,
            definition,
            &Vec::from_iter(parent_of(&self.objects, key).is_none().then_some(key)),
        );
        let is_unique = |it: &&Field<'_>| {
            it.column.name != key
                && definition.is_unique(&it.column.name)
                && matches!(it.sql_type.kinds()[0], Kind::Int | Kind::String | Kind::Bytes)
        };
        let mut unique = Vec::from_iter(fields.iter().filter(is_unique).map(|it| &*it.name));
        for field in unique.split_off(unique.len().min(MAX_UNIQUE)) {
            self.note(format!(
                "field {name}.{field} is not unique in the graph: a type may have {MAX_UNIQUE} \
                 unique fields"
            ));
        }
        writeln!(self.proposal.schema, "\n[objects.{name}]\nsynced = true")?;
        writeln!(
            self.proposal.sync,
            "\n[objects.{name}]\ntable = {}\nkey = {}\nid_offset = {offset}",
            string(table),
            string(key)
        )?;
        self.write_fields(&format!("objects.{name}"), &fields, &unique)?;
        let links = Vec::from_iter(
            fields
                .iter()
                .filter_map(|it| Some((it, parent_of(&self.objects, &it.column.name)?)))
                .take(MAX_LINKS),
        );
        if !links.is_empty() {
            writeln!(self.proposal.sync, "\n[objects.{name}.links]")?;
        }
        for (field, parent) in &links {
            let [atype, inverse] = ["_", "_by_"].map(|joint| {
                free_name(&format!("{name}{joint}{}", role(&field.name)), &mut self.type_names)
            });
            writeln!(
                self.proposal.schema,
                "\n# From {name} to {parent}, and back.\n[assocs.{atype}]\ninverse = \
                 \"{inverse}\"\nsynced = true"
            )?;
            writeln!(
                self.proposal.sync,
                "{atype} = {{ field = \"{}\", to = \"{parent}\" }}",
                field.name
            )?;
        }
        for field in fields.iter().filter(|it| {
            it.sql_type.is_integer()
                && role(&it.name) != it.name
                && links.iter().all(|(link, _)| link.name != it.name)
        }) {
            self.note(format!(
                "column {table}.{} is only a field: it has no foreign key to a synced table",
                field.column.name
            ));
        }
        Ok(())
    }

    fn assocs(
        &mut self,
        table: &str,
        definition: &Definition,
        [(first, from), (second, to)]: [(&str, &str); 2],
    ) -> std::fmt::Result {
        let (from, to) = (self.objects[from].1.clone(), self.objects[to].1.clone());
        let name = free_name(table, &mut self.type_names);
        let inverse = free_name(&format!("{name}_by_{}", role(second)), &mut self.type_names);
        writeln!(
            self.proposal.schema,
            "\n# From {from} to {to}, and back.\n[assocs.{name}]\ninverse = \"{inverse}\"\nsynced \
             = true"
        )?;
        writeln!(self.proposal.sync, "\n[assocs.{name}]\ntable = {}", string(table))?;
        for (end, column, otype) in [("id1", first, from), ("id2", second, to)] {
            writeln!(
                self.proposal.sync,
                "{end} = {{ column = {}, to = \"{otype}\" }}",
                string(column)
            )?;
        }
        let fields = self.fields(table, definition, &[first, second]);
        self.write_fields(&format!("assocs.{name}"), &fields, &[])
    }
}
