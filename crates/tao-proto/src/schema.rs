//! Converts a schema to its public listing.

use std::time::Duration;

use tao_model::Catalog;
use tao_model::schema::FieldRules;

use crate::v1;

impl From<&Catalog> for v1::GetSchemaResponse {
    fn from(catalog: &Catalog) -> Self {
        let schema = &catalog.schema;
        let bound = |bound: Option<Duration>| bound?.try_into().ok();
        let objects = schema.declared_object_types().map(|otype| v1::ObjectType {
            number: otype.number.0.into(),
            label: otype.label.clone().unwrap_or_default(),
            expires_after: bound(otype.expires_after),
            name: otype.name.clone(),
            any_fields: otype.fields.accepts_any(),
            fields: fields(&otype.fields),
            max_staleness: bound(otype.max_staleness),
            table: otype.table.clone().unwrap_or_default(),
        });
        let end = |otype: Option<_>| Some(schema.object_type(otype?).ok()?.name.clone());
        let assocs = schema.declared_assoc_types().map(|atype| v1::AssocType {
            name: atype.name.clone(),
            any_fields: atype.fields.accepts_any(),
            fields: fields(&atype.fields),
            max_staleness: bound(atype.max_staleness),
            inverse: schema.inverse_of(atype).map(|it| it.name.clone()).unwrap_or_default(),
            limit: atype.limit,
            number: atype.number.0.into(),
            owns: atype.owns,
            keep: atype.keep.unwrap_or(0),
            expires_after: bound(atype.expires_after),
            from: end(atype.ends[0]).unwrap_or_default(),
            to: end(atype.ends[1]).unwrap_or_default(),
        });
        Self {
            version: catalog.schema_version(),
            source: schema.source().to_owned(),
            object_types: objects.collect(),
            assoc_types: assocs.collect(),
        }
    }
}

fn fields(rules: &FieldRules) -> Vec<v1::Field> {
    let fields = rules.declared().map(|(name, rule)| v1::Field {
        name: name.to_owned(),
        r#type: rule.kind.to_string(),
        unique: rule.is_unique,
        default_value: rule.default.clone().map(Into::into),
    });
    fields.collect()
}
