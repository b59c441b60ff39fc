//! Parses a write request into the model's [`Write`], checking all that needs no database.

#![deny(clippy::wildcard_enum_match_arm)]

use std::collections::BTreeMap;

use sha2::{Digest, Sha256};
use tao_model::{
    AssocKey, Catalog, CommitId, Condition, Error, Excerpt, Fields, Id, IfTaken, JobKind, Mutation,
    NewObject, Patch, Reason, ReceiptKey, RequestId, Result, Schema, Version, Write, limits,
    scramble,
};
use uuid::Uuid;

use crate::v1::condition::Kind;
use crate::v1::obj_add_request::Placement;
use crate::v1::operation::Call;
use crate::{features, request, routing, v1};

/// For a new object that may go on any shard, `anywhere` gives an id on the shard to use. `entropy`
/// picks the new object's id within its shard, and names a commit that has no request id.
pub fn parse(
    mut call: Call,
    catalog: &Catalog,
    anywhere: impl FnOnce() -> Id,
    entropy: u128,
) -> Result<Write> {
    features::check(&call, catalog.level)?;
    let anchor =
        routing::anchor(&call, |atype| catalog.schema.has_inverse(atype)).unwrap_or_else(anywhere);
    let request_id = take_request_id(&mut call, anchor)?;
    let write = if let Call::Commit(request) = call {
        let id = request_id.map_or_else(
            || uuid::Builder::from_random_bytes(entropy.to_be_bytes()).into_uuid(),
            |id| id.key.request_id,
        );
        Write { commit: Some(CommitId(id)), ..commit(request, catalog, anchor, entropy as u64)? }
    } else {
        Write::of(mutation(call, catalog, anchor, entropy as u64)?)
    };
    check_increments(&write)?;
    Ok(Write { request_id, ..write })
}

fn commit(
    request: v1::CommitRequest,
    catalog: &Catalog,
    anchor: Id,
    entropy: u64,
) -> Result<Write> {
    if request.writes.is_empty() {
        return Err(Reason::Malformed.because("the commit has no writes; send 1 to 100"));
    }
    for (field, len) in [("require", request.require.len()), ("writes", request.writes.len())] {
        if len > limits::COMMIT_LEN {
            let message = format!("{field} has {len} entries, but a commit may have 100; split it");
            return Err(Reason::OverLimit.because(message));
        }
    }
    let conditions = request.require.into_iter().enumerate().map(|(index, required)| {
        condition(required, &catalog.schema).map_err(|error| error.in_commit("condition", index))
    });
    let write = |index: usize, write: v1::Write| {
        let no_call = || Reason::Malformed.because("it has no call; set one, such as obj_add");
        let mut call = Call::from(write.call.ok_or_else(no_call)?);
        if routing::request_id_of(&mut call).is_some_and(|id| !id.is_empty()) {
            return Err(
                Reason::Malformed.because("it has a request_id; set that of the commit instead")
            );
        }
        mutation(call, catalog, anchor, scramble(entropy.wrapping_add(index as u64)))
    };
    let mutations = request.writes.into_iter().enumerate();
    let mutations = mutations
        .map(|(index, it)| write(index, it).map_err(|error| error.in_commit("write", index)));
    Ok(Write {
        conditions: conditions.collect::<Result<_>>()?,
        mutations: mutations.collect::<Result<_>>()?,
        by_sync: request.by_sync,
        ..Write::default()
    })
}

fn condition(condition: v1::Condition, schema: &Schema) -> Result<Condition> {
    let contradiction =
        |what| Err(Reason::Malformed.because(format!("{what}, so it can never hold")));
    match condition.kind {
        None => Err(Reason::Malformed.because("it is empty; set object, assoc or count")),
        Some(Kind::Object(object)) => {
            match (request::id("id", object.id)?, object.absent, version(object.version)) {
                (id, false, version) => Ok(Condition::Object { id, version }),
                (id, true, None) => Ok(Condition::NoObject { id }),
                (_, true, Some(_)) => contradiction("it sets both absent and version"),
            }
        }
        Some(Kind::Assoc(assoc)) => {
            let key = assoc_key(schema, assoc.id1, &assoc.atype, assoc.id2)?;
            let fields = request::fields(assoc.fields)?;
            schema.assoc_type(key.list.atype)?.fields.check(&assoc.atype, &fields)?;
            match (assoc.absent, fields.is_empty()) {
                (false, _) => Ok(Condition::Assoc { key, fields }),
                (true, true) => Ok(Condition::NoAssoc { key }),
                (true, false) => contradiction("it sets both absent and fields"),
            }
        }
        Some(Kind::Count(count)) => {
            let list = request::list(schema, count.id1, &count.atype)?;
            let (min, max) = (count.min.unwrap_or(0), count.max.unwrap_or(u64::MAX));
            if min > max {
                contradiction("its min is above its max")
            } else {
                Ok(Condition::Count { list, min, max })
            }
        }
    }
}

fn mutation(call: Call, catalog: &Catalog, anchor: Id, entropy: u64) -> Result<Mutation> {
    let schema = &catalog.schema;
    Ok(match call {
        Call::ObjAdd(add) => add_object(add, catalog, anchor, entropy)?,
        Call::ObjUpdate(update) => {
            let id = request::id("id", update.id)?;
            let patch = patch(update.fields, update.remove, update.increment)?;
            Fields::encode(patch.set.clone()).within(limits::OBJECT_BYTES, "an object")?;
            Mutation::UpdateObject { id, patch, if_version: version(update.if_version) }
        }
        Call::ObjDelete(delete) => {
            let id = request::id("id", delete.id)?;
            let purge = delete.purge.then(|| JobKind::Purge.row(id, catalog.sharding));
            Mutation::DeleteObject { id, if_version: version(delete.if_version), purge }
        }
        Call::AssocAdd(add) => {
            let key = assoc_key(schema, add.id1, &add.atype, add.id2)?;
            let fields =
                schema.assoc_type(key.list.atype)?.encode_new(request::fields(add.fields)?)?;
            Mutation::AddAssoc { key, time: add.time, fields, if_absent: add.if_absent }
        }
        Call::AssocUpdate(update) => {
            let key = assoc_key(schema, update.id1, &update.atype, update.id2)?;
            let patch = patch(update.fields, update.remove, update.increment)?;
            schema.assoc_type(key.list.atype)?.encode(patch.set.clone())?;
            Mutation::UpdateAssoc { key, time: update.time, patch }
        }
        Call::AssocDelete(delete) => {
            Mutation::DeleteAssoc { key: assoc_key(schema, delete.id1, &delete.atype, delete.id2)? }
        }
        Call::AssocChangeType(change) => {
            let key = assoc_key(schema, change.id1, &change.atype, change.id2)?;
            let new_atype = schema.assoc_type_named("new_atype", &change.new_atype)?.number;
            Mutation::ChangeAssocType { key, new_atype }
        }
        Call::Commit(_)
        | Call::ObjGet(_)
        | Call::ObjLookup(_)
        | Call::AssocGet(_)
        | Call::AssocCount(_)
        | Call::AssocRange(_)
        | Call::AssocTimeRange(_) => return Err(not_a_write()),
    })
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

fn version(number: u64) -> Option<Version> {
    (number != 0).then_some(Version(number))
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
    let fields = otype.encode_new(request::fields(add.fields)?)?;
    let drawn_near = |id| catalog.sharding.allocate(catalog.shard(id), entropy);
    let (id, if_taken) = match (add.placement, add.replace) {
        (Some(Placement::Id(id)), true) => (Id(id), IfTaken::Replace),
        (Some(Placement::Id(id)), false) => (Id(id), IfTaken::Refuse),
        (Some(Placement::Near(id)), false) => (drawn_near(Id(id)), IfTaken::DrawAgain),
        (None, false) => (drawn_near(anchor), IfTaken::DrawAgain),
        (Some(Placement::Near(_)) | None, true) => {
            return Err(Reason::MissingId.because("replace is set, but id is missing; set it"));
        }
    };
    let (otype, created_ms) = (otype.number, add.created);
    Ok(Mutation::AddObject(NewObject { id, if_taken, otype, fields, created_ms }))
}

fn patch(
    set: BTreeMap<String, v1::Value>,
    remove: Vec<String>,
    increment: BTreeMap<String, i64>,
) -> Result<Patch> {
    let patch =
        Patch { set: request::fields(set)?, remove: remove.into_iter().collect(), increment };
    let Patch { set, remove, increment } = &patch;
    let clashes = [
        ("fields and remove", remove.iter().find(|name| set.contains_key(*name))),
        ("fields and increment", increment.keys().find(|name| set.contains_key(*name))),
        ("remove and increment", increment.keys().find(|name| remove.contains(*name))),
    ];
    if let Some((parts, name)) =
        clashes.into_iter().find_map(|(parts, name)| Some((parts, Excerpt(name?))))
    {
        return Err(
            Reason::Malformed.because(format!("field {name} is in both {parts}; drop it from one"))
        );
    }
    Ok(patch)
}

fn check_increments(write: &Write) -> Result<()> {
    let mut names = Vec::new();
    for mutation in &write.mutations {
        if let Mutation::UpdateObject { patch, .. } | Mutation::UpdateAssoc { patch, .. } = mutation
        {
            names.extend(patch.increment.keys());
        }
    }
    if names.len() > limits::INCREMENTS
        || names.iter().any(|it| it.len() > limits::INCREMENT_NAME_BYTES)
    {
        return Err(Reason::OverLimit.because(
            "a request may increment 200 fields, with names of up to 200 bytes; send less",
        ));
    }
    Ok(())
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
            level: tao_model::FeatureLevel::NEWEST,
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
        let commit = |calls: Vec<Call>| {
            let writes = calls.into_iter().map(Into::into).collect();
            Call::Commit(v1::CommitRequest { writes, ..Default::default() })
        };
        for (call, home) in [
            (commit(vec![add("likes"), add("saw")]), 4),
            (commit(vec![user(None), add("saw"), add("likes")]), 9),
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
