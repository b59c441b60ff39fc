//! `Query`: pages, filters, merges, read options and bounds.

use std::cmp::Reverse;
use std::sync::atomic::Ordering::SeqCst;

use tao_model::{Value, scramble};
use tao_proto::v1::step::Read;

use crate::harness::calls::*;
use crate::harness::{Backend, Client, Cluster, ROOMY, Shape, Stream, Tiers, eventually};

on_every_backend!(
    a_page_is_built_from_steps_that_feed_each_other_across_a_tier,
    filters_apply_before_the_limit,
    a_feed_over_2000_lists_is_paged_without_a_gap_or_a_repeat,
);

fn of(name: &str, ids: &[u64], read: Option<Read>) -> Step {
    Step { name: name.into(), ids: ids.into(), read, ..Default::default() }
}

fn from(name: &str, source: &str, read: Option<Read>) -> Step {
    Step { ids_from: vec![source.into()], ..of(name, &[], read) }
}

fn page(atype: &str, limit: u32) -> ReadPage {
    ReadPage { atype: atype.into(), limit, ..Default::default() }
}

fn range_of(atype: &str, limit: u32) -> Option<Read> {
    Some(Read::Range(page(atype, limit)))
}

fn list(id1: u64, atype: &str) -> Filter {
    Filter { id1: Some(id1), atype: atype.into(), via: String::new() }
}

const OBJECTS: Option<Read> = Some(Read::Objects(ReadObjects {}));

async fn only(client: &Client, step: Step) -> StepResult {
    client.query(vec![step], None).await.unwrap().pop_first().unwrap().1
}

async fn a_page_is_built_from_steps_that_feed_each_other_across_a_tier(backend: Backend) {
    let tiers = Tiers::start(backend, Shape::default()).await;
    let (client, viewer) = (tiers.follower(0), 900);
    // Post 0 has comments 1 to 4, whose authors are 701, 700, 701 and a user who is gone.
    let authors = [(1, 701), (2, 700), (3, 701), (4, 702)];
    client
        .load(
            9,
            authors.map(|(id, author)| obj_add(id, "note", field("author", Value::Int(author)))),
        )
        .await;
    client.load(9, [obj_add(700, "user", named("a")), obj_add(701, "user", named("b"))]).await;
    client.load(9, (1..=4).map(|id| add(0, "rated", id, id.cast_signed()))).await;
    client
        .load(9, [add(viewer, "likes", 3, 8), add(700, "likes", 3, 9), add(viewer, "likes", 1, 0)])
        .await;

    let liked_by = || "liked_by".to_owned();
    let steps = vec![
        of("newest", &[0], range_of("rated", 3)),
        Step { omit: true, ..from("comments", "newest", OBJECTS) },
        Step { id_field: "author".into(), ..from("authors", "comments", OBJECTS) },
        from("likes", "newest", Some(Read::Count(ReadCounts { atype: liked_by() }))),
        from(
            "when",
            "newest",
            Some(Read::Get(ReadAssocs { atype: liked_by(), id2s: vec![viewer] })),
        ),
        Step { intersect: vec![list(viewer, "likes")], ..from("liked", "newest", None) },
    ];
    let found = tiers.follower(1).query(steps, None).await.unwrap();
    assert!(found.keys().eq(["authors", "liked", "likes", "newest", "when"]));
    let newest = &found["newest"];
    assert_eq!((&newest.ids, newest.has_more), (&vec![4, 3, 2], true));
    assert_eq!(newest.next, [PageCursor { time: 2, id2: 2, id1: 0 }]);
    assert_eq!(newest.assocs[0].fields, field("karma", Value::Int(0)));
    assert_eq!(found["authors"].ids, [701, 700]);
    assert_eq!(
        Some(&found["authors"].objects[&701]),
        client.ok(obj_get(701)).await.object.as_ref()
    );
    assert_eq!(found["likes"].counts, [(4, 0), (3, 2), (2, 0)].into());
    let like =
        Association { id1: 3, atype: liked_by(), id2: viewer, time: 8, ..Default::default() };
    assert_eq!((&found["when"].assocs, &found["liked"].ids), (&vec![like], &vec![3]));
}

async fn filters_apply_before_the_limit(backend: Backend) {
    let cluster = Cluster::start(backend, ROOMY).await;
    let client = cluster.client();
    client.load(1000, (1000..2500).map(|id| add(1, "friend", id, id.cast_signed()))).await;
    client.load(1000, (0..3000).step_by(300).map(|id| add(2, "friend", id, 0))).await;
    client
        .load(9, [add(1, "blocks", 2100, 0), add(1, "blocks", 7, 0), add(1500, "viewed", 7, 0)])
        .await;
    let mutual = |limit, after, exclude| Step {
        intersect: vec![list(2, "friend")],
        exclude,
        ..of("mutual", &[1], Some(Read::Range(ReadPage { after, ..page("friend", limit) })))
    };
    let all = only(&client, mutual(5, None, vec![])).await;
    assert_eq!((all.ids, all.has_more), (vec![2400, 2100, 1800, 1500, 1200], false));

    let blocked = || vec![list(1, "blocks"), Filter { via: "viewed".into(), ..list(1, "blocks") }];
    let first = only(&client, mutual(2, None, blocked())).await;
    assert_eq!((first.ids, first.has_more), (vec![2400, 1800], true));
    let second = only(&client, mutual(2, Some(first.next[0]), blocked())).await;
    assert_eq!((second.ids, second.has_more), (vec![1200], false));

    // Among 100 lists each may pass over 200 entries more than its limit, so this page ends early, and says so.
    let short = only(
        &client,
        Step { ids: (1..=100).collect(), ..mutual(5, None, vec![list(2, "blocks")]) },
    )
    .await;
    assert_eq!(short.assocs.iter().filter(|assoc| assoc.id1 == 1).count(), 1);
    assert_eq!(short.next[0], PageCursor { time: 2295, id2: 2295, id1: 1 });
}

async fn a_feed_over_2000_lists_is_paged_without_a_gap_or_a_repeat(backend: Backend) {
    let mut cluster = Cluster::start(backend, ROOMY).await;
    // Times and posts tie often, and one list is much the longest.
    let post =
        |n: u64| ((scramble(n) % 200).cast_signed(), n % 500, if n < 2000 { n + 1 } else { 7 });
    let mut posts: Vec<_> =
        (0..2300).map(post).filter(|(_, id2, id1)| (*id1, *id2) != (7, 6)).collect();
    cluster.client().load(1000, (1..=2000).map(|id| add(0, "rated", id, 0))).await;
    cluster
        .client()
        .load(1000, posts.iter().map(|&(time, id2, id1)| add(id1, "viewed", id2, time)))
        .await;
    let source = crate::harness::SCHEMA.replace("limit = 7", "");
    cluster.followers.clear();
    cluster.restart_leader(&source).await;
    let client = cluster.add_follower().await;

    let (mut feed, mut after) = (Vec::new(), None);
    loop {
        let followed = Step { omit: true, ..of("followed", &[0], range_of("rated", 2000)) };
        let merge =
            from("feed", "followed", Some(Read::Merge(ReadPage { after, ..page("viewed", 300) })));
        let page = client.query(vec![followed, merge], None).await.unwrap().remove("feed").unwrap();
        feed.extend(page.assocs.iter().map(|assoc| (assoc.time, assoc.id2, assoc.id1)));
        assert_eq!(page.has_more, feed.len() < posts.len());
        let Some(next) = page.next.first() else { break };
        after = Some(*next);
        // Newer than the cursor, so it shifts nothing.
        client.ok(add(9, "viewed", 1000 + feed.len() as u64, 500)).await;
    }
    posts.sort_unstable_by_key(|post| Reverse(*post));
    assert_eq!(feed, posts);
}

#[tokio::test]
async fn independent_steps_run_at_once_and_p7_one_failed_read_fails_all() {
    let cluster = Cluster::start(Backend::Sqlite, ROOMY).await;
    let client = cluster.client();
    client.load(2, [obj_add(1, "note", named("a")), obj_add(2, "note", named("a"))]).await;
    let misses = client.stats().await.misses;
    cluster.hooks.reads.close();
    let release = async {
        eventually("both steps are waiting", async || client.stats().await.misses >= misses + 2)
            .await;
        cluster.hooks.reads.open();
    };
    let steps = vec![of("a", &[11], OBJECTS), of("b", &[12], OBJECTS)];
    assert_eq!(tokio::join!(client.query(steps, None), release).0.unwrap().len(), 2);

    cluster.hooks.fail_reads.store(true, SeqCst);
    let error = client
        .query(vec![of("a", &[11], OBJECTS), of("b", &[13], OBJECTS)], None)
        .await
        .unwrap_err();
    assert!(error.reason == "UNREACHABLE" && error.message.starts_with("step \"b\""), "{error:?}");
}

#[tokio::test]
async fn p4_read_options_apply_to_every_step_and_filter() {
    let mut cluster = Cluster::start(Backend::Sqlite, ROOMY).await;
    let (reader, writer) = (cluster.client(), cluster.add_follower().await);
    writer.load(3, (2..5).map(|id| add(1, "rated", id, 0))).await;
    let steps = || {
        vec![
            of("all", &[1], range_of("rated", 9)),
            Step { exclude: vec![list(9, "viewed")], ..from("rest", "all", None) },
        ]
    };
    let rest =
        async |options| reader.query(steps(), options).await.unwrap().remove("rest").unwrap().ids;
    let items = reader.stats().await.items;
    assert_eq!(rest(Some(ReadOptions { no_fill: true, ..critical().unwrap() })).await, [4, 3, 2]);
    assert_eq!(reader.stats().await.items, items);
    assert_eq!(rest(None).await, [4, 3, 2]);

    cluster.link().hold(Stream::Changes);
    let token = writer.ok(add(9, "viewed", 4, 0)).await.token;
    assert_eq!((rest(None).await, rest(at_least(&token)).await), (vec![4, 3, 2], vec![3, 2]));
    writer.ok(delete(1, "rated", 3)).await;
    assert_eq!((rest(None).await, rest(critical()).await), (vec![3, 2], vec![2]));
}

#[tokio::test]
async fn p8_a_query_past_its_bounds_is_refused_before_any_read() {
    let cluster = Cluster::start(Backend::Sqlite, ROOMY).await;
    let client = cluster.client();
    let first = || of("a", &[1], range_of("friend", 200));
    for (steps, reason, words) in [
        (vec![Step::default(); 500_000], "OVER_LIMIT", "32 at most"),
        (vec![Step { rank: 1, ..of("a", &[1], OBJECTS) }], "MALFORMED", "reads no lists"),
        (vec![of("a", &Vec::from_iter(0..10_001), None)], "OVER_LIMIT", "takes 10001"),
        (vec![Step { exclude: vec![list(1, "blocks"); 5], ..first() }], "OVER_LIMIT", "four"),
        (vec![from("a", "a", None)], "MALFORMED", "not an earlier step"),
        (
            vec![
                of("a", &[1], range_of("rated", 1)),
                Step { id_field: "carma".into(), ..from("b", "a", None) },
            ],
            "UNKNOWN_FIELD",
            "carma",
        ),
        (vec![first(), first()], "MALFORMED", "name of its own"),
        (vec![Step { id_field: "x".into(), ..first() }], "MALFORMED", "ids_from is empty"),
        (vec![first(), from("b", "a", range_of("fiend", 1))], "UNKNOWN_TYPE", "step \"b\""),
        (vec![Step { exclude: vec![Filter::default()], ..first() }], "MISSING_ID", "id1"),
    ] {
        let error = client.query(steps, None).await.unwrap_err();
        assert!(error.reason == reason && error.message.contains(words), "{error:?}");
    }
    assert_eq!((client.stats().await.misses, cluster.queries()), (0, 0));

    client.load(4, (0..5).map(|id| obj_add(id, "note", sized(1_000_000)))).await;
    let large = |n: usize| Step { omit: n > 0, ..of(&n.to_string(), &[0, 1, 2, 3, 4], OBJECTS) };
    for steps in [0..1, 1..8] {
        assert_eq!(
            client.query(steps.map(large).collect(), None).await.unwrap_err().reason,
            "REPLY_TOO_LARGE"
        );
    }
    // 30 MB is just under the limit.
    client.query((1..7).map(large).collect(), None).await.unwrap();
    let by_name = Step { id_field: "name".into(), ..from("b", "1", None) };
    assert_eq!(client.query(vec![large(1), by_name], None).await.unwrap_err().reason, "WRONG_KIND");
}
