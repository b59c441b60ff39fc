//! The rows of JSON Lines. Numbers are read from their own text, so that none is ever rounded.

use std::borrow::Cow;
use std::collections::BTreeSet;
use std::fmt;

use serde::de::{Deserialize, Deserializer, MapAccess, Visitor};
use serde_json::value::RawValue;
use tao_model::{Excerpt, Kind, Value};

use crate::columns::{self, Role};
use crate::lines::Line;
use crate::row::{Assembler, Draft, Type};
use crate::{Problem, Row, Subject, value};

/// The members of a JSON object, including duplicate keys, which a map would hide.
struct Members<'a>(Vec<(String, &'a RawValue)>);

impl<'a> Deserialize<'a> for Members<'a> {
    fn deserialize<D: Deserializer<'a>>(deserializer: D) -> Result<Self, D::Error> {
        deserializer.deserialize_map(Self(Vec::new()))
    }
}

impl<'a> Visitor<'a> for Members<'a> {
    type Value = Self;

    fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("a JSON object")
    }

    fn visit_map<A: MapAccess<'a>>(mut self, mut map: A) -> Result<Self, A::Error> {
        while let Some(member) = map.next_entry()? {
            self.0.push(member);
        }
        Ok(self)
    }
}

/// Parses one line. Returns `None` if the row's type was not asked for.
pub fn row(line: &Line, assembler: &mut Assembler<'_>) -> Result<Option<Row>, Problem> {
    let Members(members) = serde_json::from_str(&line.text).map_err(|error| {
        let at = line.text.get(error.column().saturating_sub(1)..).unwrap_or_default();
        if let Some(word) = ["NaN", "Infinity"].into_iter().find(|word| at.starts_with(word)) {
            let cause = format!(
                "JSON has no {word}; write null to leave the field unset, or \
                 {{\"float\":\"{word}\"}}"
            );
            return Problem::at(line.number, cause).in_column(error.column());
        }
        let cause = error.to_string();
        let cause = cause.rsplit_once(" at line ").map_or(cause.as_str(), |(cause, _)| cause);
        let cause = format!(
            "{}; write one whole JSON object on each line",
            &cause[..cause.floor_char_boundary(200)]
        );
        Problem::at(line.number, cause).in_column(error.column())
    })?;
    let problem =
        |key: &str, cause: String| Problem::at(line.number, cause).in_column(Excerpt(key));
    let named = |wanted: &str| members.iter().find(|(key, _)| key.eq_ignore_ascii_case(wanted));
    let (is_object, type_member) = match (named("otype"), named("atype"), assembler.options.subject)
    {
        (Some(otype), None, _) => (true, Some(otype)),
        (None, Some(atype), _) => (false, Some(atype)),
        (None, None, subject) => (matches!(subject, Subject::Objects(_)), None),
        (Some(_), Some((key, _)), _) => {
            return Err(problem(key, "the row has an otype too".into()));
        }
    };
    let row_type = match type_member {
        Some((key, raw)) => text_of(raw)
            .and_then(|name| assembler.type_of(is_object, Some(&name)))
            .map_err(|cause| problem(key, cause)),
        None => assembler.type_of(is_object, None).map_err(|cause| Problem::at(line.number, cause)),
    };
    let Some(row_type) = row_type? else { return Ok(None) };

    // `tao export` and `--json` nest the fields in an object named "fields".
    let nested =
        members.iter().position(|(key, raw)| key == "fields" && raw.get().starts_with('{'));
    let (mut draft, mut seen) = (Draft::default(), BTreeSet::new());
    for (index, (key, raw)) in members.iter().enumerate() {
        let role = if nested.is_some() { Role::of(key, is_object) } else { row_type.role_of(key) };
        let taken = match role {
            _ if Some(index) == nested => {
                let Members(fields) = serde_json::from_str(raw.get())
                    .map_err(|error| problem(key, error.to_string()))?;
                for (name, raw) in fields {
                    set_field(assembler, &mut draft, row_type, &name, raw)
                        .map_err(|cause| problem(&name, cause))?;
                }
                Ok(())
            }
            Role::Field if nested.is_some() && key == "version" => Ok(()),
            Role::Field => set_field(assembler, &mut draft, row_type, key, raw),
            _ if !seen.insert(role) => Err(repeated()),
            _ if raw.get() == "null" => Ok(()),
            _ => text_of(raw).and_then(|text| assembler.set(&mut draft, role, &text)),
        };
        taken.map_err(|cause| problem(key, cause))?;
    }
    draft.finish(line.number, row_type).map(Some).map_err(|cause| Problem::at(line.number, cause))
}

fn repeated() -> String {
    "the row has it twice".into()
}

/// A string's content, or a number or bool as it was written.
fn text_of(raw: &RawValue) -> Result<Cow<'_, str>, String> {
    match raw.get() {
        text if text.starts_with('"') => serde_json::from_str(text)
            .map(Cow::Owned)
            .map_err(|_| "the string has a broken escape".into()),
        text if text.starts_with(['{', '[']) => {
            Err("it cannot be a list or an object; store that as a string".into())
        }
        text => Ok(text.into()),
    }
}

fn set_field(
    assembler: &mut Assembler<'_>,
    draft: &mut Draft,
    row_type: Type<'_>,
    name: &str,
    raw: &RawValue,
) -> Result<(), String> {
    if raw.get() == "null" {
        return Ok(());
    }
    let (type_name, rules) = row_type.name_and_rules();
    let (name, declared) = columns::declared(type_name, rules, name)?;
    if declared == Some(Kind::Time)
        && text_of(raw).is_ok_and(|text| value::is_unset(Kind::Time, &text))
    {
        return Ok(());
    }
    let value = value_of(assembler, &name, raw, declared)?;
    draft.fields.insert(name, value).map_or(Ok(()), |_| Err(repeated()))
}

fn value_of(
    assembler: &mut Assembler<'_>,
    name: &str,
    raw: &RawValue,
    declared: Option<Kind>,
) -> Result<Value, String> {
    let json = raw.get();
    if declared == Some(Kind::Json) && !json.starts_with('"') {
        return Ok(Value::String(json.into()));
    }
    if json.starts_with('{')
        && let Ok(Members(members)) = serde_json::from_str(json)
        && let [(tag, raw)] = members.as_slice()
        && let Ok(kind) = tag.parse()
    {
        return assembler.value(name, kind, &text_of(raw)?);
    }
    let own_kind = match json {
        "true" | "false" => Kind::Bool,
        _ if json.starts_with('"') => Kind::String,
        _ if json.contains(['.', 'e', 'E']) => Kind::Float,
        _ => Kind::Int,
    };
    assembler.value(name, declared.unwrap_or(own_kind), &text_of(raw)?)
}
