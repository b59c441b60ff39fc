//! Commits, updates and lookups that must be refused, and must change nothing.

use tao_model::Value;

use super::{FAR, NEAR, start};
use crate::harness::Backend;
use crate::harness::calls::*;

on_every_backend!(
    each_refusal_names_its_cause_and_changes_nothing,
    a_commit_may_be_as_large_as_its_limits
);

fn commit(writes: impl IntoIterator<Item = Call>) -> CommitRequest {
    CommitRequest { writes: writes.into_iter().map(Into::into).collect(), ..Default::default() }
}

fn increment(id: u64, field: &str, amount: i64) -> Call {
    Call::ObjUpdate(ObjUpdateRequest {
        increment: [(field.into(), amount)].into(),
        ..obj_update(id, FieldMap::new())
    })
}

fn exists(id: u64) -> Condition {
    Condition {
        kind: Some(condition::Kind::Object(ObjectCondition { id: Some(id), ..Default::default() })),
    }
}

fn lookup(field: &str, value: Option<Value>) -> Call {
    Call::ObjLookup(ObjLookupRequest {
        otype: "user".into(),
        field: field.into(),
        value: value.map(Into::into),
        options: None,
    })
}

async fn each_refusal_names_its_cause_and_changes_nothing(backend: Backend) {
    let (tiers, _) = start(backend).await;
    let client = tiers.follower(0);
    client.unary(increment(FAR, "coins", i64::MAX)).await;
    let log = async || {
        (tiers.databases[0].rows_in("tao_log").await, tiers.databases[1].rows_in("tao_log").await)
    };
    let (before, pay) = (log().await, || increment(NEAR, "coins", 1));
    let after_pay = |second| Call::Commit(commit([pay(), second]));
    let requiring = |require| Call::Commit(CommitRequest { require, ..commit([pay()]) });
    let with_id = Call::ObjDelete(ObjDeleteRequest { request_id: uuid(), ..obj_delete(FAR) });
    let both = ObjUpdateRequest {
        increment: [("coins".into(), 1)].into(),
        ..obj_update(NEAR, field("coins", Value::Int(1)))
    };
    let wide = CommitRequest {
        require: (200..300).map(exists).collect(),
        ..commit((0..100).map(|n| Call::AssocAdd(add(n, "follows", 100 + n, 0))))
    };
    let large = |id| Call::ObjAdd(obj_add(id, "post", sized(1_000_000)));
    let cases = [
        (Call::Commit(commit([])), "MALFORMED", "no writes", None),
        (Call::Commit(commit((0..101).map(|_| pay()))), "OVER_LIMIT", "writes has 101", None),
        (requiring(vec![exists(NEAR); 101]), "OVER_LIMIT", "require has 101", None),
        (Call::Commit(wide), "OVER_LIMIT", "300 shards", None),
        (
            requiring(vec![exists(FAR), exists(FAR + 1)]),
            "CONDITION_FAILED",
            "no object with id 701",
            Some(("condition", "1")),
        ),
        (requiring(vec![Condition::default()]), "MALFORMED", "empty", Some(("condition", "0"))),
        (after_pay(Call::ObjGet(obj_get(1))), "MALFORMED", "no call", Some(("write", "1"))),
        (after_pay(with_id), "MALFORMED", "request_id", Some(("write", "1"))),
        (
            after_pay(Call::ObjAdd(obj_add(FAR, "user", FieldMap::new()))),
            "ID_TAKEN",
            "write 1: id 700",
            Some(("write", "1")),
        ),
        (after_pay(increment(FAR, "coins", 1)), "OVERFLOW", "coins", Some(("write", "1"))),
        (increment(FAR, "coins", 1), "OVERFLOW", "coins", None),
        (increment(FAR, "bio", 1), "WRONG_KIND", "only an int", None),
        (increment(FAR, "age", 1), "UNKNOWN_FIELD", "age", None),
        (Call::ObjUpdate(both), "MALFORMED", "both fields and increment", None),
        (Call::AssocAdd(add(1, "(unique)", 2, 0)), "UNKNOWN_TYPE", "(unique)", None),
        (Call::AssocCount(count(1, "(unique)")), "UNKNOWN_TYPE", "(unique)", None),
        (lookup("bio", Some(Value::String("x".into()))), "UNKNOWN_FIELD", "not unique", None),
        (lookup("handle", Some(Value::Int(1))), "WRONG_KIND", "string", None),
        (lookup("handle", None), "MALFORMED", "missing", None),
        (lookup("handle", Some(Value::String("x".into()))), "NO_OBJECT", "handle", None),
    ];
    for (call, reason, words, detail) in cases {
        let alone = client.unary(call.clone()).await;
        assert_eq!(client.batch([call]).await.unwrap(), std::slice::from_ref(&alone));
        let Reply::Error(error) = alone else { panic!("{words}: {alone:?}") };
        assert!(error.reason == reason && error.message.contains(words), "{error:?}");
        assert_eq!(
            error.metadata,
            detail.map(|(key, index)| (key.into(), index.into())).into_iter().collect()
        );
    }
    assert_eq!(client.refusal(commit((10..13).map(large))).await, "OVER_LIMIT");
    let many = (0..11).map(|_| Call::Commit(commit((0..100).map(|_| pay()))));
    assert!(client.batch(many).await.unwrap_err().message.contains("1100 operations"));
    assert!(client.stub().new_ids(NewIdsRequest { count: 1001, near: None }).await.is_err());
    assert_eq!(log().await, before);
}

async fn a_commit_may_be_as_large_as_its_limits(backend: Backend) {
    let (tiers, _) = start(backend).await;
    let client = tiers.follower(0);
    let absent = |id| Condition {
        kind: Some(condition::Kind::Object(ObjectCondition {
            id: Some(id),
            absent: true,
            version: 0,
        })),
    };
    let follows = (0..100).map(|n| Call::AssocAdd(add(n, "follows", 100 + n, 0)));
    let wide = CommitRequest {
        require: (155..255).map(absent).collect(),
        request_id: uuid(),
        ..commit(follows)
    };
    let done = client.ok(wide.clone()).await;
    assert_eq!(
        (done.results.len(), tao_model::Token::decode(&done.token).unwrap().marks.len()),
        (100, 255)
    );
    assert_eq!(client.ok(wide).await.results, done.results);
    assert_eq!(
        client
            .ok(AssocCountRequest { options: at_least(&done.token), ..count(101, "followed_by") })
            .await
            .count,
        1
    );

    let posts = [2, 3, 701, 702];
    client
        .load(1, posts.into_iter().chain([703]).map(|id| obj_add(id, "post", sized(1_000_000))))
        .await;
    for ids in [[2, 3, 701, 702, 703], [703, 702, 701, 3, 2]] {
        assert_eq!(
            client.refusal(commit(ids.map(|id| Call::ObjDelete(obj_delete(id))))).await,
            "OVER_LIMIT"
        );
    }
    // Objects that are only required do not count, and reads in a batch leave room for a commit.
    let small = CommitRequest {
        require: [2, 3, 701, 702, 703].map(exists).into(),
        ..commit((0..50).map(|_| increment(NEAR, "coins", 1)))
    };
    client.ok(obj_add(4, "post", sized(4000))).await;
    client.ok(obj_get(4)).await;
    let reads = [2, 3, 701].into_iter().chain([4; 900]).map(|id| Call::ObjGet(obj_get(id)));
    assert!(matches!(
        client.batch(reads.chain([Call::Commit(small)])).await.unwrap().pop(),
        Some(Reply::Commit(_))
    ));

    // The second database must load both sides of these pairs to apply its part.
    let note = field("note", Value::String("x".repeat(60_000)));
    client
        .load(
            10,
            (710..750)
                .map(|id| AssocAddRequest { fields: note.clone(), ..add(id, "follows", 800, 0) }),
        )
        .await;
    let unfollows = (710..750).map(|id| Call::AssocDelete(delete(id, "follows", 800)));
    client.ok(commit([increment(NEAR, "coins", 1)].into_iter().chain(unfollows))).await;
    assert_eq!(client.count(800, "followed_by").await, 0);

    let long_names = |id| {
        let increment = (0..50).map(|n| (format!("{n:0200}"), i64::MIN)).collect();
        Call::ObjUpdate(ObjUpdateRequest { increment, ..obj_update(id, FieldMap::new()) })
    };
    let heavy = CommitRequest { request_id: uuid(), ..commit(posts.map(long_names)) };
    assert_eq!(client.ok(heavy.clone()).await.results, client.ok(heavy).await.results);
}
