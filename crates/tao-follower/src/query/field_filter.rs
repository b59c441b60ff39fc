//! A step's `where`: tests on the fields of the objects or associations that it reads.

use tao_model::schema::FieldRules;
use tao_model::{Atype, Excerpt, Fields, Reason, Result, Schema, Value};
use tao_proto::{request, v1};

const MAX_FIELD_FILTERS: usize = 4;

pub struct FieldFilter {
    field: String,
    equals: Value,
    negate: bool,
}

/// `listed` is the type of the associations that the step reads, if it reads any.
pub fn parse(
    schema: &Schema,
    listed: Option<Atype>,
    reads_objects: bool,
    filters: Vec<v1::FieldFilter>,
) -> Result<Vec<FieldFilter>> {
    if filters.len() > MAX_FIELD_FILTERS {
        return Err(Reason::OverLimit.because("where may have four filters"));
    }
    let parse = |v1::FieldFilter { field, equals, negate }| {
        let mut test = request::fields([(field.clone(), equals.unwrap_or_default())].into())?;
        match listed {
            Some(atype) => {
                schema.assoc_type(atype).and_then(|it| it.fields.check(&it.name, &test))?
            }
            None if !reads_objects => {
                return Err(Reason::Malformed
                    .because("where is set, but the step reads no objects or associations"));
            }
            None if schema
                .declared_object_types()
                .any(|it| it.fields.check(&it.name, &test).is_ok()) => {}
            None => {
                return Err(Reason::UnknownField.because(format!(
                    "no object type has a field {} of that kind",
                    Excerpt(&field)
                )));
            }
        }
        Ok(test.pop_first().map(|(field, equals)| FieldFilter { field, equals, negate }))
    };
    filters.into_iter().map(parse).filter_map(Result::transpose).collect()
}

pub fn passes(filters: &[FieldFilter], rules: &FieldRules, stored: &Fields) -> bool {
    let passes = |fields| {
        filters
            .iter()
            .all(|it| (rules.value_in(&fields, &it.field) == Some(&it.equals)) != it.negate)
    };
    filters.is_empty() || rules.read(stored).is_ok_and(passes)
}
