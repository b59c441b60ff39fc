//! Rows that are ready to be written, and how a row is assembled from a line's values.

use std::collections::BTreeMap;

use tao_model::schema::{AssocType, FieldRules, ObjectType};
use tao_model::{AssocKey, FieldMap, Id, Kind, Otype, Schema, Value};

use crate::columns::Role;
use crate::time::{Form, Times};
use crate::{Options, Subject, value};

#[derive(Clone, Debug, PartialEq)]
pub struct Row {
    pub line: u64,
    pub key: Key,
    /// An association's time, or when an object was created.
    pub time: Option<i64>,
    pub fields: FieldMap,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Key {
    Object(Id, Otype),
    Assoc(AssocKey),
}

#[derive(Clone, Copy)]
pub enum Type<'a> {
    Object(&'a ObjectType),
    Assoc(&'a AssocType),
}

impl<'a> Type<'a> {
    pub fn name_and_rules(self) -> (&'a str, &'a FieldRules) {
        match self {
            Self::Object(otype) => (&otype.name, &otype.fields),
            Self::Assoc(atype) => (&atype.name, &atype.fields),
        }
    }

    /// If an object type declares a field `created`, a column of that name is the field.
    pub fn role_of(self, name: &str) -> Role {
        match (self, Role::of(name, matches!(self, Self::Object(_)))) {
            (Self::Object(otype), Role::Time) if otype.fields.get("created").is_some() => {
                Role::Field
            }
            (_, role) => role,
        }
    }
}

/// The parts of a row that have been read so far.
#[derive(Default)]
pub struct Draft {
    id: Option<Id>,
    id2: Option<Id>,
    time: Option<i64>,
    pub fields: FieldMap,
}

/// Assembles the rows of one file, and collects notes for the user.
pub struct Assembler<'a> {
    pub schema: &'a Schema,
    pub options: &'a Options,
    pub notes: Vec<String>,
    pub comments: u64,
    /// For each type that was not asked for, the number of rows skipped.
    pub left_out: BTreeMap<&'a str, u64>,
    has_integer_times: Option<bool>,
    has_local_times: bool,
}

impl<'a> Assembler<'a> {
    pub fn new(schema: &'a Schema, options: &'a Options) -> Self {
        let (notes, left_out) = Default::default();
        Self {
            schema,
            options,
            notes,
            comments: 0,
            left_out,
            has_integer_times: None,
            has_local_times: false,
        }
    }

    /// Resolves a row's type from `named` or the options. `None` if that type is skipped.
    pub fn type_of(
        &mut self,
        is_object: bool,
        named: Option<&str>,
    ) -> Result<Option<Type<'a>>, String> {
        let (schema, subject) = (self.schema, self.options.subject);
        let found = match (named, is_object, subject) {
            (Some(name), true, _) => schema.object_type_named(name).map(Type::Object),
            (Some(name), false, _) => schema.assoc_type_named("atype", name).map(Type::Assoc),
            (None, true, Subject::Objects(Some(otype))) => {
                schema.object_type(otype).map(Type::Object)
            }
            (None, false, Subject::Assocs(Some(atype))) => {
                schema.assoc_type(atype).map(Type::Assoc)
            }
            (None, _, Subject::Graph) => {
                return Err("the row has neither an otype nor an atype".into());
            }
            (None, true, _) => return Err("the row names no otype; give --otype".into()),
            (None, false, _) => return Err("the row names no atype; give --atype".into()),
        };
        let found = found.map_err(|error| error.message)?;
        let is_wanted = match (subject, found) {
            (Subject::Graph, _) => true,
            (Subject::Objects(only), Type::Object(it)) => only.is_none_or(|only| only == it.number),
            (Subject::Assocs(only), Type::Assoc(it)) => only.is_none_or(|only| only == it.number),
            _ => false,
        };
        if !is_wanted {
            *self.left_out.entry(found.name_and_rules().0).or_default() += 1;
        }
        Ok(is_wanted.then_some(found))
    }

    /// Parses an id or a time into `draft`.
    pub fn set(&mut self, draft: &mut Draft, role: Role, text: &str) -> Result<(), String> {
        let shifted = |offset: u64| {
            let id = value::id(text)?.checked_add(offset);
            id.map(|id| Some(Id(id)))
                .ok_or("with its offset, the id does not fit in 64 bits".to_owned())
        };
        match role {
            Role::Id => draft.id = shifted(self.options.id_offset)?,
            Role::Id2 => draft.id2 = shifted(self.options.id2_offset)?,
            Role::Time if !value::is_unset(Kind::Int, text) => draft.time = Some(self.time(text)?),
            _ => {}
        }
        Ok(())
    }

    fn time(&mut self, text: &str) -> Result<i64, String> {
        let times = &self.options.times;
        let (time, form) = times.parse(text)?;
        let is_integer = form == Form::Integer;
        // An object's creation time is always in milliseconds, so its unit is never in doubt.
        let is_unit_open =
            times.unit.is_none() && matches!(self.options.subject, Subject::Assocs(_));
        if is_unit_open && *self.has_integer_times.get_or_insert(is_integer) != is_integer {
            return Err("the file has both integer and ISO 8601 times; give the integers' unit as --time-unit".into());
        }
        self.note_zone(form);
        Ok(time)
    }

    /// Parses a field's value. A `time` field is always in milliseconds, whatever `--time-unit` says.
    pub fn value(&mut self, kind: Kind, text: &str) -> Result<Value, String> {
        if kind != Kind::Time {
            return value::parse(kind, text);
        }
        let (time, form) =
            Times { unit: None, zone: self.options.times.zone.clone() }.parse(text)?;
        self.note_zone(form);
        Ok(Value::Int(time))
    }

    fn note_zone(&mut self, form: Form) {
        if form == Form::Local
            && self.options.times.zone.is_none()
            && !std::mem::replace(&mut self.has_local_times, true)
        {
            self.notes.push(
                "times without an offset are taken as UTC; --time-zone says otherwise".into(),
            );
        }
    }
}

impl Draft {
    /// Makes every check that a leader would make without its database.
    pub fn finish(self, line: u64, row_type: Type<'_>) -> Result<Row, String> {
        let Self { id, id2, time, fields } = self;
        let (key, checked) = match (row_type, id, id2) {
            (Type::Object(otype), Some(id), _) => {
                (Key::Object(id, otype.number), otype.encode(fields.clone()))
            }
            (Type::Assoc(atype), Some(id1), Some(id2)) => {
                (Key::Assoc(AssocKey::new(id1, atype.number, id2)), atype.encode(fields.clone()))
            }
            (Type::Object(_), ..) => return Err("the row has no id".into()),
            (Type::Assoc(_), None, _) => return Err("the row has no id1".into()),
            (Type::Assoc(_), ..) => return Err("the row has no id2".into()),
        };
        checked.map(|_| Row { line, key, time, fields }).map_err(|error| error.message)
    }
}
