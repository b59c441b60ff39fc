//! A wrong request gets the documented status and a message that helps, and writes nothing.

use tao_model::Value;
use tonic::Code;

use crate::harness::calls::*;
use crate::harness::{Backend, Cluster, ROOMY};

on_every_backend!(wrong_requests_are_refused_alike_on_every_route);

fn invalid_arguments() -> Vec<(Call, &'static str, &'static str)> {
    let note = |fields| Call::ObjAdd(obj_add(9, "note", fields));
    let options = |options| Call::ObjGet(ObjGetRequest { options, ..obj_get(1) });
    let removing = |name: &str, fields| {
        Call::ObjUpdate(ObjUpdateRequest { remove: vec![name.into()], ..obj_update(1, fields) })
    };
    let many_tokens = ReadOptions { at_least: vec![String::new(); 101], ..Default::default() };
    vec![
        (Call::ObjGet(Default::default()), "MISSING_ID", "id is missing"),
        (Call::ObjUpdate(Default::default()), "MISSING_ID", "id is missing"),
        (Call::ObjDelete(Default::default()), "MISSING_ID", "id is missing"),
        (
            Call::AssocCount(AssocCountRequest { id1: None, ..count(1, "likes") }),
            "MISSING_ID",
            "id1 is missing",
        ),
        (
            Call::AssocAdd(AssocAddRequest { id2: None, ..add(1, "likes", 2, 0) }),
            "MISSING_ID",
            "id2 is missing",
        ),
        (
            Call::ObjAdd(obj_add(9, "User", named(""))),
            "UNKNOWN_TYPE",
            "use one of: note, place, user",
        ),
        (
            Call::AssocRange(range(1, &"名\n".repeat(9999), 0, 0)),
            "UNKNOWN_TYPE",
            "use one of: blocks, friend",
        ),
        (Call::AssocChangeType(change_type(1, "likes", 2, "")), "UNKNOWN_TYPE", "new_atype \"\""),
        (
            Call::ObjAdd(obj_add(9, "user", field("age", Value::Int(1)))),
            "UNKNOWN_FIELD",
            "use one of: karma, name",
        ),
        (removing("age", FieldMap::new()), "UNKNOWN_FIELD", "user has no field \"age\""),
        (
            Call::AssocChangeType(change_type(1, "likes", 2, "rated")),
            "UNKNOWN_FIELD",
            "rated has no field \"name\"",
        ),
        (
            Call::ObjUpdate(obj_update(1, field("karma", Value::Float(1.0)))),
            "WRONG_KIND",
            "send int_value, not float_value",
        ),
        (
            note([("text".into(), Default::default())].into()),
            "WRONG_KIND",
            "field \"text\" has no value",
        ),
        (removing("name", named("x")), "MALFORMED", "both fields and remove"),
        (
            Call::ObjAdd(obj_add(9, "place", field("select", Value::Float(f64::NAN)))),
            "MALFORMED",
            "send a finite number",
        ),
        (
            Call::ObjDelete(ObjDeleteRequest { request_id: "7".into(), ..obj_delete(1) }),
            "MALFORMED",
            "not a UUID",
        ),
        (options(at_least("?")), "MALFORMED", "not a token"),
        (options(within_ms(-1)), "MALFORMED", "max_staleness is negative"),
        (options(Some(many_tokens)), "OVER_LIMIT", "101 tokens"),
        (note(sized(1 << 20)), "OVER_LIMIT", "an object may have 1048576"),
        (note(sized(7 << 20)), "OVER_LIMIT", "1 MiB in an object"),
        (
            Call::ObjUpdate(obj_update(2, field("more", Value::Bytes(vec![0; 600_000])))),
            "OVER_LIMIT",
            "an object may have",
        ),
        (
            Call::AssocAdd(AssocAddRequest { fields: sized(1 << 16), ..add(1, "likes", 2, 0) }),
            "OVER_LIMIT",
            "may have 65536",
        ),
        (Call::AssocGet(get(1, "viewed", 0..8)), "OVER_LIMIT", "viewed allows 7"),
    ]
}

async fn wrong_requests_are_refused_alike_on_every_route(backend: Backend) {
    let cluster = Cluster::start(backend, ROOMY).await;
    let client = cluster.client();
    client.load(2, [obj_add(1, "user", named("a")), obj_add(2, "note", sized(600_000))]).await;
    client.ok(AssocAddRequest { fields: named("a"), ..add(1, "likes", 2, 0) }).await;
    client.ok(add(1, "friend", 2, 0)).await;
    let foreign =
        Cluster::start(Backend::Sqlite, ROOMY).await.client().ok(obj_delete(7)).await.token;
    let mut future = tao_model::Token::decode(&client.ok(obj_delete(7)).await.token).unwrap();
    future.marks[0].position.0 += 1;
    let with_token =
        |token: &str| Call::ObjGet(ObjGetRequest { options: at_least(token), ..obj_get(7) });
    let logged = cluster.database.rows_in("tao_log").await;

    let invalid = invalid_arguments()
        .into_iter()
        .map(|(call, reason, hint)| (call, Code::InvalidArgument, reason, hint));
    let others = [
        (Call::ObjGet(obj_get(7)), Code::NotFound, "NO_OBJECT", "id 7"),
        (Call::ObjUpdate(obj_update(7, named(""))), Code::NotFound, "NO_OBJECT", "id 7"),
        (
            Call::ObjAdd(obj_add(1, "note", named(""))),
            Code::AlreadyExists,
            "ID_TAKEN",
            "use another id",
        ),
        (
            Call::AssocChangeType(change_type(1, "likes", 2, "friend")),
            Code::AlreadyExists,
            "ASSOC_EXISTS",
            "delete it",
        ),
        (
            Call::ObjDelete(ObjDeleteRequest { if_version: 99, ..obj_delete(1) }),
            Code::Aborted,
            "VERSION_MISMATCH",
            "if_version",
        ),
        (with_token(&foreign), Code::FailedPrecondition, "TOKEN_LOST", "another cluster"),
        (with_token(&future.encode()), Code::FailedPrecondition, "TOKEN_LOST", "drop it"),
    ];
    for (call, code, reason, hint) in invalid.chain(others) {
        let reply = client.unary(call.clone()).await;
        let Reply::Error(error) = &reply else {
            panic!("accepted where {reason} ({hint}) was due")
        };
        assert!(
            error.code == code as i32 && error.reason == reason && error.message.contains(hint),
            "{hint}: {error:?}"
        );
        assert_eq!(client.batch([call]).await.unwrap(), [reply]);
    }
    assert_eq!(cluster.database.rows_in("tao_log").await, logged);
    assert_eq!(client.ok(get(1, "viewed", [3; 50])).await.assocs, [], "repeats count once");
}
