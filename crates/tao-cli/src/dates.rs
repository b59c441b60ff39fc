//! Shows the values of `time` fields as dates, which an import reads back exactly.

use tao_client::{Client, Fields, Value};
use tao_files::time::show_exact_ms;
use tao_model::schema::FieldRules;
use tao_model::{Kind, Schema};

use crate::remote;

pub struct Dates(Schema);

impl Dates {
    pub async fn of(client: &Client) -> anyhow::Result<Self> {
        remote::schema(client).await.map(Self)
    }

    pub fn in_object(&self, otype: &str, fields: &mut Fields) {
        self.0.object_type_named(otype).into_iter().for_each(|it| show(&it.fields, fields));
    }

    pub fn in_assoc(&self, atype: &str, fields: &mut Fields) {
        self.0.assoc_type_named("atype", atype).into_iter().for_each(|it| show(&it.fields, fields));
    }
}

fn show(rules: &FieldRules, fields: &mut Fields) {
    for (name, _) in rules.declared().filter(|(_, rule)| rule.kind == Kind::Time) {
        if let Some(ms) = fields.get(name).and_then(Value::as_int) {
            fields.insert(name.into(), show_exact_ms(ms).into());
        }
    }
}
