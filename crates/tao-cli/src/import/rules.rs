//! Checks rows against the cluster and against each other, before anything is written: ids, unique
//! values and typed ends.

use std::collections::HashMap;

use parking_lot::Mutex;
use tao_client::{Client, Value};
use tao_files::{Key, Row};
use tao_model::{AssocKey, Excerpt, Id, Otype, Reason, Result, Schema};

const ID_REMEDY: &str = "ids are unique across types, so give --id-offset, and the same as \
    --id1-offset or --id2-offset for associations";

/// Remembers what the file's earlier rows would write.
pub struct Rules {
    client: Client,
    schema: Schema,
    /// The objects of the types that are some association's `from` or `to`, each with its first line.
    ends: Mutex<HashMap<(Id, Otype), u64>>,
    /// For each unique value's claim, its object and line.
    claims: Mutex<HashMap<AssocKey, (Id, u64)>>,
}

impl Rules {
    pub fn new(client: &Client, schema: &Schema) -> Self {
        Self {
            client: client.clone(),
            schema: schema.clone(),
            ends: Mutex::default(),
            claims: Mutex::default(),
        }
    }

    /// Call this for each row, in the file's order. Returns whether [`Self::check`] must see the row.
    pub fn note(&self, row: &Row) -> bool {
        match row.key {
            Key::Object(id, otype) => {
                if self.schema.assoc_types().iter().any(|atype| atype.ends.contains(&Some(otype))) {
                    self.ends.lock().entry((id, otype)).or_insert(row.line);
                }
                let unique =
                    self.schema.object_type(otype).into_iter().flat_map(|it| it.fields.unique());
                for (field, value) in unique.filter_map(|name| row.fields.get_key_value(name)) {
                    if let Ok(value) = self.schema.unique_value(otype, field, value.clone()) {
                        self.claims.lock().entry(value.claim).or_insert((id, row.line));
                    }
                }
                true
            }
            Key::Assoc(key) => !self.schema.ends(key).all(|end| self.is_before(end, row.line)),
        }
    }

    fn is_before(&self, end: (Id, Otype), line: u64) -> bool {
        self.ends.lock().get(&end).is_some_and(|first| *first < line)
    }

    pub async fn check(&self, row: &Row) -> Result<()> {
        match row.key {
            Key::Object(id, otype) => {
                self.check_id(id, otype).await?;
                self.check_unique(row, id, otype).await
            }
            Key::Assoc(key) => self.check_ends(key, row.line).await,
        }
    }

    async fn check_unique(&self, row: &Row, id: Id, otype: Otype) -> Result<()> {
        let Self { client, schema, .. } = self;
        let declared = schema.object_type(otype)?;
        for (field, value) in
            declared.fields.unique().filter_map(|name| row.fields.get_key_value(name))
        {
            let taken = |by: String| {
                let message =
                    format!("{by} has the same value in the unique field {}", Excerpt(field));
                Err(Reason::NotUnique.because(message).with_detail("field", field))
            };
            let claim = schema.unique_value(otype, field, value.clone())?.claim;
            if let Some(&(first, line)) = self.claims.lock().get(&claim)
                && first != id
            {
                return taken(format!("line {line}"));
            }
            let holder =
                client.obj_lookup(&declared.name, field, Value::from_model(value.clone())).await;
            if let Some(holder) =
                holder.map_err(tao_client::Error::into_model)?.filter(|it| it.id != id.0)
            {
                return taken(format!("object {}", holder.id));
            }
        }
        Ok(())
    }

    async fn check_ends(&self, key: AssocKey, line: u64) -> Result<()> {
        for (id, otype) in self.schema.ends(key) {
            let name = &self.schema.object_type(otype)?.name;
            if !self.is_before((id, otype), line) && self.type_of(id).await?.as_ref() != Some(name)
            {
                return Err(Reason::NoObject.because(format!(
                    "there is no {name} with id {id}; import the objects first"
                )));
            }
        }
        Ok(())
    }

    /// Fails if an object of another type has the id.
    pub async fn check_id(&self, id: Id, otype: Otype) -> Result<()> {
        match self.type_of(id).await? {
            Some(holder) if holder != self.schema.object_type(otype)?.name => Err(Reason::IdTaken
                .because(format!("id {id} is taken by an object of type {holder}; {ID_REMEDY}"))),
            _ => Ok(()),
        }
    }

    async fn type_of(&self, id: Id) -> Result<Option<String>> {
        let found = self.client.obj_get(id.0).await.map_err(tao_client::Error::into_model)?;
        Ok(found.map(|object| object.otype.clone()))
    }
}
