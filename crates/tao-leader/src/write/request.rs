//! A write, checked as far as it can be without the database.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use sha2::{Digest, Sha256};

use tao_model::{
    AssocKey, Atype, Catalog, Excerpt, FieldMap, Fields, Id, Intent, Layout, Otype, Reason, Result,
    Route, Schema, Shard, limits,
};
use tao_proto::v1::operation::Call;
use tao_proto::{request, routing, v1};
use tao_store::ReceiptKey;
use uuid::Uuid;

use super::courier::Parcel;

pub struct Write {
    pub task: Task,
    /// Where it is ordered.
    pub home: Shard,
    /// Every shard that it may change in the home's database, in order.
    pub shards: Vec<Shard>,
    /// From its home to the other shard that it concerns.
    pub route: Option<Route>,
    pub identity: Option<Identity>,
    pub request_bytes: usize,
    /// That of the schema by which its shards were found.
    pub schema_version: u64,
}

#[derive(Clone, Copy, PartialEq)]
pub enum Intention {
    AsAsked,
    /// The operation is a delete, but only names a pair.
    Mend,
}

pub enum Task {
    /// What a caller asked for.
    Act(Action),
    Deliver(Arc<Parcel>),
}

/// What makes a retry recognisable.
#[derive(Clone, Copy)]
pub struct Identity {
    pub key: ReceiptKey,
    pub fingerprint: [u8; 16],
}

pub enum Action {
    /// If `is_allocated`, any other id on the same shard would do as well.
    AddObject {
        id: Id,
        is_allocated: bool,
        may_replace: bool,
        otype: Otype,
        fields: Fields,
        created_ms: Option<i64>,
    },
    UpdateObject {
        id: Id,
        set: FieldMap,
        remove: BTreeSet<String>,
        if_version: u64,
    },
    DeleteObject {
        id: Id,
        if_version: u64,
    },
    AddAssoc {
        key: AssocKey,
        time: Option<i64>,
        fields: Fields,
    },
    DeleteAssoc {
        key: AssocKey,
    },
    /// Makes the far side what the home side is.
    MendPair {
        key: AssocKey,
    },
    ChangeAssocType {
        key: AssocKey,
        new_atype: Atype,
    },
}

impl Write {
    /// `anywhere` chooses the shard of a new object that may have any, and `entropy` its id there.
    pub fn parse(
        operation: v1::Operation,
        intention: Intention,
        catalog: &Catalog,
        anywhere: impl FnOnce() -> Id,
        entropy: u64,
    ) -> Result<Self> {
        let not_a_write = || Reason::Malformed.because("the operation is not a write");
        let mut call = operation.call.ok_or_else(not_a_write)?;
        let anchor = routing::anchor(&call, |atype| catalog.schema.has_inverse(atype));
        let anchor = anchor.unwrap_or_else(anywhere);
        let request_id = routing::request_id_of(&mut call).ok_or_else(not_a_write)?;
        let request_id = parse_request_id(&std::mem::take(request_id))?;
        let identity = request_id.map(|request_id| Identity {
            key: ReceiptKey { anchor, request_id },
            fingerprint: fingerprint(&call),
        });
        let request_bytes = call.encoded_len();
        let action = match call {
            Call::ObjAdd(add) => add_object(add, catalog, anchor, entropy)?,
            call => other_action(call, &catalog.schema)?.ok_or_else(not_a_write)?,
        };

        let action = match (intention, action) {
            (Intention::Mend, Action::DeleteAssoc { key }) => Action::MendPair { key },
            (_, action) => action,
        };
        // A write names two ids at most, so there is one other shard at most.
        let home = catalog.shard(anchor);
        let assocs = action.assocs(&catalog.schema);
        let other = assocs.iter().map(|key| catalog.shard(key.list.id1)).find(|to| *to != home);
        let mut write = Self {
            task: Task::Act(action),
            home,
            shards: vec![home],
            route: other.map(|to| Route { from: home, to }),
            identity,
            request_bytes,
            schema_version: catalog.schema_version(),
        };
        write.place(&catalog.layout);
        Ok(write)
    }

    /// Decides whether its other shard is in the database of its home.
    pub fn place(&mut self, layout: &Layout) {
        if let (Task::Act(_), Some(Route { from, to })) = (&self.task, self.route) {
            let is_near = layout.database_of(from) == layout.database_of(to);
            self.shards = if is_near { vec![from.min(to), from.max(to)] } else { vec![from] };
        }
    }

    /// Its route, if that leads to another database.
    pub fn far_route(&self) -> Option<Route> {
        self.route.filter(|route| !self.shards.contains(&route.to))
    }

    pub fn delivery(parcel: Arc<Parcel>) -> Self {
        let route = parcel.route.reversed();
        Self {
            home: route.from,
            shards: vec![route.from],
            route: Some(route),
            identity: None,
            request_bytes: parcel.intents.iter().map(Intent::weight_bytes).sum(),
            schema_version: u64::MAX,
            task: Task::Deliver(parcel),
        }
    }

    /// The ids that it names. Its rows are stored under those that are on its shards.
    pub fn ids(&self) -> Vec<Id> {
        let (object, assocs) = match &self.task {
            Task::Act(action) => (action.object(), action.named_assocs()),
            Task::Deliver(parcel) => {
                let steps = parcel.intents.iter().flat_map(|intent| &intent.steps);
                (None, steps.map(|step| step.key).collect())
            }
        };
        let anchor = self.identity.map(|identity| identity.key.anchor);
        assocs
            .into_iter()
            .flat_map(|key| [key.list.id1, key.id2])
            .chain(object)
            .chain(anchor)
            .collect()
    }

    /// Every association that it may change in its own database.
    pub fn near_assocs(&self, catalog: &Catalog) -> Vec<AssocKey> {
        let mut keys = match &self.task {
            Task::Act(action) => action.assocs(&catalog.schema),
            Task::Deliver(parcel) => parcel
                .intents
                .iter()
                .flat_map(|intent| &intent.steps)
                .map(|step| step.key)
                .collect(),
        };
        keys.retain(|key| self.shards.contains(&catalog.shard(key.list.id1)));
        keys
    }
}

impl Action {
    pub fn object(&self) -> Option<Id> {
        match self {
            Self::AddObject { id, .. }
            | Self::UpdateObject { id, .. }
            | Self::DeleteObject { id, .. } => Some(*id),
            _ => None,
        }
    }

    /// The associations that it names.
    pub fn named_assocs(&self) -> Vec<AssocKey> {
        match *self {
            Self::AddAssoc { key, .. } | Self::DeleteAssoc { key } | Self::MendPair { key } => {
                vec![key]
            }
            Self::ChangeAssocType { key, new_atype } => vec![key, key.with_type(new_atype)],
            _ => Vec::new(),
        }
    }

    /// Every association that it may change, inverses included.
    fn assocs(&self, schema: &Schema) -> Vec<AssocKey> {
        self.named_assocs().into_iter().flat_map(|key| schema.sides(key)).collect()
    }
}

fn parse_request_id(text: &str) -> Result<Option<Uuid>> {
    let parsed = (!text.is_empty()).then(|| Uuid::try_parse(text)).transpose();
    parsed.map_err(|_| {
        Reason::Malformed.because(format!(
            "request_id {} is not a UUID; send one, or leave it empty",
            Excerpt(text)
        ))
    })
}

/// Of the call as we encode it, so that the order in which a client sent its fields is immaterial.
fn fingerprint(call: &Call) -> [u8; 16] {
    let mut encoded = Vec::new();
    call.encode(&mut encoded);
    Sha256::digest(encoded).first_chunk().copied().unwrap_or_default()
}

fn add_object(
    add: v1::ObjAddRequest,
    catalog: &Catalog,
    anchor: Id,
    entropy: u64,
) -> Result<Action> {
    let otype = catalog.schema.object_type_named(&add.otype)?;
    let fields = otype.encode(request::fields(add.fields)?)?;
    let is_allocated = !matches!(add.placement, Some(v1::obj_add_request::Placement::Id(_)));
    if add.replace && is_allocated {
        return Err(Reason::MissingId.because("replace is set, but id is missing; set it"));
    }
    let id = if is_allocated {
        catalog.sharding.allocate(catalog.shard(anchor), entropy)
    } else {
        anchor
    };
    Ok(Action::AddObject {
        id,
        is_allocated,
        may_replace: add.replace,
        otype: otype.number,
        fields,
        created_ms: add.created,
    })
}

fn other_action(call: Call, schema: &Schema) -> Result<Option<Action>> {
    let key = |id1, atype: &str, id2| -> Result<_> {
        Ok(AssocKey { list: request::list(schema, id1, atype)?, id2: request::id("id2", id2)? })
    };
    Ok(Some(match call {
        Call::ObjUpdate(update) => {
            let id = request::id("id", update.id)?;
            check_disjoint(&update.fields, &update.remove)?;
            let set = request::fields(update.fields)?;
            Fields::encode(set.clone()).within(limits::OBJECT_BYTES, "an object")?;
            let remove = update.remove.into_iter().collect();
            Action::UpdateObject { id, set, remove, if_version: update.if_version }
        }
        Call::ObjDelete(delete) => Action::DeleteObject {
            id: request::id("id", delete.id)?,
            if_version: delete.if_version,
        },
        Call::AssocAdd(add) => {
            let key = key(add.id1, &add.atype, add.id2)?;
            let fields = schema.assoc_type(key.list.atype)?.encode(request::fields(add.fields)?)?;
            Action::AddAssoc { key, time: add.time, fields }
        }
        Call::AssocDelete(delete) => {
            Action::DeleteAssoc { key: key(delete.id1, &delete.atype, delete.id2)? }
        }
        Call::AssocChangeType(change) => Action::ChangeAssocType {
            key: key(change.id1, &change.atype, change.id2)?,
            new_atype: schema.assoc_type_named("new_atype", &change.new_atype)?.number,
        },
        _ => return Ok(None),
    }))
}

fn check_disjoint(set: &BTreeMap<String, v1::Value>, remove: &[String]) -> Result<()> {
    let Some(name) = remove.iter().find(|name| set.contains_key(*name)) else { return Ok(()) };
    Err(Reason::Malformed
        .because(format!("field {} is in both fields and remove; drop it from one", Excerpt(name))))
}
