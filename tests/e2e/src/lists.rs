//! Faults in lists and counts that systems of this kind have shipped, with and without a cache.

use futures_util::future::join_all;

use crate::harness::calls::*;
use crate::harness::{Backend, Client, Cluster, NO_CACHE, ROOMY};
use crate::model::Model;

on_every_backend!(
    p6_adding_an_edge_again_leaves_the_count_at_one,
    p6_of_sixteen_deletes_of_one_edge_one_succeeds,
    p6_fifty_concurrent_adds_to_an_empty_list_all_count,
    add_delete_add_with_one_timestamp_leaves_the_edge,
    equal_times_page_once_each_in_one_order,
    limits_and_positions_around_the_head_and_the_type_limit_equal_the_model,
    extreme_ids_and_times_round_trip_in_order,
    p6_a_symmetric_edge_to_itself_is_one_entry,
    p8_a_list_larger_than_a_reply_and_than_the_cache_pages_correctly,
    a_cursor_neither_skips_nor_repeats_while_the_list_changes,
);

async fn cached_and_uncached(backend: Backend, test: impl AsyncFn(&Client)) {
    for memory_bytes in [ROOMY, NO_CACHE] {
        let cluster = Cluster::start(backend, memory_bytes).await;
        test(&cluster.client()).await;
        assert_eq!(cluster.client().stats().await.items > 0, memory_bytes == ROOMY);
    }
}

async fn p6_adding_an_edge_again_leaves_the_count_at_one(backend: Backend) {
    cached_and_uncached(backend, async |client| {
        for (fields, is_new) in
            [(FieldMap::new(), true), (FieldMap::new(), false), (named("new"), false)]
        {
            let added = client
                .ok(AssocAddRequest { fields: fields.clone(), ..add(1, "likes", 2, 5) })
                .await;
            assert_eq!(added.created, is_new);
            assert_eq!((client.count(1, "likes").await, client.count(2, "liked_by").await), (1, 1));
            assert_eq!(client.list(2, "liked_by", 10).await, [Assoc { id2: 1, time: 5, fields }]);
        }
    })
    .await;
}

async fn p6_of_sixteen_deletes_of_one_edge_one_succeeds(backend: Backend) {
    cached_and_uncached(backend, async |client| {
        client.load(3, (2..5).map(|id2| add(1, "likes", id2, 0))).await;
        assert_eq!(client.count(1, "likes").await, 3);
        let replies = join_all((0..16).map(|_| client.ok(delete(1, "likes", 3)))).await;
        assert_eq!(replies.iter().filter(|reply| reply.deleted).count(), 1);
        assert_eq!((client.count(1, "likes").await, client.count(3, "liked_by").await), (2, 0));
    })
    .await;
}

async fn p6_fifty_concurrent_adds_to_an_empty_list_all_count(backend: Backend) {
    cached_and_uncached(backend, async |client| {
        assert_eq!(client.count(1, "friend").await, 0);
        let replies = join_all((100..150).map(|id2| client.ok(add(1, "friend", id2, 0)))).await;
        assert!(replies.iter().all(|reply| reply.created));
        assert_eq!(
            (client.count(1, "friend").await, client.list(1, "friend", 100).await.len()),
            (50, 50)
        );
    })
    .await;
}

async fn add_delete_add_with_one_timestamp_leaves_the_edge(backend: Backend) {
    cached_and_uncached(backend, async |client| {
        assert_eq!(client.list(1, "likes", 10).await, []);
        client.ok(add(1, "likes", 2, 7)).await;
        client.ok(delete(1, "likes", 2)).await;
        assert!(client.ok(add(1, "likes", 2, 7)).await.created);
        assert_eq!(id2s(&client.ok(get(1, "likes", [2])).await.assocs), [2]);
    })
    .await;
}

async fn equal_times_page_once_each_in_one_order(backend: Backend) {
    cached_and_uncached(backend, async |client| {
        // One list is cached before it is written and one after, so both ways in are covered.
        client.list(1, "likes", 2).await;
        for id1 in [1, 2] {
            client.load(1, (0..25).map(|n| add(id1, "likes", n * 7 % 25, 9))).await;
            let by_position =
                join_all((0..13).map(|page| client.ok(range(id1, "likes", page * 2, 2)))).await;
            assert!(by_position.iter().flat_map(|page| id2s(&page.assocs)).eq((0..25).rev()));
            assert!(id2s(&client.list(id1, "likes", 2).await).into_iter().eq((0..25).rev()));
        }
    })
    .await;
}

async fn limits_and_positions_around_the_head_and_the_type_limit_equal_the_model(backend: Backend) {
    cached_and_uncached(backend, async |client| {
        let mut model = Model::default();
        let adds = (0..8200)
            .map(|n| add(1, "rated", n, n as i64 / 3))
            .chain((0..9).map(|n| add(1, "viewed", n, 0)));
        adds.clone().for_each(|request| _ = model.apply(Call::AssocAdd(request)));
        client.load(1000, adds).await;
        // A first head holds 128 entries and the longest 8,192; the types' limits are 6,000 and 7.
        let around = |edge: u32| {
            [(0, edge - 1), (0, edge), (edge - 1, 1), (0, edge + 1), (edge, 1), (edge + 1, 1)]
        };
        for (atype, edge) in
            [("viewed", 7), ("rated", 128), ("rated", 6000), ("rated", 8192), ("rated", 8200)]
        {
            for (pos, limit) in around(edge) {
                let call = Call::AssocRange(range(1, atype, pos.into(), limit));
                assert!(
                    client.unary(call.clone()).await == model.apply(call),
                    "{atype} {pos} {limit}"
                );
            }
        }
        for (low, id2) in [(None, 0), (None, 9000), (Some(2000), 0), (Some(0), 1), (None, 0)] {
            let call = Call::AssocGet(AssocGetRequest { low, ..get(1, "rated", [id2, 8199]) });
            assert_eq!(client.unary(call.clone()).await, model.apply(call));
        }
    })
    .await;
}

async fn extreme_ids_and_times_round_trip_in_order(backend: Backend) {
    cached_and_uncached(backend, async |client| {
        let ids = [u64::MAX, 1 << 63, 1 << 31, 0];
        for (atype, time) in [("friend", i64::MAX), ("likes", i64::MIN)] {
            client
                .load(16, ids.into_iter().flat_map(|id1| ids.map(|id2| add(id1, atype, id2, time))))
                .await;
            for id1 in ids {
                assert_eq!(
                    client.list(id1, atype, 1).await,
                    ids.map(|id2| Assoc { id2, time, ..Default::default() })
                );
            }
        }
        client
            .load(
                2,
                [add(5, "likes", 1, i64::MAX), add(5, "likes", 2, i64::MIN), add(5, "likes", 3, 0)],
            )
            .await;
        assert_eq!(id2s(&client.list(5, "likes", 1).await), [1, 3, 2]);
        for id in ids {
            assert_eq!(client.ok(obj_add(id, "place", named("x"))).await.id, id);
            assert_eq!(client.ok(obj_get(id)).await.object.unwrap().id, id);
        }
    })
    .await;
}

async fn p6_a_symmetric_edge_to_itself_is_one_entry(backend: Backend) {
    cached_and_uncached(backend, async |client| {
        client.ok(add(1, "friend", 1, 0)).await;
        assert_eq!(
            (client.count(1, "friend").await, id2s(&client.list(1, "friend", 10).await)),
            (1, vec![1])
        );
        assert!(client.ok(delete(1, "friend", 1)).await.deleted);
        assert_eq!(
            (client.count(1, "friend").await, client.list(1, "friend", 10).await),
            (0, vec![])
        );
    })
    .await;
}

async fn p8_a_list_larger_than_a_reply_and_than_the_cache_pages_correctly(backend: Backend) {
    for memory_bytes in [1 << 20, NO_CACHE] {
        let cluster = Cluster::start(backend, memory_bytes).await;
        let client = cluster.client();
        let fields = |n| sized(if n % 4 == 0 { 9 } else { 60_000 });
        client
            .load(
                40,
                (0..200)
                    .map(|n| AssocAddRequest { fields: fields(n), ..add(1, "friend", n + 10, 0) }),
            )
            .await;

        let first = client.ok(range(1, "friend", 0, 6000)).await;
        assert!(first.has_more && first.assocs.len() == 92, "{} entries", first.assocs.len());
        let expected = (0..200).rev().map(|n| Assoc { id2: n + 10, time: 0, fields: fields(n) });
        assert!(client.list(1, "friend", 6000).await.into_iter().eq(expected));
        assert_eq!(client.refusal(get(1, "friend", 10..210)).await, "REPLY_TOO_LARGE");
        assert_eq!(
            client.ok(AssocGetRequest { high: Some(-1), ..get(1, "friend", 10..210) }).await.assocs,
            []
        );
        assert!(client.stats().await.bytes <= memory_bytes as u64);
    }
}

async fn a_cursor_neither_skips_nor_repeats_while_the_list_changes(backend: Backend) {
    cached_and_uncached(backend, async |client| {
        client.load(6, (1..=6).map(|n| add(1, "likes", n, n as i64))).await;
        assert_eq!(id2s(&client.ok(range(1, "likes", 0, 3)).await.assocs), [6, 5, 4]);
        client.load(2, [add(1, "likes", 7, 7), add(1, "likes", 8, 8)]).await;
        client.ok(delete(1, "likes", 4)).await;
        let rest = client
            .ok(AssocRangeRequest {
                after: Some(Cursor { time: 4, id2: 4 }),
                ..range(1, "likes", 0, 3)
            })
            .await;
        assert_eq!((id2s(&rest.assocs), rest.has_more), (vec![3, 2, 1], false));
    })
    .await;
}
