//! Rows that are ready to be written, and how a row is assembled from a line's values.

use std::collections::BTreeMap;

use tao_model::schema::{AssocType, FieldRules, ObjectType};
use tao_model::{AssocKey, FieldMap, Id, Kind, Otype, Schema, Value};

use crate::cells::Cell;
use crate::columns::Role;
use crate::time::{self, Form, Times};
use crate::{Format, Options, Subject, value};

const MAX_NOTES: usize = 100;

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
}

impl<'a> Assembler<'a> {
    pub fn new(schema: &'a Schema, options: &'a Options) -> Self {
        let (notes, left_out) = Default::default();
        Self { schema, options, notes, comments: 0, left_out, has_integer_times: None }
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
        match role {
            Role::Id => draft.id = Some(shifted(text, self.options.id_offset)?),
            Role::Id2 => draft.id2 = Some(shifted(text, self.options.id2_offset)?),
            Role::Time if value::is_unset(Kind::Time, text) => {}
            Role::Time if matches!(self.options.subject, Subject::Objects(_)) => {
                draft.time = Some(self.time_ms("created", &self.options.times, text)?)
            }
            Role::Time => draft.time = Some(self.time(text)?),
            _ => {}
        }
        Ok(())
    }

    fn time(&mut self, text: &str) -> Result<i64, String> {
        let times = &self.options.times;
        let (time, form) = times.parse(text)?;
        let is_integer = form == Form::Integer;

        let is_unit_open =
            times.unit.is_none() && matches!(self.options.subject, Subject::Assocs(_));
        if is_unit_open && *self.has_integer_times.get_or_insert(is_integer) != is_integer {
            return Err("the file has both integer and ISO 8601 times; give the integers' unit \
                        as --time-unit"
                .into());
        }
        self.note_form(form);
        Ok(time)
    }

    fn time_ms(&mut self, name: &str, times: &Times, text: &str) -> Result<i64, String> {
        let (ms, form) = times.parse_ms(text)?;
        if let (None, Form::Integer, Some(unit)) = (times.unit, form, time::likelier_unit(ms)) {
            let remedy = if name == "created" && unit.ends_with("seconds") {
                "; --time-unit says so"
            } else {
                ""
            };
            self.note(format!(
                "{name} is taken as Unix milliseconds, but some of it looks like {unit}{remedy}"
            ));
        }
        self.note_form(form);
        Ok(ms)
    }

    /// Whether a cell of a field has a value.
    pub fn is_set(&mut self, kind: Kind, cell: &Cell) -> bool {
        let (format, is_null) = (self.options.format, &**cell == "NULL" && !cell.is_literal);
        if !matches!(kind, Kind::String | Kind::Bytes) {
            return !value::is_unset(kind, cell);
        } else if format == Some(Format::Mysql) && is_null {
            self.note(
                "the word NULL is taken as not set; --format outfile keeps it as text".into(),
            );
            return false;
        } else if format.is_none()
            && (is_null || ["\\\\", "\\n", "\\t"].iter().any(|escape| cell.contains(escape)))
        {
            self.note(
                "backslashes and the word NULL are taken as text; if MySQL wrote the file, give \
                 --format mysql"
                    .into(),
            );
        }
        cell.is_literal || !value::is_unset(kind, cell)
    }

    /// Parses a field's value. A `time` field is always in milliseconds, whatever `--time-unit` says.
    pub fn value(&mut self, name: &str, kind: Kind, text: &str) -> Result<Value, String> {
        match (self.options.field_offsets.get(name), kind) {
            // Ints are signed and ids are not, so the largest ids are stored with the same 64 bits.
            (Some(offset), Kind::Int) => Ok(Value::Int(shifted(text, *offset)?.0.cast_signed())),
            (Some(_), _) => Err(format!(
                "--field-offset needs an int, but this is a {kind}; name the column as in \
                 {name}:int"
            )),
            (None, Kind::Time) => self
                .time_ms(name, &Times { unit: None, ..self.options.times.clone() }, text)
                .map(Value::Int),
            (None, _) => value::parse(kind, text),
        }
    }

    fn note_form(&mut self, form: Form) {
        match form {
            Form::Local if self.options.times.zone.is_none() => self.note(
                "times without an offset are taken as UTC; --time-zone says otherwise".into(),
            ),
            Form::Fraction => {
                self.note("times are whole numbers, so their fractions are dropped".into())
            }
            _ => {}
        }
    }

    fn note(&mut self, note: String) {
        if self.notes.len() < MAX_NOTES && !self.notes.contains(&note) {
            self.notes.push(note);
        }
    }
}

fn shifted(text: &str, offset: u64) -> Result<Id, String> {
    value::id(text)?
        .checked_add(offset)
        .map(Id)
        .ok_or("with its offset, the id does not fit in 64 bits".to_owned())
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
