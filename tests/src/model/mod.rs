//! Compares the whole stack with a plain model, on seeded random calls.

mod generate;
mod reference;

use futures_util::future::join_all;
use rand::rngs::StdRng;
use rand::{RngExt, SeedableRng};

use self::generate::{ATYPES, IDS, LONG_LIST};
pub use self::reference::{Model, normalise};
use crate::harness::calls::*;
use crate::harness::{Backend, Client, Cluster, ROOMY, eventually};

on_every_backend!(
    answers_equal_the_model_while_the_cache_evicts_constantly,
    answers_equal_the_model_while_everything_is_cached,
    p5_p6_caches_equal_the_database_after_racing_writes_through_two_leaders,
);

async fn answers_equal_the_model_while_the_cache_evicts_constantly(backend: Backend) {
    let stats = compare(backend, 6000, 1).await;
    assert!(stats.hits > 50 && stats.misses > 200 && stats.bytes <= 6000, "{stats:?}");
}

async fn answers_equal_the_model_while_everything_is_cached(backend: Backend) {
    let stats = compare(backend, ROOMY, 2).await;
    assert!(stats.hits > 3 * stats.misses, "{stats:?}");
}

/// Writes go to the first follower. Reads on the second carry the recent tokens, or are critical.
async fn compare(backend: Backend, memory_bytes: usize, seed: u64) -> ArenaStats {
    let mut cluster = Cluster::start(backend, memory_bytes).await;
    let (near, far) = (cluster.client(), cluster.add_follower().await);
    let (mut rng, mut model, mut tokens) =
        (StdRng::seed_from_u64(seed), Model::default(), Vec::new());
    let long_list = (0..LONG_LIST).map(|id2| add(1, "likes", id2, id2 as i64 % 5));
    long_list.clone().for_each(|request| _ = model.apply(Call::AssocAdd(request)));
    near.load(1000, long_list).await;
    let mut pipelines = [near.pipeline().await, far.pipeline().await];

    for step in 0..2000 {
        if step % 100 == 0 {
            // Makes the second follower catch up on every shard, so that older tokens can go.
            let reads =
                IDS.map(|id| Call::ObjGet(ObjGetRequest { options: critical(), ..obj_get(id) }));
            far.batch(reads).await.unwrap();
            tokens.clear();
        }
        let no_fill = rng.random_bool(0.1);
        let options = |critical, at_least| {
            Some(ReadOptions { critical, at_least, no_fill, max_staleness: None })
        };
        let (follower, call) = match rng.random_range(0..10) {
            0..3 => (0, generate::write(&mut rng)),
            3..7 => (0, generate::read(&mut rng, options(false, vec![]))),
            7 => (1, generate::read(&mut rng, options(true, vec![]))),
            _ => (1, generate::read(&mut rng, options(false, tokens.clone()))),
        };
        let client = [&near, &far][follower];
        let mut reply = match step % 3 {
            0 => client.unary(call.clone()).await,
            1 => client.batch([call.clone()]).await.unwrap().remove(0),
            _ => {
                pipelines[follower].send([call.clone()]).await;
                pipelines[follower].receive(1).await.remove(0).1
            }
        };
        tokens.extend(normalise(&mut reply));
        assert_eq!(reply, model.apply(call.clone()), "seed {seed}, step {step}: {call:?}");
    }
    near.stats().await
}

/// Every object, list and count among the common ids.
async fn everything(client: &Client) -> Vec<Reply> {
    let lists = IDS.into_iter().flat_map(|id| ATYPES.map(|atype| (id, atype)));
    let lists = lists.flat_map(|(id, atype)| {
        [Call::AssocRange(range(id, atype, 0, 6000)), Call::AssocCount(count(id, atype))]
    });
    client.batch(lists.chain(IDS.map(|id| Call::ObjGet(obj_get(id))))).await.unwrap()
}

async fn p5_p6_caches_equal_the_database_after_racing_writes_through_two_leaders(backend: Backend) {
    let mut cluster = Cluster::start(backend, 40_000).await;
    let second_leader = cluster.another_leader().await;
    let clients = [
        cluster.client(),
        cluster.add_follower().await,
        cluster.add_follower_of(second_leader.address).await,
    ];
    let race = async |seed: u64| {
        let mut rng = StdRng::seed_from_u64(seed);
        for _ in 0..25 {
            let calls = (0..12).map(|n| {
                if n % 2 == 0 { generate::write(&mut rng) } else { generate::read(&mut rng, None) }
            });
            for reply in clients[seed as usize % 3].batch(calls.collect::<Vec<_>>()).await.unwrap()
            {
                assert!(!matches!(&reply, Reply::Error(error) if error.code > 6), "{reply:?}");
            }
        }
    };
    join_all((0..6).map(race)).await;

    let cold_leader = cluster.another_leader().await;
    let cold = cluster.add_follower_of(cold_leader.address).await;
    let truth = everything(&cold).await;
    for client in &clients {
        eventually("the cache equals the database", async || everything(client).await == truth)
            .await;
    }
    for id1 in IDS {
        for (atype, inverse) in [("friend", "friend"), ("likes", "liked_by"), ("liked_by", "likes")]
        {
            let list = cold.list(id1, atype, 6000).await;
            assert_eq!(cold.count(id1, atype).await, list.len() as u64);
            for assoc in list {
                assert_eq!(
                    cold.ok(get(assoc.id2, inverse, [id1])).await.assocs,
                    [Assoc { id2: id1, ..assoc }]
                );
            }
        }
    }
}
