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

/// Resolves `NAME` or `NAME:KIND` to a field and its kind. An undeclared field with no kind is a
/// string, since guessing would turn the postcode 01234 into a number.
pub fn field_named(
    type_name: &str,
    rules: &FieldRules,
    title: &str,
) -> Result<(String, Kind), String> {
    let given = title
        .rsplit_once(':')
        .and_then(|(name, kind)| Some((name.trim(), kind.trim().to_lowercase().parse().ok()?)));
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
