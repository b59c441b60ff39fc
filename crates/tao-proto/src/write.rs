//! Parses a write request into the model's [`Write`], checking all that needs no database.

#![deny(clippy::wildcard_enum_match_arm)]

use sha2::{Digest, Sha256};
use tao_model::{
    AssocKey, Catalog, Condition, Error, Excerpt, Fields, Id, IfTaken, Mutation, NewObject, Reason,
    ReceiptKey, RequestId, Result, Schema, Version, Write, limits,
};
use uuid::Uuid;

use crate::v1::obj_add_request::Placement;
use crate::v1::operation::Call;
use crate::{request, routing, v1};

/// For a new object that may go on any shard, `anywhere` gives an id on the shard to use. `entropy`
/// picks the new object's id within its shard.
pub fn parse(
    mut call: Call,
    catalog: &Catalog,
    anywhere: impl FnOnce() -> Id,
    entropy: u64,
) -> Result<Write> {
    let schema = &catalog.schema;
    let anchor = routing::anchor(&call, |atype| schema.has_inverse(atype)).unwrap_or_else(anywhere);
    let request_id = take_request_id(&mut call, anchor)?;
    let (condition, mutation) = match call {
        Call::ObjAdd(add) => (None, add_object(add, catalog, anchor, entropy)?),
        Call::ObjUpdate(update) => {
            let id = request::id("id", update.id)?;
            (if_version(id, update.if_version), update_object(id, update)?)
        }
        Call::ObjDelete(delete) => {
            let id = request::id("id", delete.id)?;
            (if_version(id, delete.if_version), Mutation::DeleteObject { id })
        }
        Call::AssocAdd(add) => {
            let key = assoc_key(schema, add.id1, &add.atype, add.id2)?;
            let fields = schema.assoc_type(key.list.atype)?.encode(request::fields(add.fields)?)?;
            (None, Mutation::AddAssoc { key, time: add.time, fields })
        }
        Call::AssocDelete(delete) => {
            let key = assoc_key(schema, delete.id1, &delete.atype, delete.id2)?;
            (None, Mutation::DeleteAssoc { key })
        }
        Call::AssocChangeType(change) => {
            let key = assoc_key(schema, change.id1, &change.atype, change.id2)?;
            let new_atype = schema.assoc_type_named("new_atype", &change.new_atype)?.number;
            (None, Mutation::ChangeAssocType { key, new_atype })
        }
        Call::ObjGet(_)
        | Call::AssocGet(_)
        | Call::AssocCount(_)
        | Call::AssocRange(_)
        | Call::AssocTimeRange(_) => return Err(not_a_write()),
    };
    Ok(Write { conditions: Vec::from_iter(condition), mutations: vec![mutation], request_id })
}

/// Encodes a pair to reconcile in another region, as a delete request that names the pair.
pub fn encode_pair(schema: &Schema, AssocKey { list, id2 }: AssocKey) -> Result<v1::Operation> {
    let atype = schema.assoc_type(list.atype)?.name.clone();
    let (id1, id2) = (Some(list.id1.0), Some(id2.0));
    let delete = v1::AssocDeleteRequest { id1, atype, id2, ..Default::default() };
    Ok(v1::Operation { call: Some(Call::AssocDelete(delete)), ..Default::default() })
}

pub fn parse_pair(schema: &Schema, operation: v1::Operation) -> Result<AssocKey> {
    let Some(Call::AssocDelete(pair)) = operation.call else { return Err(not_a_write()) };
    assoc_key(schema, pair.id1, &pair.atype, pair.id2)
}

pub fn not_a_write() -> Error {
    Reason::Malformed.because("the operation is not a write")
}

/// Removes the request id from the call, so that the fingerprint covers only the write itself.
fn take_request_id(call: &mut Call, anchor: Id) -> Result<Option<RequestId>> {
    let text = std::mem::take(routing::request_id_of(call).ok_or_else(not_a_write)?);
    if text.is_empty() {
        return Ok(None);
    }
    let request_id = Uuid::try_parse(&text).map_err(|_| {
        let text = Excerpt(&text);
        Reason::Malformed
            .because(format!("request_id {text} is not a UUID; send one, or leave it empty"))
    })?;
    // Hash a fresh encoding, so that the order in which the client sent its fields does not matter.
    let mut encoded = Vec::new();
    call.encode(&mut encoded);
    let fingerprint = Sha256::digest(encoded).first_chunk().copied().unwrap_or_default();
    Ok(Some(RequestId { key: ReceiptKey { anchor, request_id }, fingerprint }))
}

fn if_version(id: Id, version: u64) -> Option<Condition> {
    (version != 0).then_some(Condition::ObjectVersion { id, version: Version(version) })
}

fn assoc_key(schema: &Schema, id1: Option<u64>, atype: &str, id2: Option<u64>) -> Result<AssocKey> {
    Ok(AssocKey { list: request::list(schema, id1, atype)?, id2: request::id("id2", id2)? })
}

fn add_object(
    add: v1::ObjAddRequest,
    catalog: &Catalog,
    anchor: Id,
    entropy: u64,
) -> Result<Mutation> {
    let otype = catalog.schema.object_type_named(&add.otype)?;
    let fields = otype.encode(request::fields(add.fields)?)?;
    let (id, if_taken) = match (add.placement, add.replace) {
        (Some(Placement::Id(id)), true) => (Id(id), IfTaken::Replace),
        (Some(Placement::Id(id)), false) => (Id(id), IfTaken::Refuse),
        (Some(Placement::Near(_)) | None, false) => {
            (catalog.sharding.allocate(catalog.shard(anchor), entropy), IfTaken::DrawAgain)
        }
        (Some(Placement::Near(_)) | None, true) => {
            return Err(Reason::MissingId.because("replace is set, but id is missing; set it"));
        }
    };
    let (otype, created_ms) = (otype.number, add.created);
    Ok(Mutation::AddObject(NewObject { id, if_taken, otype, fields, created_ms }))
}

fn update_object(id: Id, update: v1::ObjUpdateRequest) -> Result<Mutation> {
    if let Some(name) = update.remove.iter().find(|name| update.fields.contains_key(*name)) {
        let name = Excerpt(name);
        return Err(Reason::Malformed
            .because(format!("field {name} is in both fields and remove; drop it from one")));
    }
    let set = request::fields(update.fields)?;
    Fields::encode(set.clone()).within(limits::OBJECT_BYTES, "an object")?;
    Ok(Mutation::UpdateObject { id, set, remove: update.remove.into_iter().collect() })
}

#[cfg(test)]
mod tests {
    use tao_model::{ClusterId, Layout, Sharding};

    use super::*;

    const SCHEMA: &str = "[objects.user]\n[assocs.likes]\ninverse = 'liked_by'\n\
                          [assocs.friend]\ninverse = 'friend'\n[assocs.saw]";

    /// Clients route by the request and leaders by the parsed write, so the two must agree.
    #[test]
    fn a_request_is_routed_to_the_shard_that_orders_its_write() {
        let catalog = Catalog {
            cluster: ClusterId(Uuid::nil()),
            sharding: Sharding::default(),
            version: 1,
            schema: Schema::default().evolve(SCHEMA).unwrap(),
            layout: Layout::default(),
        };
        let (id1, id2) = (Some(9), Some(4));
        let add = |atype: &str| {
            let atype = atype.into();
            Call::AssocAdd(v1::AssocAddRequest { id1, atype, id2, ..Default::default() })
        };
        let change = |atype: &str, new_atype: &str| {
            let (atype, new_atype, request_id) = (atype.into(), new_atype.into(), String::new());
            let change = v1::AssocChangeTypeRequest { id1, atype, id2, new_atype, request_id };
            Call::AssocChangeType(change)
        };
        let user = |placement| {
            Call::ObjAdd(v1::ObjAddRequest {
                otype: "user".into(),
                placement,
                ..Default::default()
            })
        };
        for (call, home) in [
            (add("likes"), 4),
            (add("friend"), 4),
            (add("saw"), 9),
            (change("likes", "friend"), 4),
            (change("likes", "saw"), 9),
            (change("saw", "likes"), 9),
            (user(Some(Placement::Id(7))), 7),
            (user(Some(Placement::Near(7))), 7),
            (Call::ObjDelete(v1::ObjDeleteRequest { id: id1, ..Default::default() }), 9),
        ] {
            let routed = routing::anchor(&call, |atype| catalog.schema.has_inverse(atype));
            let write = parse(call.clone(), &catalog, || Id(0), 12_345).unwrap();
            assert_eq!(routed, Some(Id(home)), "{call:?}");
            assert_eq!(catalog.shard(write.home(&catalog.schema)), catalog.shard(Id(home)));
        }
    }
}
