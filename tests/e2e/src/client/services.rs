//! The client's calls beside single reads and writes: tokens, queries, watches, exports and schemas.

use futures_util::{StreamExt, TryStreamExt};
use tao_client::{
    ChangeAssocType, ChangeKind, Client, DeleteAssoc, DeleteObject, Filter, NewAssoc, NewObject,
    Paging, Patch, Query, Reason, SchemaChange, Step, Types, Value, Watch, Write,
};

use super::connect;
use crate::harness::Role::Follower;
use crate::harness::calls::uuid;
use crate::harness::{Backend, Cluster, LONG_TIMEOUT, ROOMY, SCHEMA, Shape, Stream, Tiers};

/// Makes a write twice under one request id, and returns a session that has its token.
async fn write_twice<W>(writer: &Client, reader: &Client, write: W) -> tao_client::Session
where
    W: Write<Output: PartialEq + std::fmt::Debug> + Clone,
{
    let first = writer.write(write.clone()).await.unwrap();
    assert_eq!(writer.write(write).await.unwrap().output, first.output);
    let session = reader.session();
    session.add_token(&first.token).unwrap();
    session
}

#[tokio::test]
async fn every_write_takes_a_request_id_and_gives_a_token() {
    let mut cluster = Cluster::start(Backend::Sqlite, ROOMY).await;
    cluster.add_follower().await;
    let (behind, writer) = (connect(&cluster, 0).await, connect(&cluster, 1).await);
    assert_eq!((behind.obj_get(3).await, behind.assoc_count(1, "likes").await), (Ok(None), Ok(0)));
    cluster.link().hold(Stream::Changes);

    let add = NewObject::new("note").id(3).request_id(&uuid());
    assert!(write_twice(&writer, &behind, add).await.obj_get(3).await.unwrap().is_some());
    let update = Patch::new().set("seen", true).of(3).request_id(&uuid());
    let note = write_twice(&writer, &behind, update).await.obj_get(3).await.unwrap().unwrap();
    assert_eq!(note.fields["seen"].as_bool(), Some(true));
    let delete = DeleteObject::new(3).request_id(&uuid());
    assert_eq!(write_twice(&writer, &behind, delete).await.obj_get(3).await, Ok(None));

    let like = NewAssoc::new(1, "likes", 2).request_id(&uuid());
    assert_eq!(write_twice(&writer, &behind, like).await.assoc_count(1, "likes").await, Ok(1));
    let change = ChangeAssocType::new(1, "likes", 2, "friend").request_id(&uuid());
    assert_eq!(write_twice(&writer, &behind, change).await.assoc_count(1, "friend").await, Ok(1));
    let delete = DeleteAssoc::new(1, "friend", 2).request_id(&uuid());
    assert_eq!(write_twice(&writer, &behind, delete).await.assoc_count(1, "friend").await, Ok(0));
}

#[tokio::test]
async fn a_query_pages_through_a_feed() {
    let cluster = Cluster::start(Backend::Sqlite, ROOMY).await;
    let client = connect(&cluster, 0).await.session();
    for (friend, note) in [(2, 10), (3, 11), (2, 12), (3, 13)] {
        client.assoc_add(NewAssoc::new(1, "friend", friend)).await.unwrap();
        client.obj_add(NewObject::new("note").id(note).set("by", friend as i64)).await.unwrap();
        client.assoc_add(NewAssoc::new(friend, "likes", note).time(note as i64)).await.unwrap();
    }
    client.assoc_add(NewAssoc::new(1, "viewed", 12)).await.unwrap();
    let by_friend = Filter::new(1, "friend").via("liked_by");
    let others = Query::new()
        .step("kept", Step::gather().ids([9, 10, 11]).intersect(by_friend))
        .step("seen", Step::get("viewed", [11, 12]).ids([1]))
        .step("late", Step::range(Paging::new("likes", 9).times(11..)).ids([2]));
    let others = client.query(others).await.unwrap();
    assert_eq!(
        ["kept", "seen", "late"].map(|step| &others[step].ids[..]),
        [&[10, 11][..], &[12], &[12]]
    );
    let feed = |paging| {
        let unseen = Step::merge(paging).ids_from("friends").exclude(Filter::new(1, "viewed"));
        Query::new()
            .step("friends", Step::range(Paging::new("friend", 10)).ids([1]).omit())
            .step("feed", unseen)
            .step("notes", Step::objects().ids_from("feed"))
            .step("likes", Step::count("likes").ids_from("notes").id_field("by"))
    };
    let first = client.query(feed(Paging::new("likes", 2))).await.unwrap();
    assert!(first.keys().eq(["feed", "likes", "notes"]));
    assert_eq!(first["feed"].ids, [13, 11]);
    assert_eq!(first["notes"].objects[&13].fields["by"], Value::Int(3));
    assert_eq!(first["likes"].counts, [(3, 2)].into());
    let rest = Paging::new("likes", 2).after(first["feed"].next[0]);
    let rest = &client.query(feed(rest)).await.unwrap()["feed"];
    assert_eq!((&rest.ids[..], rest.next.len()), (&[10][..], 0));

    let error = client.query(feed(Paging::new("loves", 2))).await.unwrap_err();
    assert!(error.reason == Reason::UnknownType && !error.is_retryable(), "{error:?}");
}

#[tokio::test]
async fn a_watch_misses_and_repeats_nothing_when_its_follower_dies() {
    let mut tiers = Tiers::start(Backend::Sqlite, Shape::default()).await;
    let client = tiers.library().await;
    let viewed = || Watch::new(Types::all().assocs(["viewed"]));
    let start = client.checkpoint().await.unwrap();
    let mut changes = (client.watch(viewed()).await.unwrap())
        .map_ok(|response| futures_util::stream::iter(response.changes).map(Ok))
        .try_flatten();
    // Each follower dies in turn, so one of them has the stream.
    for id2 in 0..tiers.shape.followers {
        tiers.crash(Follower(id2));
        client.assoc_add(NewAssoc::new(1, "viewed", id2 as u64)).await.unwrap();
        client.assoc_add(NewAssoc::new(1, "likes", id2 as u64)).await.unwrap();
        let change: tao_client::Result<_> = changes.next().await.unwrap();
        let change = change.unwrap();
        assert_eq!((change.kind, change.id2), (ChangeKind::AssocAdded, id2 as u64));
        tiers.launch(Follower(id2)).await;
        tiers.settle().await;
    }

    let mut again = client.watch(viewed().after(&start)).await.unwrap();
    let mut id2s = Vec::new();
    while id2s.len() < tiers.shape.followers {
        id2s.extend(again.next().await.unwrap().unwrap().changes.iter().map(|it| it.id2 as usize));
    }
    assert!(id2s.into_iter().eq(0..tiers.shape.followers));
    let damaged = client.watch(viewed().after("rubbish")).await.err().unwrap();
    assert_eq!(damaged.reason, Reason::Malformed);
}

#[tokio::test]
async fn an_export_has_the_types_that_were_asked_for() {
    let cluster = Cluster::start(Backend::Sqlite, ROOMY).await;
    let client = connect(&cluster, 0).await;
    client.obj_add(NewObject::new("user").id(1).set("name", "otter")).await.unwrap();
    client.obj_add(NewObject::new("note").id(2)).await.unwrap();
    client.assoc_add(NewAssoc::new(1, "likes", 2)).await.unwrap();
    for (types, objects, assocs) in [
        (Types::all(), vec![1, 2], vec![(1, 2)]),
        (Types::all().objects(["note"]), vec![2], vec![]),
        (Types::all().assocs(["likes"]), vec![], vec![(1, 2)]),
    ] {
        let pages: Vec<_> = client.export(types).await.unwrap().try_collect().await.unwrap();
        let mut ids: Vec<_> = pages.iter().flat_map(|it| &it.objects).map(|it| it.id).collect();
        ids.sort_unstable();
        let pairs = pages.iter().flat_map(|it| &it.assocs).map(|it| (it.id1, it.id2));
        assert_eq!((ids, Vec::from_iter(pairs)), (objects, assocs));
    }
}

#[tokio::test]
async fn a_schema_is_listed_tried_and_applied() {
    let cluster = Cluster::start(Backend::Sqlite, ROOMY).await;
    let client = connect(&cluster, 0).await.timeout(LONG_TIMEOUT);
    let before = client.schema().await.unwrap();
    let likes = before.assoc_types.iter().find(|it| it.name == "likes").unwrap();
    assert_eq!((likes.inverse.as_deref(), &likes.fields), (Some("liked_by"), &None));
    let user = before.object_types.iter().find(|it| it.name == "user").unwrap();
    let karma = user.fields.iter().flatten().find(|it| it.name == "karma").unwrap();
    assert_eq!((karma.kind.as_str(), &karma.default), ("int", &Some(Value::Int(0))));

    let wider = || SchemaChange::new(format!("{SCHEMA}\n[assocs.muted]"));
    let tried = client.apply_schema(wider().dry_run()).await.unwrap();
    assert_eq!((tried.changes.len(), tried.version), (1, before.version));
    let outdated = client.apply_schema(wider().if_version(before.version + 1)).await;
    assert_eq!(outdated.unwrap_err().reason, Reason::VersionMismatch);
    let applied = client.apply_schema(wider().if_version(before.version)).await.unwrap();
    assert!(applied.version > before.version);
    assert_eq!(client.assoc_count(1, "muted").await, Ok(0));
    let emptied = client.apply_schema(SchemaChange::new("[objects.note]")).await;
    assert_eq!(emptied.unwrap_err().reason, Reason::SchemaRefused);
}
