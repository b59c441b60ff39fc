//! The fields that a type accepts, and the defaults of fields that are not set.

use std::collections::BTreeMap;

use crate::{Excerpt, FieldMap, Fields, Kind, Reason, Result, Value};

#[derive(Clone, Debug, Default, PartialEq)]
pub struct FieldRules {
    /// `None` accepts any field.
    declared: Option<BTreeMap<String, FieldRule>>,
    /// Each default, encoded separately and sorted by field name.
    defaults: Vec<(String, Fields)>,
}

#[derive(Clone, Debug, PartialEq)]
pub struct FieldRule {
    pub kind: Kind,
    pub default: Option<Value>,
    pub is_unique: bool,
}

impl FieldRules {
    pub(super) fn declare(declared: BTreeMap<String, FieldRule>) -> Self {
        let defaults = declared.iter().filter_map(|(name, rule)| {
            Some((name.clone(), Fields::encode([(name.clone(), rule.default.clone()?)].into())))
        });
        Self { defaults: defaults.collect(), declared: Some(declared) }
    }

    pub fn accepts_any(&self) -> bool {
        self.declared.is_none()
    }

    /// The declared fields, in the order of their names.
    pub fn declared(&self) -> impl Iterator<Item = (&str, &FieldRule)> {
        self.declared.iter().flatten().map(|(name, rule)| (name.as_str(), rule))
    }

    /// The names of the unique fields.
    pub fn unique(&self) -> impl Iterator<Item = &str> {
        self.declared().filter(|(_, rule)| rule.is_unique).map(|(name, _)| name)
    }

    /// What a read shows for a field: its value in `fields`, or else its default.
    pub fn value_in<'a>(&'a self, fields: &'a FieldMap, name: &str) -> Option<&'a Value> {
        fields.get(name).or_else(|| self.get(name)?.default.as_ref())
    }

    pub fn get(&self, field: &str) -> Option<&FieldRule> {
        self.declared.as_ref()?.get(field)
    }

    /// The rule for a field that a request names. `None` if any field is accepted.
    pub fn rule(&self, type_name: &str, field: &str) -> Result<Option<&FieldRule>> {
        let Some(declared) = &self.declared else { return Ok(None) };
        declared.get(field).map(Some).ok_or_else(|| {
            let known: Vec<_> = self.declared().map(|(name, _)| name).collect();
            let remedy = match known.as_slice() {
                [] => "it takes no fields".to_owned(),
                _ => format!("use one of: {}", known.join(", ")),
            };
            let field = Excerpt(field);
            Reason::UnknownField.because(format!("{type_name} has no field {field}; {remedy}"))
        })
    }

    pub fn check(&self, type_name: &str, fields: &FieldMap) -> Result<()> {
        for (name, value) in fields {
            let given = value.kind();
            if let Some(FieldRule { kind, .. }) = self.rule(type_name, name)?
                && *kind != given
            {
                return Err(Reason::WrongKind.because(format!(
                    "field {name:?} of {type_name} is of type {kind}; \
                     send {kind}_value, not {given}_value"
                )));
            }
        }
        Ok(())
    }

    pub fn has_defaults(&self) -> bool {
        !self.defaults.is_empty()
    }

    /// The encoded defaults of the fields that `stored` lacks. A reply appends them to `stored`.
    #[inline]
    pub fn defaults_for<'a>(&'a self, stored: &'a [u8]) -> impl Iterator<Item = &'a [u8]> {
        let mut names = Fields::names(stored).peekable();
        self.defaults.iter().filter_map(move |(name, encoded)| {
            while names.next_if(|set| *set < name.as_bytes()).is_some() {}
            (names.peek() != Some(&name.as_bytes())).then_some(encoded.as_bytes())
        })
    }
}
