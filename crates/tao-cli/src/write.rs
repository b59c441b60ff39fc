//! What the commands that write have in common, whether they run alone or in `tao commit`.

use std::collections::BTreeMap;

use serde_json::{Value as Json, json};
use tao_client::{AnyWrite, Client, Fields, WriteResult};
use tao_files::json_out::integer;
use tao_model::{Error, Id, Schema};
use tokio::sync::OnceCell;

use crate::arguments::Assignments;
use crate::output::Format;
use crate::{exit, remote};

/// Finds the types that say how the text of a field is parsed.
pub struct FieldParser<'a> {
    client: &'a Client,
    schema: OnceCell<Schema>,
    /// The types of the objects that earlier writes of the same commit add.
    pub added: BTreeMap<u64, String>,
}

impl<'a> FieldParser<'a> {
    pub fn new(client: &'a Client) -> Self {
        Self { client, schema: OnceCell::new(), added: BTreeMap::new() }
    }

    async fn schema(&self) -> anyhow::Result<&Schema> {
        self.schema.get_or_try_init(|| remote::schema(self.client)).await
    }

    pub async fn of_otype(&self, otype: &str, fields: &Assignments) -> anyhow::Result<Fields> {
        let otype = self.schema().await?.object_type_named(otype).map_err(exit::failed)?;
        fields.parse(&otype.name, &otype.fields)
    }

    pub async fn of_atype(&self, atype: &str, fields: &Assignments) -> anyhow::Result<Fields> {
        let atype = self.schema().await?.assoc_type_named("atype", atype).map_err(exit::failed)?;
        fields.parse(&atype.name, &atype.fields)
    }

    pub async fn of_object(&self, id: u64, fields: &Assignments) -> anyhow::Result<Fields> {
        if fields.fields.is_empty() {
            return Ok(Fields::new());
        } else if let Some(otype) = self.added.get(&id) {
            return self.of_otype(otype, fields).await;
        }
        let found = self.client.critical().obj_get(id).await.map_err(exit::refused)?;
        self.of_otype(&found.ok_or_else(|| exit::failed(Error::no_object(Id(id))))?.otype, fields)
            .await
    }
}

pub async fn send(client: &Client, write: AnyWrite, format: Format) -> anyhow::Result<()> {
    let done = client.write(write).await.map_err(exit::refused)?;
    let mut record = record(done.output);
    record["token"] = json!(done.token);
    format.record(&record)
}

pub fn record(result: WriteResult) -> Json {
    let with = |mut record: Json, incremented: BTreeMap<String, i64>| {
        if !incremented.is_empty() {
            record["incremented"] =
                incremented.into_iter().map(|(name, sum)| (name, integer(sum))).collect();
        }
        record
    };
    match result {
        WriteResult::AddedObject(it) => {
            json!({ "id": integer(it.id), "version": integer(it.version) })
        }
        WriteResult::UpdatedObject { version, incremented, .. } => {
            with(json!({ "version": integer(version) }), incremented)
        }
        WriteResult::AddedAssoc(it) => json!({ "created": it.created, "time": integer(it.time) }),
        WriteResult::UpdatedAssoc { time, incremented, .. } => {
            with(json!({ "time": integer(time) }), incremented)
        }
        WriteResult::DeletedObject(deleted) | WriteResult::DeletedAssoc(deleted) => {
            json!({ "deleted": deleted })
        }
        WriteResult::ChangedAssocType(changed) => json!({ "changed": changed }),
        _ => json!({}),
    }
}
