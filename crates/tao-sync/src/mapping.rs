//! Joins `sync.toml` with the source's tables and the cluster's schema, and checks that the three agree.

use std::collections::{BTreeMap, BTreeSet};

use anyhow::{Context, anyhow, bail, ensure};
use jiff::tz::TimeZone;
use sha2::{Digest, Sha256};
use tao_model::schema::FieldRules;
use tao_model::{Kind, Schema};

use crate::config::{AssocSection, Config, ObjectSection};
use crate::definition::{Action, Definition, Definitions};
use crate::guards::Guards;
use crate::value::Conversion;

/// A changed row must fit in one commit, and each of its links may take two writes.
pub const MAX_LINKS: usize = 40;

pub struct Mapping {
    /// The tables of objects come first.
    pub tables: Vec<Table>,
    pub guards: Guards,
}

pub struct Table {
    pub name: String,
    pub type_name: String,
    /// One for a table of objects, and two for a join table. The keys are the first columns.
    pub key_len: usize,
    /// The keys in the order of their index.
    pub key_order: Vec<usize>,
    pub columns: Vec<Column>,
    /// The column that has the time of the row's object and associations.
    pub time: Option<usize>,
    pub links: Vec<Link>,
    /// Changes whenever the same log would give other items.
    pub fingerprint: String,
}

pub struct Column {
    pub name: String,
    /// Empty for a key.
    pub field: String,
    /// Among all of the table's columns.
    pub position: usize,
    pub conversion: Conversion,
    pub is_unique: bool,
    pub is_nullable: bool,
    pub is_generated: bool,
    pub is_stamped: bool,
}

/// A column that holds the key of another table's row, its parent.
pub struct Link {
    pub column: usize,
    pub parent: usize,
    /// The type of the association that stands for the link.
    pub atype: String,
    /// The type of the parent's list that has that association.
    pub children: String,
    pub on_delete: Action,
    pub on_update: Action,
}

struct Resolver<'a> {
    config: &'a Config,
    definitions: &'a Definitions,
    schema: &'a Schema,
    zone: TimeZone,
}

impl Mapping {
    pub fn new(
        config: &Config,
        definitions: &Definitions,
        schema: &Schema,
    ) -> anyhow::Result<Self> {
        let zone = TimeZone::get(&config.time_zone).ok().with_context(|| {
            format!("time_zone {} is unknown; write one such as Europe/Lisbon", config.time_zone)
        })?;
        let resolver = Resolver { config, definitions, schema, zone };
        let objects = config.objects.iter().map(|(name, it)| {
            resolver.objects(name, it).with_context(|| format!("table {}", it.table))
        });
        let assocs = config.assocs.iter().map(|(name, it)| {
            resolver.assocs(name, it).with_context(|| format!("table {}", it.table))
        });
        let tables = objects.chain(assocs).collect::<anyhow::Result<Vec<_>>>()?;
        ensure!(!tables.is_empty(), "the file has no table to sync");
        let (mut names, mut atypes) = (BTreeSet::new(), BTreeSet::new());
        for table in &tables {
            ensure!(names.insert(&table.name), "table {} is in the file twice", table.name);
            // Both links of a join table are sides of one association, and the second names both types.
            for atype in
                table.links.iter().skip(table.key_len - 1).flat_map(|it| [&it.atype, &it.children])
            {
                ensure!(
                    atypes.insert(atype),
                    "table {}: the type {atype} is used twice",
                    table.name
                );
            }
        }
        let followed = |child: &str, column: &str, parent: &str, key: &str| {
            let leads = |table: &Table, link: &Link| {
                table.columns[link.column].name == column
                    && tables[link.parent].name == parent
                    && tables[link.parent].columns[0].name == key
            };
            tables.iter().any(|table| {
                table.name == child && table.links.iter().any(|link| leads(table, link))
            })
        };
        let columns = tables
            .iter()
            .map(|table| (&*table.name, table.columns.iter().map(|it| &*it.name).collect()))
            .collect();
        let guards = Guards::find(definitions, &columns, followed);
        Ok(Self { tables, guards })
    }

    /// The fingerprints of all tables, by name.
    pub fn fingerprints(&self) -> BTreeMap<String, String> {
        self.tables.iter().map(|it| (it.name.clone(), it.fingerprint.clone())).collect()
    }

    /// A table that is not as it was when the fingerprints were taken.
    pub fn changed_since(&self, old: &BTreeMap<String, String>) -> Option<String> {
        let new = self.fingerprints();
        old.keys().chain(new.keys()).find(|name| old.get(*name) != new.get(*name)).cloned()
    }
}

impl Resolver<'_> {
    fn objects(&self, name: &str, section: &ObjectSection) -> anyhow::Result<Table> {
        let otype = self
            .schema
            .object_type_named(name)
            .map_err(|error| anyhow!("{error}; apply schema.toml first"))?;
        let mut table = self.table(name, &section.table, &[(&section.key, section.id_offset)])?;
        self.add_fields(&mut table, &section.fields, &otype.fields, section.time.as_deref())?;
        ensure!(section.links.len() <= MAX_LINKS, "it may have at most {MAX_LINKS} links");
        for (atype, link) in &section.links {
            let column = table.column_of(&link.field)?;
            let (conversion, offset) =
                (&mut table.columns[column].conversion, self.parent(&link.to)?.1.id_offset);
            ensure!(
                conversion.sql_type.is_integer() && conversion.kind == Kind::Int,
                "the link {atype} needs an int field on an integer column"
            );
            ensure!(
                conversion.offset.replace(offset).is_none(),
                "the field {} has two links",
                link.field
            );
            table.links.push(self.link(&table, column, &link.to, atype, self.inverse(atype)?)?);
        }
        Ok(self.sealed(table))
    }

    fn assocs(&self, name: &str, section: &AssocSection) -> anyhow::Result<Table> {
        let (inverse, AssocSection { id1, id2, .. }) = (self.inverse(name)?, section);
        let keys = [
            (&*id1.column, self.parent(&id1.to)?.1.id_offset),
            (&id2.column, self.parent(&id2.to)?.1.id_offset),
        ];
        let mut table = self.table(name, &section.table, &keys)?;
        self.add_fields(
            &mut table,
            &section.fields,
            &self.schema.assoc_type_named("atype", name)?.fields,
            section.time.as_deref(),
        )?;
        table.links = vec![
            self.link(&table, 0, &id1.to, name, name.into())?,
            self.link(&table, 1, &id2.to, name, inverse)?,
        ];
        Ok(self.sealed(table))
    }

    fn definition(&self, table: &str) -> anyhow::Result<&Definition> {
        self.definitions
            .get(table)
            .context("the source has no such table, or the user may not read it")
    }

    fn parent(&self, otype: &str) -> anyhow::Result<(usize, &ObjectSection)> {
        let mut sections = self.config.objects.iter().enumerate();
        let found = sections
            .find(|(_, (name, _))| *name == otype)
            .map(|(index, (_, section))| (index, section));
        found.with_context(|| format!("it leads to {otype}, but the file has no [objects.{otype}]"))
    }

    /// Cascades find a parent's children by the inverse.
    fn inverse(&self, atype: &str) -> anyhow::Result<String> {
        let declared = self
            .schema
            .assoc_type_named("atype", atype)
            .map_err(|error| anyhow!("{error}; apply schema.toml first"))?;
        let inverse = self.schema.inverse_of(declared).filter(|it| it.number != declared.number);
        Ok(inverse
            .with_context(|| format!("the type {atype} needs an inverse other than itself"))?
            .name
            .clone())
    }

    fn table(&self, type_name: &str, name: &str, keys: &[(&str, u64)]) -> anyhow::Result<Table> {
        let definition = self.definition(name)?;
        ensure!(
            definition.engine == "InnoDB",
            "only InnoDB gives a consistent snapshot; convert the table, or leave it out"
        );
        let key = |&(column, offset): &(&str, u64)| {
            let mut key = self.column(definition, column, "", Some(Kind::Int))?;
            ensure!(
                key.conversion.sql_type.is_integer() && !key.is_nullable,
                "its key {column} must be an integer that is NOT NULL"
            );
            key.conversion.offset = Some(offset);
            Ok(key)
        };
        let columns = keys.iter().map(key).collect::<anyhow::Result<Vec<_>>>()?;
        let order = |index: &Vec<String>| {
            index
                .iter()
                .map(|name| columns.iter().position(|it| it.name == *name))
                .collect::<Option<Vec<_>>>()
        };
        let key_order = definition
            .unique
            .values()
            .filter(|index| index.len() == keys.len())
            .find_map(order)
            .context("its key needs a unique index")?;
        let (name, type_name) = (name.into(), type_name.into());
        Ok(Table {
            name,
            type_name,
            key_len: keys.len(),
            key_order,
            columns,
            time: None,
            links: Vec::new(),
            fingerprint: String::new(),
        })
    }

    fn column(
        &self,
        definition: &Definition,
        name: &str,
        field: &str,
        kind: Option<Kind>,
    ) -> anyhow::Result<Column> {
        let column = definition
            .column(name)
            .with_context(|| format!("it has no column {name}; correct sync.toml"))?;

        let sql_type = column
            .sql_type()
            .map_err(|why| anyhow!("column {name} cannot be synced: {why}; leave it out"))?;
        let kind = kind.unwrap_or(sql_type.kinds()[0]);
        ensure!(
            sql_type.kinds().contains(&kind),
            "column {name} is {}, so its field must be of type {}, not {kind}",
            column.type_text,
            sql_type.kinds()[0]
        );
        Ok(Column {
            name: column.name.clone(),
            field: field.into(),
            position: column.position,
            conversion: Conversion { sql_type, kind, offset: None, zone: self.zone.clone() },
            is_unique: definition.is_unique(&column.name),
            is_nullable: column.is_nullable,
            is_generated: column.is_generated,
            is_stamped: column.is_stamped,
        })
    }

    fn add_fields(
        &self,
        table: &mut Table,
        fields: &BTreeMap<String, String>,
        rules: &FieldRules,
        time: Option<&str>,
    ) -> anyhow::Result<()> {
        for (field, column) in fields {
            let rule = rules.rule(&table.type_name, field)?;
            let column =
                self.column(self.definition(&table.name)?, column, field, rule.map(|it| it.kind))?;
            if rule.is_some_and(|it| it.default.is_some()) {
                bail!(
                    "the field {field} has a default, which would hide NULL; remove it from the \
                     schema"
                );
            } else if rule.is_some_and(|it| it.is_unique) && !column.is_unique {
                bail!(
                    "the field {field} is unique, but its column has no unique index; remove \
                     `unique` from the schema"
                );
            }
            table.columns.push(column);
        }
        table.time = time.map(|field| table.column_of(field)).transpose()?;
        ensure!(
            table.time.is_none_or(|it| table.columns[it].conversion.kind.stored() == Kind::Int),
            "its time must be a field of type time or int"
        );
        Ok(())
    }

    fn link(
        &self,
        table: &Table,
        column: usize,
        to: &str,
        atype: &str,
        children: String,
    ) -> anyhow::Result<Link> {
        let (parent, section) = self.parent(to)?;
        let mut keys = self.definition(&table.name)?.foreign_keys.values().filter(|key| {
            key.columns == [&*table.columns[column].name]
                && key.parent == section.table
                && key.parent_columns.iter().all(|it| it.eq_ignore_ascii_case(&section.key))
        });
        let on_delete = keys
            .clone()
            .map(|key| key.on_delete)
            .find(|it| *it != Action::None)
            .unwrap_or_default();
        let on_update = keys
            .find(|key| key.on_update != Action::None)
            .map_or(Action::None, |key| key.on_update);
        Ok(Link { column, parent, atype: atype.into(), children, on_delete, on_update })
    }

    fn sealed(&self, table: Table) -> Table {
        let mut hash = Sha256::new_with_prefix(format!(
            "{} {:?} {}",
            table.type_name, table.time, self.config.time_zone
        ));
        for Column { field, position, conversion: Conversion { kind, offset, .. }, .. } in
            &table.columns
        {
            let Some(column) =
                self.definitions[&table.name].columns.iter().find(|it| it.position == *position)
            else {
                continue;
            };
            hash.update(format!(
                "|{field} {position} {kind} {offset:?} {} {} {}",
                column.name, column.type_text, column.charset
            ));
        }
        for Link { column, atype, on_delete, on_update, .. } in &table.links {
            hash.update(format!("|{column} {atype} {on_delete:?} {on_update:?}"));
        }
        Table { fingerprint: const_hex::encode(&hash.finalize()[..8]), ..table }
    }
}

impl Table {
    pub fn is_join(&self) -> bool {
        self.key_len == 2
    }

    fn column_of(&self, field: &str) -> anyhow::Result<usize> {
        self.columns
            .iter()
            .position(|it| it.field == field && !field.is_empty())
            .with_context(|| format!("{field} is not among its fields"))
    }
}
