//! The fields that a type accepts, and the defaults of fields that are not set.

use std::collections::BTreeMap;

use super::history::FieldHistory;
use crate::{Corrupt, Excerpt, FieldMap, Fields, Kind, Reason, Result, Value};

#[derive(Clone, Debug, Default, PartialEq)]
pub struct FieldRules {
    /// `None` accepts any field.
    declared: Option<BTreeMap<String, FieldRule>>,
    /// What each field reads as if a row lacks it, encoded separately and sorted by field name.
    defaults: Vec<(String, Fields)>,
    history: FieldHistory,
}

#[derive(Clone, Debug, PartialEq)]
pub struct FieldRule {
    pub kind: Kind,
    pub default: Option<Value>,
    pub is_unique: bool,
    pub renamed_from: Option<String>,
}

impl FieldRules {
    pub(super) fn declare(declared: BTreeMap<String, FieldRule>) -> Self {
        Self { declared: Some(declared), ..Self::default() }
    }

    pub(super) fn set_history(&mut self, history: FieldHistory) {
        self.history = history;
        let defaults = self.declared().filter_map(|(name, _)| {
            Some((
                name.to_owned(),
                Fields::encode([(name.to_owned(), self.implied(name)?.clone())].into()),
            ))
        });
        self.defaults = defaults.collect();
    }

    /// What a field reads as in a row that lacks it. That is the field's first default, since rows
    /// that were stored under it keep it.
    fn implied(&self, name: &str) -> Option<&Value> {
        self.history.first_defaults.get(name).or(self.get(name).map(|it| &it.default))?.as_ref()
    }

    /// Stores the default of each field that is not set, where a row without it would read otherwise.
    pub fn store_defaults(&self, fields: &mut FieldMap) {
        for name in self.history.first_defaults.keys() {
            self.store_default(fields, name);
        }
    }

    /// As [`Self::store_defaults`], for one field. Until the backfill has removed a default, that default holds.
    pub fn store_default(&self, fields: &mut FieldMap, name: &str) {
        let Some((first, rule)) = self.history.first_defaults.get(name).zip(self.get(name)) else {
            return;
        };
        if let Some(default) =
            rule.default.as_ref().or(first.as_ref()).filter(|_| rule.default != *first)
        {
            fields.entry(name.into()).or_insert_with(|| default.clone());
        }
    }

    /// Decodes a stored row, with each field under its present name. A first default that the schema no
    /// longer states is made explicit.
    pub fn read(&self, stored: &Fields) -> Result<FieldMap, Corrupt> {
        let mut fields = self.renamed(stored.decode()?);
        for (name, first) in &self.history.first_defaults {
            if let Some(first) =
                first.as_ref().filter(|_| self.get(name).is_some_and(|it| it.default != *first))
            {
                fields.entry(name.clone()).or_insert_with(|| first.clone());
            }
        }
        Ok(fields)
    }

    /// Gives each field its present name, and leaves out those that were dropped.
    pub fn renamed(&self, mut fields: FieldMap) -> FieldMap {
        for (former, name) in &self.history.former {
            if let Some((value, name)) = fields.remove(former).zip(name.clone()) {
                fields.entry(name).or_insert(value);
            }
        }
        fields
    }

    /// A stored row as [`Self::read`] gives it. A row that cannot be decoded is left as it is.
    pub fn rewrite(&self, stored: &Fields) -> Fields {
        if self.history.former.is_empty() && self.history.first_defaults.is_empty() {
            return stored.clone();
        }
        self.read(stored).map_or_else(|_| stored.clone(), Fields::encode)
    }

    /// Whether a stored row has a field under a name that the type has given up.
    #[inline]
    pub fn has_former_names(&self, stored: &[u8]) -> bool {
        let is_former = |name: &[u8]| self.history.former.keys().any(|it| it.as_bytes() == name);
        !self.history.former.is_empty() && Fields::names(stored).any(is_former)
    }

    pub fn former_names(&self, field: &str) -> impl Iterator<Item = &str> {
        let former =
            self.history.former.iter().filter(move |(_, name)| name.as_deref() == Some(field));
        former.map(|(former, _)| former.as_str())
    }

    pub fn claim_name<'a>(&'a self, field: &'a str) -> &'a str {
        self.history.claim_names.get(field).map_or(field, String::as_str)
    }

    /// The columns of a type's own table: the declared fields, and former ones that rows may still use.
    pub fn columns(&self) -> impl Iterator<Item = (&str, Kind)> {
        let leftovers = self.history.leftovers.iter().map(|(name, kind)| (name.as_str(), *kind));
        self.declared().map(|(name, rule)| (name, rule.kind)).chain(leftovers)
    }

    /// How many fields the type has ever been given. Unlike the number of its fields, this never falls.
    pub fn width(&self) -> usize {
        self.declared().count() + self.history.removed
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
        fields.get(name).or_else(|| self.implied(name))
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
            let Some(FieldRule { kind, .. }) = self.rule(type_name, name)? else { continue };
            if kind.stored() != given {
                return Err(Reason::WrongKind.because(format!(
                    "field {name:?} of {type_name} is of type {kind}; send {}_value, not \
                     {given}_value",
                    kind.stored()
                )));
            }
            if let (Kind::Json, Value::String(text)) = (kind, value) {
                check_json(text).map_err(|problem| {
                    Reason::Malformed.because(format!("field {name:?} of {type_name} {problem}"))
                })?;
            }
        }
        Ok(())
    }

    /// Whether every stored row can go into a reply as it is.
    #[inline]
    pub fn reads_as_stored(&self) -> bool {
        self.defaults.is_empty() && self.history.former.is_empty()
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

pub(super) fn check_json(text: &str) -> Result<(), String> {
    let parsed = serde_json::from_str::<serde::de::IgnoredAny>(text);
    parsed.map(drop).map_err(|error| format!("is not JSON: {error}"))
}
