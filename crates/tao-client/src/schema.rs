//! Reads and changes the cluster's schema.

use std::time::Duration;

use tao_proto::v1::schema_service_client::SchemaServiceClient;
use tao_proto::{PEER_MESSAGE_BYTES, v1};

use crate::retry::CallKind;
use crate::{Client, Result, Value};

/// The types of the graph.
#[derive(Clone, Debug, PartialEq)]
#[non_exhaustive]
pub struct Schema {
    /// Grows with each schema that the cluster adopts.
    pub version: u64,
    /// The TOML text.
    pub source: String,
    /// In the order in which they were added.
    pub object_types: Vec<ObjectType>,
    /// In the order in which they were added, inverses included.
    pub assoc_types: Vec<AssocType>,
}

/// One type of object.
#[derive(Clone, Debug, PartialEq)]
#[non_exhaustive]
pub struct ObjectType {
    /// The name by which calls refer to the type.
    pub name: String,
    /// `None` if the type declares no fields, and so accepts any.
    pub fields: Option<Vec<Field>>,
    /// The bound on staleness that every read of the type has.
    pub max_staleness: Option<Duration>,
    /// The SQL table that holds the type's fields as columns, if it has one.
    pub table: Option<String>,
    /// The number that stands for the type in the databases' tables.
    pub number: u32,
    /// The field to show as an object's title.
    pub label: Option<String>,
    /// How long after its creation an object is purged.
    pub expires_after: Option<Duration>,
}

/// One type of association.
#[derive(Clone, Debug, PartialEq)]
#[non_exhaustive]
pub struct AssocType {
    /// The name by which calls refer to the type.
    pub name: String,
    /// `None` if the type declares no fields, and so accepts any.
    pub fields: Option<Vec<Field>>,
    /// The bound on staleness that every read of the type has.
    pub max_staleness: Option<Duration>,
    /// The type of the association that tao keeps in the other direction.
    pub inverse: Option<String>,
    /// The most entries in one answer. It does not cap the list.
    pub limit: u32,
    /// The object type that `id1` must have, if the schema demands one.
    pub from: Option<String>,
    /// The object type that `id2` must have, if the schema demands one.
    pub to: Option<String>,
    /// The number that stands for the type in the databases' tables.
    pub number: u32,
    /// Whether purging `id1` purges the objects that its list leads to.
    pub owns: bool,
    /// The cap on the length of a list.
    pub keep: Option<u64>,
    /// How long after its time an association is deleted.
    pub expires_after: Option<Duration>,
}

/// A declared field.
#[derive(Clone, Debug, PartialEq)]
#[non_exhaustive]
pub struct Field {
    /// The field's key in [`Fields`](crate::Fields).
    pub name: String,
    /// As the schema spells it: `string`, `int`, `float`, `bool`, `bytes`, `time` or `json`.
    pub kind: String,
    /// What a read shows if the field is not set.
    pub default: Option<Value>,
    /// Whether no two objects of the type may have the same value in it.
    pub is_unique: bool,
}

/// A schema to put in place of the cluster's.
#[derive(Clone, Debug)]
#[must_use]
pub struct SchemaChange(v1::ApplySchemaRequest);

/// The result of [`Client::apply_schema`].
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct AppliedSchema {
    /// What differs from the schema before, one line each, for people.
    pub changes: Vec<String>,
    /// The version that is in force now.
    pub version: u64,
    /// What the change does to stored rows, one line each, for people.
    pub costs: Vec<String>,
    /// Whether the change needs [`SchemaChange::allow_data_loss`].
    pub loses_data: bool,
    /// Whether a [job](Client::jobs) must finish the change.
    pub needs_backfill: bool,
}

impl SchemaChange {
    /// `source` is the whole TOML text.
    pub fn new(source: impl Into<String>) -> Self {
        Self(v1::ApplySchemaRequest { source: source.into(), ..Default::default() })
    }

    /// Checks and compares the schema, but changes nothing.
    pub fn dry_run(mut self) -> Self {
        self.0.dry_run = true;
        self
    }

    /// Allows a change that deletes stored data.
    pub fn allow_data_loss(mut self) -> Self {
        self.0.allow_data_loss = true;
        self
    }

    /// Applies only if the cluster's schema is at this version. Zero sets no condition.
    pub fn if_version(mut self, version: u64) -> Self {
        self.0.if_version = version;
        self
    }
}

impl Client {
    /// The schema that a follower of the tier is using.
    pub async fn schema(&self) -> Result<Schema> {
        let send = |channel, request| async move {
            let service = SchemaServiceClient::new(channel);
            service.max_decoding_message_size(PEER_MESSAGE_BYTES).get_schema(request).await
        };
        let listing = self.unary(CallKind::Read, v1::GetSchemaRequest {}, send).await?;
        let object_type = |it: v1::ObjectType| ObjectType {
            name: it.name,
            fields: fields(it.any_fields, it.fields),
            max_staleness: it.max_staleness.and_then(|bound| bound.try_into().ok()),
            table: Some(it.table).filter(|name| !name.is_empty()),
            number: it.number,
            label: Some(it.label).filter(|name| !name.is_empty()),
            expires_after: it.expires_after.and_then(|age| age.try_into().ok()),
        };
        let assoc_type = |it: v1::AssocType| AssocType {
            name: it.name,
            fields: fields(it.any_fields, it.fields),
            max_staleness: it.max_staleness.and_then(|bound| bound.try_into().ok()),
            inverse: Some(it.inverse).filter(|name| !name.is_empty()),
            limit: it.limit,
            number: it.number,
            owns: it.owns,
            keep: Some(it.keep).filter(|keep| *keep > 0),
            expires_after: it.expires_after.and_then(|age| age.try_into().ok()),
            from: Some(it.from).filter(|name| !name.is_empty()),
            to: Some(it.to).filter(|name| !name.is_empty()),
        };
        Ok(Schema {
            version: listing.version,
            source: listing.source,
            object_types: listing.object_types.into_iter().map(object_type).collect(),
            assoc_types: listing.assoc_types.into_iter().map(assoc_type).collect(),
        })
    }

    /// Replaces the cluster's schema while it serves. This takes an admin key. A change that the
    /// stored data does not allow fails as [`SchemaRefused`](crate::Reason::SchemaRefused).
    ///
    /// While a table that must be altered is in use, the call waits and tries again. Give it a long
    /// [`timeout`](Self::timeout) for that. It is never sent again after an unknown outcome.
    pub async fn apply_schema(&self, change: SchemaChange) -> Result<AppliedSchema> {
        let send = |channel, request| async move {
            SchemaServiceClient::new(channel).apply_schema(request).await.inspect_err(|status| {
                if tao_proto::from_status(status).retry_after.is_some() {
                    tracing::warn!("waiting: {}", status.message());
                }
            })
        };
        let v1::ApplySchemaResponse { changes, version, costs, loses_data, needs_backfill } =
            self.unary(CallKind::UnrepeatableWrite, change.0, send).await?;
        Ok(AppliedSchema { changes, version, costs, loses_data, needs_backfill })
    }
}

fn fields(accepts_any: bool, declared: Vec<v1::Field>) -> Option<Vec<Field>> {
    let field = |it: v1::Field| Field {
        name: it.name,
        kind: it.r#type,
        is_unique: it.unique,
        default: it.default_value.and_then(Value::from_wire),
    };
    (!accepts_any).then(|| declared.into_iter().map(field).collect())
}
