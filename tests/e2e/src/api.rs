//! The rules of the API that the model leaves out: ids, versions, times, request ids and caching.

use futures_util::future::join_all;
use tao_model::{Id, Sharding, Value};

use crate::harness::calls::*;
use crate::harness::{Backend, Cluster, ROOMY, SCHEMA, eventually, now_ms};

on_every_backend!(
    allocated_ids_fit_javascript_and_follow_near,
    versions_grow_across_delete_and_guard_writes,
    concurrent_compare_and_set_loses_no_increment,
    an_unset_time_is_the_present_or_the_old_one,
    p1_a_repeated_request_changes_nothing_and_returns_the_first_response,
    every_kind_of_value_reads_the_same_warm_and_cold,
    a_large_object_is_invalidated_on_other_followers,
    hits_and_absences_cost_no_query_and_no_fill_leaves_no_trace,
    a_new_schema_reaches_a_running_follower,
);

async fn allocated_ids_fit_javascript_and_follow_near(backend: Backend) {
    let cluster = Cluster::start(backend, ROOMY).await;
    let client = cluster.client();
    let new = |placement| client.ok(ObjAddRequest { placement, ..obj_add(0, "note", named("x")) });
    let (anywhere, near) = (new(None).await.id, new(Some(Placement::Near(42))).await.id);
    assert!([anywhere, near].iter().all(|id| (1 << 52..1 << 53).contains(id)));
    assert_eq!(Sharding::default().shard(Id(near)), Sharding::default().shard(Id(42)));
    assert_eq!(client.fields(anywhere).await, Some(named("x")));
}

async fn versions_grow_across_delete_and_guard_writes(backend: Backend) {
    let cluster = Cluster::start(backend, ROOMY).await;
    let client = cluster.client();
    let first = client.ok(obj_add(1, "note", named("a"))).await.version;
    let second = client
        .ok(ObjUpdateRequest { if_version: first, ..obj_update(1, named("b")) })
        .await
        .version;
    assert_eq!(
        client.refusal(ObjUpdateRequest { if_version: first, ..obj_update(1, named("c")) }).await,
        "VERSION_MISMATCH"
    );
    assert_eq!(
        client.refusal(ObjDeleteRequest { if_version: first, ..obj_delete(1) }).await,
        "VERSION_MISMATCH"
    );

    let unchanged = client.ok(ObjGetRequest { known_version: second, ..obj_get(1) }).await;
    assert_eq!((unchanged.not_modified, unchanged.object), (true, None));
    let changed = client.ok(ObjGetRequest { known_version: first, ..obj_get(1) }).await;
    assert_eq!((changed.not_modified, changed.object.unwrap().version), (false, second));

    assert!(client.ok(ObjDeleteRequest { if_version: second, ..obj_delete(1) }).await.deleted);
    assert_eq!(
        client.refusal(ObjDeleteRequest { if_version: second, ..obj_delete(1) }).await,
        "NO_OBJECT"
    );
    let third = client.ok(obj_add(1, "user", named("a"))).await.version;
    assert!(0 < first && first < second && second < third);
}

async fn concurrent_compare_and_set_loses_no_increment(backend: Backend) {
    let mut cluster = Cluster::start(backend, ROOMY).await;
    let clients = [cluster.client(), cluster.add_follower().await];
    let karma = |n| field("karma", Value::Int(n));
    clients[0].ok(obj_add(1, "user", FieldMap::new())).await;
    let increment = async |n: usize| loop {
        let seen = clients[n % 2].ok(obj_get(1)).await.object.unwrap();
        let Some(value::Kind::IntValue(old)) = seen.fields["karma"].kind else {
            panic!("{seen:?}")
        };
        let update = ObjUpdateRequest { if_version: seen.version, ..obj_update(1, karma(old + 1)) };
        match clients[n % 2].try_to(update).await {
            Ok(_) => return,
            Err(error) => assert_eq!(error.reason, "VERSION_MISMATCH"),
        }
    };
    join_all((0..12).map(increment)).await;
    assert_eq!(
        clients[1]
            .ok(ObjGetRequest { options: critical(), ..obj_get(1) })
            .await
            .object
            .unwrap()
            .fields,
        karma(12)
    );
}

async fn an_unset_time_is_the_present_or_the_old_one(backend: Backend) {
    let cluster = Cluster::start(backend, ROOMY).await;
    let client = cluster.client();
    let untimed = |id2| client.ok(AssocAddRequest { time: None, ..add(1, "likes", id2, 0) });
    let before = now_ms();
    client.ok(obj_add(1, "note", FieldMap::new())).await;
    let times = [untimed(2).await.time, client.ok(obj_get(1)).await.object.unwrap().created];
    assert!(times.iter().all(|time| (before..=now_ms()).contains(time)));
    client.ok(add(1, "likes", 3, -5)).await;
    assert_eq!(untimed(3).await.time, -5);
}

async fn p1_a_repeated_request_changes_nothing_and_returns_the_first_response(backend: Backend) {
    let mut cluster = Cluster::start(backend, ROOMY).await;
    let client = cluster.client();
    let reused = uuid();
    let writes = [
        Call::ObjAdd(ObjAddRequest {
            placement: None,
            request_id: uuid(),
            ..obj_add(0, "note", named("a"))
        }),
        Call::ObjDelete(ObjDeleteRequest { request_id: uuid(), ..obj_delete(1) }),
        Call::ObjAdd(ObjAddRequest { request_id: uuid(), ..obj_add(1, "note", named("a")) }),
        Call::ObjUpdate(ObjUpdateRequest { request_id: uuid(), ..obj_update(1, named("b")) }),
        Call::AssocAdd(AssocAddRequest { request_id: reused.clone(), ..add(1, "likes", 2, 0) }),
        Call::AssocChangeType(AssocChangeTypeRequest {
            request_id: uuid(),
            ..change_type(1, "likes", 2, "friend")
        }),
        Call::AssocDelete(AssocDeleteRequest { request_id: uuid(), ..delete(2, "friend", 1) }),
    ];
    let mut responses = Vec::new();
    for write in &writes {
        let twice = client.batch([write.clone(), write.clone()]).await.unwrap();
        assert!(twice[0] == twice[1] && !matches!(twice[0], Reply::Error(_)), "{twice:?}");
        responses.push(twice[0].clone());
    }
    let logged = cluster.database.rows_in("tao_log").await;
    let client = cluster.go_cold().await;
    assert_eq!(client.batch(writes).await.unwrap(), responses);
    for other in [add(1, "likes", 2, 1), add(2, "liked_by", 1, 0)] {
        let request_id = reused.to_uppercase();
        assert_eq!(
            client.refusal(AssocAddRequest { request_id, ..other }).await,
            "REQUEST_ID_REUSED"
        );
    }
    assert_eq!(
        (cluster.database.rows_in("tao_log").await, cluster.database.rows_in("tao_objects").await),
        (logged, 2)
    );
}

async fn every_kind_of_value_reads_the_same_warm_and_cold(backend: Backend) {
    let mut cluster = Cluster::start(backend, ROOMY).await;
    let object = |name: &str, karma, select, open, photo: &[u8]| -> FieldMap {
        let others = [
            field("karma", Value::Int(karma)),
            field("select", Value::Float(select)),
            field("open", Value::Bool(open)),
            field("photo", Value::Bytes(photo.into())),
        ];
        others.into_iter().flatten().chain(named(name)).collect()
    };
    let samples = [
        object("", 0, 0.0, false, b""),
        object("É🙂\0'; DROP TABLE x; -- ", i64::MIN, f64::MIN_POSITIVE, true, b"\0\xff'"),
        object("é", i64::MAX, 0.1 + 0.2, true, &[0xfe; 900_000]),
    ];
    let objects = (0..).zip(
        ["note", "place"].into_iter().flat_map(|otype| samples.iter().map(move |f| (otype, f))),
    );
    for (id, (otype, fields)) in objects.clone() {
        assert_eq!(cluster.client().fields(id).await, None);
        cluster.client().ok(obj_add(id, otype, fields.clone())).await;
        assert!(cluster.client().fields(id).await.as_ref() == Some(fields), "warm {id}");
    }
    let cold = cluster.go_cold().await;
    for (id, (_, fields)) in objects {
        assert!(cold.fields(id).await.as_ref() == Some(fields), "cold {id}");
    }
    assert_eq!(
        cluster.database.sql("SELECT karma FROM `order` ORDER BY id").await,
        [0, i64::MIN, i64::MAX]
    );
}

async fn a_large_object_is_invalidated_on_other_followers(backend: Backend) {
    let mut cluster = Cluster::start(backend, ROOMY).await;
    let (writer, reader) = (cluster.client(), cluster.add_follower().await);
    writer.ok(obj_add(1, "note", sized(10))).await;
    for bytes in [100_000, 200_000, 5] {
        reader.fields(1).await;
        writer.ok(obj_update(1, sized(bytes))).await;
        eventually("the reader sees the update", async || {
            reader.fields(1).await == Some(sized(bytes))
        })
        .await;
    }
}

async fn hits_and_absences_cost_no_query_and_no_fill_leaves_no_trace(backend: Backend) {
    let mut cluster = Cluster::start(backend, ROOMY).await;
    let (first, second) = (cluster.client(), cluster.add_follower().await);
    let token = first.ok(obj_add(1, "note", named("a"))).await.token;
    let reads = |options: &Option<ReadOptions>| {
        let objects = [1, 2]
            .map(|id| Call::ObjGet(ObjGetRequest { options: options.clone(), ..obj_get(id) }));
        objects.into_iter().chain([Call::AssocRange(AssocRangeRequest {
            options: options.clone(),
            ..range(3, "likes", 0, 5)
        })])
    };
    let unfilled = first
        .batch(reads(&Some(ReadOptions { no_fill: true, ..Default::default() })))
        .await
        .unwrap();
    assert_eq!((cluster.queries(), first.stats().await.items), (3, 0));
    for client in [&first, &second, &first] {
        assert_eq!(client.batch(reads(&at_least(&token))).await.unwrap(), unfilled);
        assert_eq!(cluster.queries(), 6, "the leader filled each once, and not for no_fill");
    }
    assert_eq!(first.stats().await.hits, 3);
}

async fn a_new_schema_reaches_a_running_follower(backend: Backend) {
    let mut cluster = Cluster::start(backend, ROOMY).await;
    let client = cluster.client();
    client.ok(obj_add(1, "place", named("a"))).await;
    assert_eq!(client.fields(1).await.unwrap().len(), 2);

    let grown = SCHEMA.replace("open = ", "stars = { type = 'int', default = 3 }\nopen = ");
    cluster.restart_leader(&format!("[assocs.admires]\n{grown}")).await;
    eventually("the new type works", async || client.try_to(add(1, "admires", 2, 0)).await.is_ok())
        .await;
    assert_eq!(client.count(1, "admires").await, 1);
    assert_eq!(client.fields(1).await.unwrap()["stars"], Value::Int(3).into());
    client.ok(obj_update(1, field("stars", Value::Int(5)))).await;
    assert_eq!(cluster.database.sql("SELECT stars FROM `order`").await, [5]);
}
