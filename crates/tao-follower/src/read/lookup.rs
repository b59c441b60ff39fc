//! Finds an object by a unique value: reads the value's claim, and then the object that it names.

use std::time::Duration;

use tao_cache::View;
use tao_model::{
    Answer, Catalog, Cause, Excerpt, FeatureLevel, Fields, Id, ObjectRef, Query, Reason, Result,
    Schema, TimeSpan, UniqueValue,
};
use tao_proto::{request, v1};

use super::request::{Options, Read};

/// The field number of a lookup in `Operation`, and of its response in `Outcome`.
pub const FIELD: u32 = 14;

/// The claim and the object are read one after the other, so the value may move to another object
/// in between. A lookup follows it at most this often.
pub const MAX_MOVES: usize = 3;

pub struct Lookup {
    pub value: UniqueValue,
    options: Options,
    type_bound: Option<Duration>,
}

pub fn parse_value(
    schema: &Schema,
    otype: &str,
    field: &str,
    value: Option<v1::Value>,
) -> Result<UniqueValue> {
    let otype = schema.object_type_named(otype)?.number;
    if schema.unclaimed_fields(otype).any(|name| name == field) {
        return Err(Cause::SchemaChanging.because(format!(
            "field {} is still being made unique; wait for that with `tao jobs wait`",
            Excerpt(field)
        )));
    }
    let missing = || {
        Reason::Malformed
            .because(format!("the value to find in field {} is missing", Excerpt(field)))
    };
    let parsed = request::fields([(field.to_owned(), value.ok_or_else(missing)?)].into())?;
    schema.unique_value(otype, field, parsed.into_values().next().ok_or_else(missing)?)
}

pub fn claim_query(value: &UniqueValue) -> Query {
    Query::assocs(value.claim.list, [value.claim.id2.0], TimeSpan::ALL)
}

/// The object that the answer to a [`claim_query`] names.
pub fn holder(answer: &Answer) -> Option<Id> {
    let Answer::Page { assocs, .. } = answer else { return None };
    assocs.first().map(|claim| UniqueValue::holder(claim.time))
}

impl Lookup {
    pub fn parse(request: v1::ObjLookupRequest, catalog: &Catalog) -> Result<Self> {
        catalog.level.require(FeatureLevel::COMMITS, "ObjLookup")?;
        let value = parse_value(&catalog.schema, &request.otype, &request.field, request.value)?;
        let type_bound = catalog.schema.object_type(value.otype)?.max_staleness;
        Ok(Self { value, options: Options::parse(catalog, request.options)?, type_bound })
    }

    pub fn read(&self, catalog: &Catalog, query: Query) -> Read {
        self.options.read(catalog, query, self.type_bound)
    }

    /// The view to reply with, if the object in it has the value.
    pub fn check<'a>(&self, view: View<'a>) -> Option<View<'a>> {
        let View::Object { object, .. } = view else { return None };
        let has_it = |it: &ObjectRef<'_>| {
            self.value.is_in(it.otype, &Fields::from_encoded(it.fields.to_vec()))
        };
        Some(View::Object { object: Some(object.filter(has_it)?), is_hot: false })
    }
}
