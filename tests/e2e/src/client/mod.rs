//! `tao-client`, as applications use it.

mod services;

use std::sync::Arc;
use std::sync::atomic::Ordering::SeqCst;
use std::time::Duration;

use futures_util::TryStreamExt;
use futures_util::future::{join_all, try_join_all};
use tao_client::{Client, NewAssoc, NewObject, Patch, Reason, Value};

use crate::harness::Role::{Backup, Follower, Leader};
use crate::harness::calls::{self, add};
use crate::harness::{
    Backend, Cluster, LONG_TIMEOUT, Process, ROOMY, Shape, Stream, Tiers, eventually, output_of,
};

on_every_backend!(p1_p2_no_call_fails_and_no_write_is_lost_or_doubled_when_servers_die);

async fn connect(cluster: &Cluster, follower: usize) -> Client {
    let address = cluster.followers[follower].node.address.to_string();
    Client::builder()
        .peer_timeout(LONG_TIMEOUT)
        .connect([address])
        .await
        .unwrap()
        .timeout(LONG_TIMEOUT)
}

fn id2s(assocs: &[tao_client::Assoc]) -> Vec<u64> {
    assocs.iter().map(|assoc| assoc.id2).collect()
}

#[tokio::test]
async fn objects_are_typed_and_errors_have_their_reason() {
    let cluster = Cluster::start(Backend::Sqlite, ROOMY).await;
    let client = connect(&cluster, 0).await;
    let place = NewObject::new("place").id(7).created_ms(5).set("name", "Zoë").set("select", 0.5);
    let added = client.obj_add(place.set("open", true).set("photo", vec![0])).await.unwrap();
    let patch = Patch::new().set("karma", -3).remove("open").if_version(added.version);
    let version = client.obj_update(7, patch.clone()).await.unwrap();
    let found = client.obj_get(7).await.unwrap().unwrap();
    assert_eq!((found.otype.as_str(), found.version, found.created_ms), ("place", version, 5));
    let values = [Value::Int(-3), "Zoë".into(), Value::Bytes(vec![0]), Value::Float(0.5)];
    assert!(found.fields.values().eq(&values), "{found:?}");

    let huge = NewObject::new("note").set("name", "x".repeat(9 << 20));
    let refusals = [
        (client.obj_update(7, patch).await.err(), Reason::VersionMismatch),
        (client.obj_delete_if_version(7, added.version).await.err(), Reason::VersionMismatch),
        (client.obj_update(8, Patch::new()).await.err(), Reason::NoObject),
        (client.obj_add(NewObject::new("user").id(7)).await.err(), Reason::IdTaken),
        (client.obj_add(NewObject::new("user").set("name", 1)).await.err(), Reason::WrongKind),
        (client.obj_add(huge).await.err(), Reason::OverLimit),
        (client.assoc_count(7, "loves").await.err(), Reason::UnknownType),
        (client.obj_update(7, Patch::new().request_id("7")).await.err(), Reason::Malformed),
        (client.obj_delete_if_version(7, 0).await.err(), Reason::VersionMismatch),
    ];
    for (error, reason) in refusals {
        assert_eq!(error.map(|error| error.reason), Some(reason));
    }
    let once = NewObject::new("note").request_id(&calls::uuid());
    assert_eq!(client.obj_add(once.clone()).await.unwrap(), client.obj_add(once).await.unwrap());
    client.obj_delete_if_version(7, version).await.unwrap();
    assert_eq!((client.obj_delete(7).await, client.obj_get(7).await), (Ok(false), Ok(None)));
}

#[tokio::test]
async fn lists_are_read_by_range_time_and_stream() {
    let cluster = Cluster::start(Backend::Sqlite, ROOMY).await;
    let client = connect(&cluster, 0).await;
    let like = |id2: u64| client.assoc_add(NewAssoc::new(1, "likes", id2).time(id2 as i64 / 2));
    assert!(try_join_all((0..700).map(like)).await.unwrap().iter().all(|added| added.created));
    assert!(cluster.hooks.commits.arrivals() < 100, "the writes travelled together");

    let all: Vec<_> = client.assoc_stream(1, "likes").try_collect().await.unwrap();
    assert!(id2s(&all).into_iter().eq((0..700).rev()));
    assert_eq!(id2s(&client.assoc_range(1, "likes", 2, 2).await.unwrap().assocs), [697, 696]);
    let page = client.assoc_time_range(1, "likes", 3..5, None, 3).await.unwrap();
    let rest = client.assoc_time_range(1, "likes", 3..5, page.next(), 3).await.unwrap();
    assert_eq!(
        (id2s(&page.assocs), id2s(&rest.assocs), rest.next()),
        (vec![9, 8, 7], vec![6], None)
    );
    assert_eq!(id2s(&client.assoc_get(1, "likes", &[4, 9, 701], 3..).await.unwrap()), [9]);

    assert!(client.assoc_change_type(1, "likes", 9, "friend").await.unwrap());
    assert!(client.assoc_delete(8, "liked_by", 1).await.unwrap());
    assert_eq!(client.assoc_count(1, "likes").await, Ok(698));
}

#[tokio::test]
async fn an_edge_test_asks_the_side_with_the_shorter_list() {
    let cluster = Cluster::start(Backend::Sqlite, ROOMY).await;
    let client = connect(&cluster, 0).await;
    let likes = (0..900).map(|user| add(user, "likes", 5000, user as i64));
    cluster
        .client()
        .load(1000, likes.chain([add(900, "likes", 1, 0), add(1, "viewed", 2, 0)]))
        .await;
    client.assoc_count(5000, "liked_by").await.unwrap();
    for user in [0, 900, 901] {
        client.assoc_range(user, "likes", 0, 9).await.unwrap();
    }
    let queries = cluster.queries();
    for (user, expected) in [(0, true), (900, false), (901, false)] {
        assert_eq!(client.assoc_exists(5000, "liked_by", user).await, Ok(expected));
        assert_eq!(client.assoc_exists(user, "likes", 5000).await, Ok(expected));
    }
    assert_eq!(cluster.queries(), queries, "the long list was never read");
    assert_eq!(client.assoc_exists(1, "viewed", 2).await, Ok(true));
}

#[tokio::test]
async fn calls_go_straight_to_their_owner() {
    let tiers = Tiers::start(Backend::Sqlite, Shape::default()).await;
    let client = tiers.library().await;
    try_join_all((0..200).map(|id| client.obj_get(id))).await.unwrap();
    for follower in (0..3).map(|index| tiers.follower(index)) {
        assert!(follower.stats().await.misses > 0);
        assert_eq!(follower.follower_stats().await.forwarded_reads, 0);
    }
}

#[tokio::test]
async fn p2_a_write_whose_owner_is_down_is_still_seen_on_the_rest_of_its_tier() {
    let mut tiers =
        Tiers::start(Backend::Sqlite, Shape { has_backup: true, ..Shape::default() }).await;
    tiers.crash(Follower(2));
    tiers.settle().await;
    let (client, (user, post)) = (tiers.library().await, tiers.unstreamed_pair(2, 0).await);
    assert_eq!(client.assoc_count(post, "liked_by").await, Ok(0));
    client.assoc_add(NewAssoc::new(user, "likes", post)).await.unwrap();
    assert_eq!(client.assoc_count(post, "liked_by").await, Ok(1));
}

#[tokio::test]
async fn p4_a_session_sees_its_writes_on_a_follower_that_has_not_heard_of_them() {
    let mut cluster = Cluster::start(Backend::Sqlite, ROOMY).await;
    cluster.add_follower().await;
    let (behind, writer) = (connect(&cluster, 0).await, connect(&cluster, 1).await.session());
    assert_eq!(behind.assoc_count(2, "liked_by").await, Ok(0));
    cluster.link().hold(Stream::Changes);
    writer.assoc_add(NewAssoc::new(1, "likes", 2)).await.unwrap();
    assert_eq!(behind.assoc_count(2, "liked_by").await, Ok(0));
    let resumed = behind.session();
    writer.tokens().iter().for_each(|token| resumed.add_token(token).unwrap());
    assert_eq!(resumed.session().no_fill().assoc_count(2, "liked_by").await, Ok(1));

    assert_eq!(behind.obj_get(3).await, Ok(None));
    writer.obj_add(NewObject::new("note").id(3)).await.unwrap();
    assert!(behind.critical().obj_get(3).await.unwrap().is_some());

    // A token of a write that the database does not have fails one read, and is then dropped.
    let mut token = tao_model::Token::decode(&writer.tokens()[0]).unwrap();
    token.marks =
        vec![tao_model::Mark { shard: tao_model::Shard(9), position: tao_model::Position(9) }];
    resumed.add_token(&token.encode()).unwrap();
    assert_eq!(resumed.obj_get(9).await.unwrap_err().reason, Reason::TokenLost);
    assert_eq!(resumed.obj_get(9).await, Ok(None));
    resumed.add_token(&token.encode()).unwrap();
    assert_eq!(resumed.assoc_exists(9, "likes", 2).await.unwrap_err().reason, Reason::TokenLost);
    assert_eq!(resumed.add_token("rubbish").unwrap_err().reason, Reason::Malformed);
}

#[tokio::test]
async fn a_hot_object_is_kept_and_revalidated() {
    let cluster = Cluster::start(Backend::Sqlite, ROOMY).await;
    let (client, other) = (connect(&cluster, 0).await, cluster.client());
    other.ok(calls::obj_add(1, "note", calls::named("a"))).await;
    let read = async || client.obj_get(1).await.unwrap().unwrap();
    assert!(!Arc::ptr_eq(&read().await, &read().await));
    let is_kept = async || {
        join_all((0..500).map(|_| read())).await;
        Arc::ptr_eq(&read().await, &read().await)
    };
    eventually("the object is hot, and is no longer sent", is_kept).await;
    other.ok(calls::obj_update(1, calls::named("b"))).await;
    assert_eq!(read().await.fields["name"], "b".into());
    other.ok(calls::obj_delete(1)).await;
    assert_eq!(client.obj_get(1).await, Ok(None));
}

async fn p1_p2_no_call_fails_and_no_write_is_lost_or_doubled_when_servers_die(backend: Backend) {
    let mut tiers = Tiers::start(backend, Shape { has_backup: true, ..Shape::default() }).await;
    let (client, hooks) = (tiers.library().await, tiers.hooks[1].clone());
    for (round, victim) in (1..).zip([Leader(0), Follower(0), Backup]) {
        let work = async |user: u64| {
            let session = client.session();
            let post = session.obj_add(NewObject::new("note").near(user)).await.unwrap();
            assert!(
                session.assoc_add(NewAssoc::new(user, "likes", post.id)).await.unwrap().created
            );
            assert!(session.obj_get(post.id).await.unwrap().is_some());
            assert_eq!(session.assoc_count(user, "likes").await, Ok(round));
        };
        hooks.commits.close();
        let kill = async {
            hooks.commits.reached().await;
            tiers.crash(victim);
            hooks.commits.open();
        };
        tokio::join!(join_all((100..160).map(work)), kill);
        assert_eq!(tiers.databases[1].rows_in("tao_objects").await, 60 * round as i64);
    }
}

#[tokio::test]
async fn p8_retries_are_limited_by_a_budget() {
    let cluster = Cluster::start(Backend::Sqlite, ROOMY).await;
    let client = connect(&cluster, 0).await.timeout(Duration::from_secs(10));
    cluster.hooks.fail_reads.store(true, SeqCst);
    let started = tokio::time::Instant::now();
    for result in join_all((0..2000).map(|id| client.obj_get(id))).await {
        assert!(matches!(result.unwrap_err().reason, Reason::Unreachable | Reason::Expired));
    }
    // Without one there would be five for each call. It fills up again every ten seconds.
    let allowed = 1200 * (1 + started.elapsed().as_secs() as usize / 9);
    assert!((2500..=2000 + allowed).contains(&cluster.queries()), "{}", cluster.queries());
}

#[tokio::test]
async fn a_longer_time_out_is_used_and_the_last_error_names_the_earlier_causes() {
    let cluster = Cluster::start(Backend::Sqlite, ROOMY).await;
    let client = connect(&cluster, 0).await;
    let fail_eight_attempts = async || {
        let before = cluster.queries();
        eventually("it tries more than six times", async || cluster.queries() >= before + 8).await;
    };
    cluster.hooks.fail_reads.store(true, SeqCst);
    let recover = async {
        fail_eight_attempts().await;
        cluster.hooks.fail_reads.store(false, SeqCst);
    };
    assert_eq!(tokio::join!(client.obj_get(1), recover).0, Ok(None));

    cluster.hooks.fail_reads.store(true, SeqCst);
    let cause = cluster.client().try_to(calls::obj_get(2)).await.unwrap_err().message;
    let lose_the_leader = async {
        fail_eight_attempts().await;
        cluster.link().cut();
    };
    let client = client.timeout(Duration::from_secs(15));
    let error = tokio::join!(client.obj_get(2), lose_the_leader).0.unwrap_err();
    let earlier = error.message.split_once("(earlier attempts: ").unwrap_or_default().1;
    assert!(earlier.contains(&cause), "{error}");
}

#[tokio::test]
async fn connecting_says_what_is_wrong() {
    let cluster = Cluster::start(Backend::Sqlite, ROOMY).await;
    let silent = tokio::net::TcpListener::bind("127.0.0.1:0").await.unwrap();
    let cases = [
        (vec![], LONG_TIMEOUT, "name at least one follower"),
        (vec!["7070".to_owned()], LONG_TIMEOUT, "write it as HOST:PORT"),
        (vec![cluster.leader.address.to_string()], LONG_TIMEOUT, "it is another kind of server"),
        (
            vec![silent.local_addr().unwrap().to_string()],
            Duration::from_millis(50),
            "it does not answer",
        ),
    ];
    for (followers, timeout, expected) in cases {
        let error = Client::builder().peer_timeout(timeout).connect(followers).await.unwrap_err();
        assert!(error.message.contains(expected), "{error}");
    }
}

#[tokio::test]
async fn the_examples_run_against_the_sample() {
    let dir = tempfile::tempdir().unwrap();
    let args = ["tao", "dev", "--listen=127.0.0.1:0", "--data-dir", dir.path().to_str().unwrap()];
    let dev = Process::start(&args).await;
    let address = dev.address.to_string();
    let profile = output_of(&["examples/profile", &address]).await;
    assert!(profile.contains("otter is friends with") && profile.contains("3 like: Found"));
    let post = output_of(&["examples/post", &address]).await;
    assert!(post.starts_with("published: true\nsaved:") && post.ends_with("refused: Too quiet.\n"));
}
