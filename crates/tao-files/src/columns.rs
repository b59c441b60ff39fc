//! What a column's name means.

use tao_model::schema::FieldRules;
use tao_model::{Excerpt, Kind};

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Role {
    /// An object's id, or `id1`.
    Id,
    Id2,
    /// An association's time, or when an object was created.
    Time,
    Type,
    Field,
}

impl Role {
    pub fn of(name: &str, is_object: bool) -> Self {
        let names = if is_object {
            ["id", "", "created", "otype"]
        } else {
            ["id1", "id2", "time", "atype"]
        };
        let mut roles = names.into_iter().zip([Self::Id, Self::Id2, Self::Time, Self::Type]);
        let found =
            roles.find(|(known, _)| !known.is_empty() && name.trim().eq_ignore_ascii_case(known));
        found.map_or(Self::Field, |(_, role)| role)
    }
}

/// What Gephi, pandas, R, Neo4j and Neptune call an edge's ends.
const END_NAMES: [[&str; 2]; 5] = [
    ["source", "target"],
    ["from", "to"],
    ["src", "dst"],
    [":start_id", ":end_id"],
    ["~from", "~to"],
];

/// Renames the columns that other tools use for an edge's ends. They must come first, or right after
/// a row number, since later columns of such names may be years or places.
pub fn name_ends(names: &mut [String]) {
    let lower = Vec::from_iter(names.iter().map(|name| name.trim().to_lowercase()));
    let at = usize::from(lower.first().is_some_and(|first| ["", "~id"].contains(&&**first)));
    let has_ends = END_NAMES.iter().any(|ends| lower.get(at..at + 2).is_some_and(|it| it == ends));
    if has_ends && !lower.iter().any(|name| name == "id1" || name == "id2") {
        (names[at], names[at + 1]) = ("id1".into(), "id2".into());
    }
}

/// Also takes the names that Neo4j, Neptune and SQL have for the kinds.
fn kind_named(name: &str) -> Option<Kind> {
    match name.trim().to_lowercase().as_str() {
        "long" | "integer" | "short" | "byte" | "bigint" => Some(Kind::Int),
        "double" | "real" => Some(Kind::Float),
        "boolean" => Some(Kind::Bool),
        "str" | "text" | "char" => Some(Kind::String),
        "date" | "datetime" | "timestamp" => Some(Kind::Time),
        name => name.parse().ok(),
    }
}

/// Resolves `NAME` or `NAME:KIND` to a field and its kind. An undeclared field with no kind is a
/// string, since guessing would turn the postcode 01234 into a number.
pub fn field_named(
    type_name: &str,
    rules: &FieldRules,
    title: &str,
) -> Result<(String, Kind), String> {
    let given =
        title.rsplit_once(':').and_then(|(name, kind)| Some((name.trim(), kind_named(kind)?)));
    let (name, kind) = given.map_or((title.trim(), None), |(name, kind)| (name, Some(kind)));
    match (declared(type_name, rules, name)?, kind) {
        ((name, Some(declared)), Some(kind)) if declared != kind && declared.stored() != kind => {
            Err(format!(
                "field {} of {type_name} is of type {declared}, not {kind}",
                Excerpt(&name)
            ))
        }
        ((name, declared), _) => Ok((name, declared.or(kind).unwrap_or(Kind::String))),
    }
}

/// Looks up a field. Letter case is ignored if exactly one declared field then matches.
pub fn declared(
    type_name: &str,
    rules: &FieldRules,
    name: &str,
) -> Result<(String, Option<Kind>), String> {
    let unknown = match rules.rule(type_name, name) {
        Ok(rule) => return Ok((name.to_owned(), rule.map(|rule| rule.kind))),
        Err(error) => error.message,
    };
    let lower = name.to_lowercase();
    let mut alike = rules.declared().filter(|(known, _)| known.to_lowercase() == lower);
    match (alike.next(), alike.next()) {
        (Some((known, rule)), None) => Ok((known.to_owned(), Some(rule.kind))),
        _ => Err(unknown),
    }
}
