//! Shows fields as text, by what the schema says of their types.

use std::collections::BTreeMap;

use tao_files::{time, value};
use tao_model::{Kind, Value};
use tao_proto::v1;
use tao_proto::v1::schema_service_client::SchemaServiceClient;
use tonic::service::Routes;

use super::failure::Failed;

const LABEL_CHARS: usize = 60;

/// Pairs of a name and a value.
type Texts = Vec<(String, String)>;

pub struct Types(pub v1::GetSchemaResponse);

impl Types {
    pub async fn load(routes: &Routes) -> Result<Self, Failed> {
        Ok(Self(
            SchemaServiceClient::new(routes.clone())
                .get_schema(v1::GetSchemaRequest {})
                .await?
                .into_inner(),
        ))
    }

    fn otype(&self, object: &v1::Object) -> Option<&v1::ObjectType> {
        self.0.object_types.iter().find(|it| it.name == object.otype)
    }

    pub fn object_texts(&self, object: &v1::Object) -> Texts {
        texts(self.otype(object).map_or(&[], |it| &it.fields), &object.fields)
    }

    pub fn assoc_texts(&self, atype: &str, assoc: &v1::Assoc) -> Texts {
        let atype = self.0.assoc_types.iter().find(|it| it.name == atype);
        texts(atype.map_or(&[], |it| &it.fields), &assoc.fields)
    }

    /// The start of the field that the type names as its label. A type without a label shows its name
    /// or title, or else its first non-empty string field.
    pub fn label(&self, object: &v1::Object) -> String {
        let text = match self.otype(object).filter(|it| !it.label.is_empty()) {
            Some(otype) => self
                .object_texts(object)
                .into_iter()
                .find(|(name, _)| *name == otype.label)
                .map(|(_, text)| text),
            None => {
                let preferred =
                    ["name", "title"].into_iter().filter_map(|name| object.fields.get(name));
                preferred.chain(object.fields.values()).find_map(|value| match &value.kind {
                    Some(v1::value::Kind::StringValue(text)) if !text.is_empty() => {
                        Some(text.clone())
                    }
                    _ => None,
                })
            }
        };
        text.map(|text| text.chars().take(LABEL_CHARS).collect()).unwrap_or_default()
    }
}

fn texts(declared: &[v1::Field], fields: &BTreeMap<String, v1::Value>) -> Texts {
    let is_time = |name: &str| {
        declared.iter().any(|it| it.name == name && it.r#type.parse() == Ok(Kind::Time))
    };
    let text = |name: &str, value: &v1::Value| match value.clone().into_model() {
        Some(Value::Int(ms)) if is_time(name) => time::show_exact_ms(ms),
        other => other.as_ref().map(value::text).unwrap_or_default(),
    };
    fields.iter().map(|(name, value)| (name.clone(), text(name, value))).collect()
}
