//! The schema file as it is written, and the checks on each value by itself.

use std::collections::BTreeMap;
use std::time::Duration;

use serde::Deserialize;

use super::{FieldRule, FieldRules, SchemaError};
use crate::{Excerpt, Kind, Value, limits};

const MAX_SOURCE_BYTES: usize = 1 << 20;
const MAX_NAME_BYTES: usize = 64;

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub struct SchemaFile {
    #[serde(default)]
    pub objects: BTreeMap<Name, ObjectSection>,
    #[serde(default)]
    pub assocs: BTreeMap<Name, AssocSection>,
    #[serde(default)]
    pub object_arena: ArenaSection,
}

#[derive(Default, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct ObjectSection {
    pub renamed_from: Option<Name>,
    #[serde(default)]
    pub synced: bool,
    pub label: Option<Name>,
    pub expires_after: Option<Expiry>,
    pub fields: Option<FieldsSection>,
    pub table: Option<Name>,
    pub max_staleness: Option<Span>,
}

#[derive(Clone, Default, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct AssocSection {
    pub renamed_from: Option<Name>,
    #[serde(default)]
    pub synced: bool,
    pub keep: Option<Keep>,
    pub expires_after: Option<Expiry>,
    #[serde(default)]
    pub owns: bool,
    pub fields: Option<FieldsSection>,
    pub inverse: Option<Name>,
    pub from: Option<Name>,
    pub to: Option<Name>,
    #[serde(skip)]
    pub is_implied: bool,
    pub limit: Option<u32>,
    pub share: Option<f64>,
    pub lifetime: Option<Span>,
    pub max_staleness: Option<Span>,
}

#[derive(Default, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct ArenaSection {
    pub share: Option<f64>,
    pub lifetime: Option<Span>,
}

impl SchemaFile {
    pub fn parse(source: &str) -> Result<Self, SchemaError> {
        if source.len() > MAX_SOURCE_BYTES {
            return Err(SchemaError("the schema is larger than the limit of 1 MiB".into()));
        }
        crate::parse_toml(source).map_err(SchemaError)
    }
}

#[derive(Clone, PartialEq, Eq, PartialOrd, Ord, Deserialize)]
#[serde(try_from = "String")]
pub struct Name(pub String);

impl TryFrom<String> for Name {
    type Error = String;

    fn try_from(name: String) -> Result<Self, String> {
        let allowed = |c: char| c.is_alphanumeric() || "_-.".contains(c);
        if name.is_empty() || name.len() > MAX_NAME_BYTES || !name.chars().all(allowed) {
            let name = Excerpt(&name);
            return Err(format!("the name {name} must be 1 to 64 letters, digits, _, - or ."));
        }
        Ok(Self(name))
    }
}

#[derive(Clone, Copy, Deserialize)]
#[serde(try_from = "toml::Value")]
pub struct Span(pub Duration);

impl TryFrom<toml::Value> for Span {
    type Error = &'static str;

    fn try_from(value: toml::Value) -> Result<Self, Self::Error> {
        let parsed = value.as_str().and_then(|text| humantime::parse_duration(text).ok());
        parsed.map(Self).ok_or("write a duration with its unit, such as \"500ms\" or \"12h\"")
    }
}

#[derive(Clone, Copy, Deserialize)]
#[serde(try_from = "Span")]
pub struct Expiry(pub Duration);

impl TryFrom<Span> for Expiry {
    type Error = &'static str;

    fn try_from(Span(time): Span) -> Result<Self, Self::Error> {
        let allowed = Duration::from_millis(1)..=Duration::from_hours(24 * 366 * 100);
        allowed
            .contains(&time)
            .then_some(Self(time))
            .ok_or("expires_after must be from 1 ms to 100 years")
    }
}

#[derive(Clone, Copy, Deserialize)]
#[serde(try_from = "i64")]
pub struct Keep(pub u64);

impl TryFrom<i64> for Keep {
    type Error = &'static str;

    fn try_from(entries: i64) -> Result<Self, Self::Error> {
        (entries > 0)
            .then_some(Self(entries.cast_unsigned()))
            .ok_or("keep must be at least 1; leave it out to keep every entry")
    }
}

#[derive(Clone, PartialEq, Deserialize)]
pub struct FieldsSection(BTreeMap<Name, Field>);

impl FieldsSection {
    pub fn has_unique(&self) -> bool {
        self.0.values().any(|field| field.0.is_unique)
    }
}

impl From<FieldsSection> for FieldRules {
    fn from(section: FieldsSection) -> Self {
        Self::declare(section.0.into_iter().map(|(name, field)| (name.0, field.0)).collect())
    }
}

/// Either `"int"` or `{ type = "int", default = 0 }`.
#[derive(Clone, PartialEq, Deserialize)]
#[serde(try_from = "toml::Value")]
struct Field(FieldRule);

impl TryFrom<toml::Value> for Field {
    type Error = String;

    fn try_from(value: toml::Value) -> Result<Self, String> {
        let (kind, default, unique, former) = match value {
            toml::Value::Table(mut table) => {
                let parts = (
                    table.remove("type"),
                    table.remove("default"),
                    table.remove("unique"),
                    table.remove("renamed_from"),
                );
                if let Some(key) = table.keys().next() {
                    return Err(format!(
                        "a field takes `type`, `default`, `unique` and `renamed_from`, not {}",
                        Excerpt(key)
                    ));
                }
                parts
            }
            other => (Some(other), None, None, None),
        };
        let kind = kind.and_then(|kind| kind.as_str()?.parse().ok());
        let kind = kind.ok_or(
            r#"a field's type is "string", "int", "float", "bool", "bytes", "time" or "json""#,
        )?;
        let default = default.map(|value| default_value(kind, value)).transpose()?;
        let is_unique = unique.map_or(Some(false), |it| it.as_bool());
        let is_unique = is_unique.ok_or("write `unique = true` or `unique = false`")?;
        if is_unique && matches!(kind, Kind::Float | Kind::Bool | Kind::Json) {
            return Err(format!("a {kind} cannot be unique; only a string, int or bytes can"));
        }
        if is_unique && default.is_some() {
            return Err("a unique field cannot have a default, since objects would share it".into());
        }
        let renamed_from = former
            .map(|it| it.as_str().map(Into::into).ok_or("write the former name in quotes"))
            .transpose()?;
        Ok(Self(FieldRule { kind, default, is_unique, renamed_from }))
    }
}

fn default_value(kind: Kind, value: toml::Value) -> Result<Value, String> {
    use toml::Value as Toml;
    match (kind, value) {
        (_, Toml::String(text)) if text.len() > limits::ASSOC_BYTES => {
            Err("a default may take at most 64 KiB".into())
        }
        (Kind::String, Toml::String(text)) => Ok(Value::String(text)),
        (Kind::Bytes, Toml::String(text)) => Ok(Value::Bytes(text.into_bytes())),
        (Kind::Json, Toml::String(text)) => match super::rules::check_json(&text) {
            Ok(()) => Ok(Value::String(text)),
            Err(problem) => Err(format!("the default {problem}")),
        },
        (Kind::Int | Kind::Time, Toml::Integer(n)) => Ok(Value::Int(n)),
        (Kind::Float, Toml::Integer(n)) => Ok(Value::Float(n as f64)),
        (Kind::Float, Toml::Float(x)) if x.is_nan() => Err("a default cannot be nan".into()),
        (Kind::Float, Toml::Float(x)) => Ok(Value::Float(x)),
        (Kind::Bool, Toml::Boolean(flag)) => Ok(Value::Bool(flag)),
        (_, other) => Err(format!(
            "the field is of type {kind}, but its default is of type {}",
            other.type_str()
        )),
    }
}
