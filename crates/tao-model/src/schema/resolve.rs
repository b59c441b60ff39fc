//! Turns a schema file into a [`Schema`]: declares inverses, numbers types and checks the whole.

use std::collections::{BTreeMap, HashSet};
use std::time::Duration;

use super::file::{AssocSection, Name, ObjectSection, SchemaFile, Span};
use super::{
    ArenaPolicy, AssocType, CLAIM_TYPE, DROPPED, FieldRules, History, Numbering, ObjectType,
    Schema, SchemaError,
};
use crate::job::TYPE_NUMBERS;
use crate::{Atype, Otype};

const MAX_TYPES: usize = 1000;
const DEFAULT_LIMIT: u32 = 6000;
const MAX_LIMIT: u32 = 100_000;
/// MySQL's row size allows a little under 200 text columns.
const MAX_COLUMNS: usize = 128;
/// A write that changes all three touches seven shards, the most that older clients' tokens hold.
const MAX_UNIQUE: usize = 3;
const SYNCED_LIMITS: &str = "a synced type has all of its source's rows, so it takes no `keep`, \
                             `expires_after`, `from` or `to`";

impl Schema {
    /// Types in `known` keep their numbers and must all be present. New ones get the next numbers.
    pub fn parse(source: &str, known: &Numbering) -> Result<Self, SchemaError> {
        let mut file = SchemaFile::parse(source)?.with_inverses()?;
        let renames_types = file.objects.values().any(|it| it.renamed_from.is_some())
            || file.assocs.values().any(|it| it.renamed_from.is_some());
        let has_unique = file.objects.values().flat_map(|it| &it.fields).any(|it| it.has_unique());
        if has_unique || known.assocs.iter().any(|name| name == CLAIM_TYPE) {
            file.assocs.insert(Name(CLAIM_TYPE.into()), AssocSection::default());
        }

        let objects = in_number_order("objects", file.objects, &known.objects)?;
        let objects = (0..).zip(objects).map(|(number, (name, section))| {
            object_type(Otype(number), &name, section).map_err(at(format!("objects.{name}")))
        });
        let objects = objects.collect::<Result<Vec<_>, _>>()?;
        check_tables_differ(&objects)?;

        let sections = in_number_order("assocs", file.assocs, &known.assocs)?;
        let numbers: BTreeMap<_, _> =
            sections.iter().zip(0..).map(|((name, _), n)| (name.clone(), Atype(n))).collect();
        let assocs = (0..).zip(sections).map(|(number, (name, section))| {
            assoc_type(Atype(number), &name, section, &numbers, &objects)
                .map_err(at(format!("assocs.{name}")))
        });
        let assocs = assocs.collect::<Result<Vec<_>, _>>()?;

        let half = Self::default_object_share(&assocs);
        let object_arena =
            arena(file.object_arena.share.or(Some(half)), file.object_arena.lifetime)
                .map_err(at("object_arena".into()))?;
        let claim_type = numbers.get(CLAIM_TYPE).copied();
        let (source, history) = (source.to_owned(), History::default());
        Ok(Self { source, objects, assocs, object_arena, claim_type, history, renames_types }
            .with_history(known.history.clone()))
    }

    /// By default, objects get as much memory as all association types together.
    pub(super) fn default_object_share(assocs: &[AssocType]) -> f64 {
        assocs.iter().filter(|t| !t.is_dropped).map(|t| t.arena.share).sum::<f64>().clamp(1.0, 1e6)
    }
}

impl SchemaFile {
    pub(super) fn with_inverses(mut self) -> Result<Self, SchemaError> {
        declare_inverses(&mut self.assocs).map(|()| self)
    }
}

fn at(section: String) -> impl FnOnce(String) -> SchemaError {
    move |problem| SchemaError(format!("{section}: {problem}"))
}

/// Makes each inverse point back and have the same fields and ends, whether or not it has a section.
fn declare_inverses(assocs: &mut BTreeMap<Name, AssocSection>) -> Result<(), SchemaError> {
    for (name, section) in assocs.clone() {
        let Some(inverse) = section.inverse else { continue };
        let fail = at(format!("assocs.{}", name.0));
        if !assocs.contains_key(&inverse) && inverse.0.to_lowercase() == name.0.to_lowercase() {
            let remedy = "spell it alike, or give it a section if it is another type";
            return Err(fail(format!("its inverse {} differs only in case; {remedy}", inverse.0)));
        }
        let other = assocs.entry(inverse.clone()).or_default();
        other.is_implied |= other.inverse.is_none();
        let back = other.inverse.get_or_insert_with(|| name.clone());
        if *back != name {
            return Err(fail(format!("{} is already the inverse of {}", inverse.0, back.0)));
        }
        let fields = match (section.fields, other.fields.take()) {
            (Some(ours), Some(theirs)) if ours != theirs => {
                return Err(fail(format!("its inverse {} must have the same fields", inverse.0)));
            }
            (ours, theirs) => ours.or(theirs),
        };
        other.fields.clone_from(&fields);
        for (ours, theirs) in [(section.from, &mut other.to), (section.to, &mut other.from)] {
            match (ours, theirs) {
                (Some(ours), Some(theirs)) if ours != *theirs => {
                    return Err(fail(format!(
                        "its inverse {} must have `from` and `to` the other way round",
                        inverse.0
                    )));
                }
                (ours, theirs) => *theirs = ours.or(theirs.take()),
            }
        }
        other.synced |= section.synced;
        let (from, to) = (other.to.clone(), other.from.clone());
        let own = assocs.entry(name).or_default();
        (own.fields, own.from, own.to) = (fields, from, to);
    }
    Ok(())
}

fn in_number_order<T: Default>(
    group: &str,
    mut sections: BTreeMap<Name, T>,
    known: &[String],
) -> Result<Vec<(String, T)>, SchemaError> {
    if sections.len() > MAX_TYPES {
        return Err(at(group.into())(format!("at most {MAX_TYPES} types may be declared")));
    }
    let mut ordered = Vec::new();
    for name in known {
        let section = sections
            .remove(&Name(name.clone()))
            .or_else(|| name.starts_with(DROPPED).then(T::default));
        let section = section
            .ok_or_else(|| SchemaError(format!("{group}.{name} has a number, but no section")))?;
        ordered.push((name.clone(), section));
    }
    ordered.extend(sections.into_iter().map(|(name, section)| (name.0, section)));
    if ordered.len() > TYPE_NUMBERS.into() {
        return Err(at(group.into())(format!(
            "a cluster may have had at most {TYPE_NUMBERS} types, dropped ones included"
        )));
    }
    Ok(ordered)
}

fn object_type(number: Otype, name: &str, section: ObjectSection) -> Result<ObjectType, String> {
    let fields = section.fields.map(FieldRules::from).unwrap_or_default();
    if fields.unique().count() > MAX_UNIQUE {
        return Err(format!("a type may have at most {MAX_UNIQUE} unique fields"));
    }
    let table = section.table.map(|table| table.0);
    if let Some(table) = &table {
        check_table(table, &fields)?;
    }
    if section.synced && section.expires_after.is_some() {
        return Err(SYNCED_LIMITS.into());
    }
    let max_staleness = section.max_staleness.map(|span| span.0);
    let label = section.label.map(|label| label.0);
    if let Some(label) = &label {
        fields.rule(name, label).map_err(|error| format!("its label is unknown: {error}"))?;
    }
    let (expires_after, is_dropped) =
        (section.expires_after.map(|it| it.0), name.starts_with(DROPPED));
    Ok(ObjectType {
        number,
        name: name.to_owned(),
        fields,
        table,
        max_staleness,
        label,
        expires_after,
        is_dropped,
        is_synced: section.synced,
    })
}

fn assoc_type(
    number: Atype,
    name: &str,
    section: AssocSection,
    numbers: &BTreeMap<String, Atype>,
    objects: &[ObjectType],
) -> Result<AssocType, String> {
    let fields = section.fields.map(FieldRules::from).unwrap_or_default();
    if let Some(field) = fields.unique().next() {
        return Err(format!("field {field} cannot be unique; only an object's field can"));
    }
    let end = |key: &str, name: Option<Name>| {
        let Some(Name(name)) = name else { return Ok(None) };
        let found = objects.iter().find(|otype| otype.name == name);
        found
            .map(|otype| Some(otype.number))
            .ok_or(format!("`{key}` is {name}, but there is no [objects.{name}]"))
    };
    if section.synced
        && (section.expires_after.is_some()
            || section.keep.is_some()
            || section.from.is_some()
            || section.to.is_some())
    {
        return Err(SYNCED_LIMITS.into());
    }
    let limit = section.limit.unwrap_or(DEFAULT_LIMIT);
    if !(1..=MAX_LIMIT).contains(&limit) {
        return Err(format!("limit must be from 1 to {MAX_LIMIT}"));
    }
    Ok(AssocType {
        number,
        name: name.to_owned(),
        fields,
        ends: [end("from", section.from)?, end("to", section.to)?],
        inverse: section.inverse.and_then(|inverse| numbers.get(&inverse.0).copied()),
        is_implied: section.is_implied,
        is_dropped: name.starts_with(DROPPED),
        owns: section.owns,
        is_synced: section.synced,
        keep: section.keep.map(|it| it.0),
        expires_after: section.expires_after.map(|it| it.0),
        limit,
        arena: arena(section.share, section.lifetime)?,
        max_staleness: section.max_staleness.map(|span| span.0),
    })
}

fn arena(share: Option<f64>, lifetime: Option<Span>) -> Result<ArenaPolicy, String> {
    let default = ArenaPolicy::default();
    let share = share.unwrap_or(default.share);
    let lifetime = lifetime.map_or(default.lifetime, |span| span.0);
    if !(1e-3..=1e6).contains(&share) {
        return Err("share must be from 0.001 to 1000000".into());
    }
    if !(Duration::from_secs(8)..=Duration::from_hours(24 * 366)).contains(&lifetime) {
        return Err("lifetime must be from 8 seconds to a year".into());
    }
    Ok(ArenaPolicy { share, lifetime })
}

/// Table and column names end up in SQL text, so they are held to plain identifiers.
fn check_table(table: &str, fields: &FieldRules) -> Result<(), String> {
    let plain = |name: &str| name.bytes().all(|b| b.is_ascii_alphanumeric() || b == b'_');
    let lower = table.to_ascii_lowercase();
    if !plain(table) || lower.starts_with("tao_") || lower.starts_with("sqlite_") {
        return Err(
            "table must be ASCII letters, digits and _, not starting with tao_ or sqlite_".into()
        );
    }
    if fields.accepts_any() || fields.declared().count() > MAX_COLUMNS {
        return Err(format!("a type with a table must declare its fields, at most {MAX_COLUMNS}"));
    }
    let mut columns = HashSet::from(["shard".to_owned(), "id".to_owned()]);
    for (name, _) in fields.declared() {
        if !plain(name) || !columns.insert(name.to_ascii_lowercase()) {
            return Err(format!(
                "field {name} cannot be a column: use ASCII letters, digits and _, and a name \
                 that differs from shard, id and the other fields in more than letter case"
            ));
        }
    }
    Ok(())
}

fn check_tables_differ(objects: &[ObjectType]) -> Result<(), SchemaError> {
    let mut tables = HashSet::new();
    for otype in objects {
        if let Some(table) = &otype.table
            && !tables.insert(table.to_ascii_lowercase())
        {
            let fail = at(format!("objects.{}", otype.name));
            return Err(fail(format!("another type already has the table {table}")));
        }
    }
    Ok(())
}
