//! Oldest-first ranges, `ObjList`, and the steps of a query that go with them.

use tao_client::{Filter, Paging, Query, Reason, Step};

use super::*;

on_every_backend!(
    oldest_first_is_the_exact_reverse_and_is_cached,
    every_object_of_a_type_is_on_exactly_one_page,
    a_query_filters_ranks_and_is_limited_by_what_it_reads,
);

async fn oldest_first_is_the_exact_reverse_and_is_cached(backend: Backend) {
    let (tiers, client) = start(backend, 1).await;
    let (id2s, reversed) = ((0..300).map(tao_model::scramble), client.oldest_first());
    load(&client, id2s.map(|id2| edge(NEAR, "rated", id2).time((id2 % 7) as i64 - 3))).await;
    let first = async || {
        Vec::from_iter(
            reversed.assoc_range(NEAR, "rated", 1, 2).await.unwrap().assocs.iter().map(|it| it.id2),
        )
    };
    let before = first().await;
    client.assoc_add(edge(NEAR, "rated", 5).time(i64::MIN)).await.unwrap();
    let misses = tiers.follower(0).stats().await.misses;
    assert_eq!((first().await[1], tiers.follower(0).stats().await.misses), (before[0], misses));

    for client in [reversed.no_fill(), reversed.clone()] {
        let mut all = list(&client, NEAR, "rated").await;
        all.reverse();
        assert_eq!(all, list(&tiers.library().await.no_fill(), NEAR, "rated").await);
        let page = client.assoc_time_range(NEAR, "rated", 1..=2, None, 1000).await.unwrap().assocs;
        assert_eq!((page[0].time, page.last().unwrap().time), (1, 2));
    }
}

async fn every_object_of_a_type_is_on_exactly_one_page(backend: Backend) {
    let (_tiers, client) = start(backend, 1).await;
    let ids = Vec::from_iter((0..300).chain([u64::MAX, 1 << 63]));
    load(
        &client,
        ids.iter().map(|id| user(*id)).chain((300..400).map(|id| NewObject::new("post").id(id))),
    )
    .await;
    // These do not fit in one reply.
    let large = (1..=6).map(|_| NewObject::new("story").near(0).set("text", "x".repeat(900_000)));
    load(&client, large).await;
    let all = async |otype, limit| {
        let (mut found, mut after) = (Vec::new(), None::<String>);
        loop {
            let page = client.obj_list(otype, after.as_deref(), limit).await.unwrap();
            assert!(
                page.objects.len() <= limit as usize
                    && (page.next.is_none() || !page.objects.is_empty())
            );
            found.extend(page.objects.iter().map(|it| it.id));
            after = page.next;
            if after.is_none() {
                found.sort_unstable();
                return found;
            }
        }
    };
    for limit in [7, 302, 1000] {
        assert_eq!(all("user", limit).await, Vec::from_iter((0..300).chain([1 << 63, u64::MAX])));
    }
    assert_eq!(all("story", 100).await.len(), 6);
    let cursor = client.obj_list("user", None, 1).await.unwrap().next;
    for after in [cursor.as_deref(), Some("x")] {
        assert_eq!(client.obj_list("post", after, 1).await.unwrap_err().reason, Reason::Malformed);
    }
}

async fn a_query_filters_ranks_and_is_limited_by_what_it_reads(backend: Backend) {
    let (_tiers, client) = start(backend, 1).await;
    load(&client, (1..=9).map(|id| user(id).set("name", if id % 2 == 0 { "even" } else { "odd" })))
        .await;
    let follows = [(1, 2), (1, 3), (1, 4), (2, 5), (3, 5), (4, 5), (2, 6), (3, 6), (4, 7), (2, 3)];
    load(&client, follows.map(|(id1, id2)| edge(id1, "follows", id2).time(id2 as i64))).await;
    load(
        &client,
        [
            edge(1, "rated", 7).time(1),
            edge(1, "rated", 8).time(2).set("stars", 5),
            edge(1, "rated", 9).time(3),
        ],
    )
    .await;

    let of = |atype, limit| Step::range(Paging::new(atype, limit));
    let query = Query::new()
        .step("friends", of("follows", 6000).ids([1]).omit())
        .step(
            "may_know",
            of("follows", 6000).ids_from("friends").exclude(Filter::new(1, "follows")).rank(2),
        )
        .step("cut", of("follows", 1).ids([1]).omit())
        .step("even", Step::objects().ids_from("friends").where_equal("name", "even"))
        .step("plain", of("rated", 1).ids([1]).where_equal("stars", 3).where_not_equal("note", "x"))
        .step("oldest", Step::merge(Paging::new("follows", 3).oldest_first()).ids_from("friends"));
    let found = client.query(query).await.unwrap();
    assert_eq!(
        (&found["may_know"].ids, &found["may_know"].counts),
        (&vec![5, 6], &[(5, 3), (6, 2)].into())
    );
    assert!(
        !found.contains_key("friends")
            && found["cut"].ids.is_empty()
            && found["cut"].next.len() == 1
    );
    assert_eq!(
        (&found["even"].ids, &found["plain"].ids, found["plain"].next.len()),
        (&vec![4, 2], &vec![9], 1)
    );
    assert_eq!(
        Vec::from_iter(found["oldest"].assocs.iter().map(|it| (it.id1, it.id2))),
        [(2, 3), (2, 5), (3, 5)]
    );

    let refusal = async |step| client.query(Query::new().step("a", step)).await.unwrap_err();
    assert_eq!(
        refusal(of("rated", 1).where_equal("stars", "five")).await.reason,
        Reason::WrongKind
    );
    for id1 in [20, 21] {
        load(&client, (0..5001).map(|n| edge(id1, "replies", id1 * 10_000 + n))).await;
    }
    assert!(
        refusal(of("replies", 6000).ids([20, 21])).await.to_string().contains("yields 10002 ids")
    );
}
