//! Compares the whole stack with a plain model, on seeded random calls.

mod generate;
mod reference;

use futures_util::future::join_all;
use rand::rngs::StdRng;
use rand::{RngExt, SeedableRng};

use self::generate::{ATYPES, IDS, LONG_LIST};
pub use self::reference::{Model, normalise};
use crate::harness::calls::*;
use crate::harness::{Backend, Client, Cluster, ROOMY, Role, Shape, Tiers, eventually};

on_every_backend!(
    answers_equal_the_model_while_the_cache_evicts_constantly,
    answers_equal_the_model_while_everything_is_cached,
    answers_equal_the_model_across_tiers_leaders_and_databases,
    p5_p6_caches_equal_the_database_after_racing_writes_through_two_leaders,
    p5_p6_tiers_equal_their_databases_after_racing_writes,
);

async fn answers_equal_the_model_while_the_cache_evicts_constantly(backend: Backend) {
    let stats = compare_alone(backend, 6000, 1).await;
    assert!(stats.hits > 50 && stats.misses > 200 && stats.bytes <= 6000, "{stats:?}");
}

async fn answers_equal_the_model_while_everything_is_cached(backend: Backend) {
    let stats = compare_alone(backend, ROOMY, 2).await;
    assert!(stats.hits > 3 * stats.misses, "{stats:?}");
}

async fn answers_equal_the_model_across_tiers_leaders_and_databases(backend: Backend) {
    let tiers = Tiers::start(backend, Shape { has_backup: true, ..Shape::default() }).await;
    compare(&[0, 1, 2].map(|index| tiers.follower(index)), &tiers.client(Role::Backup), 3, 1000)
        .await;
    assert!(tiers.databases[0].rows_in("tao_routes").await > 10, "pairs spanned the databases");
}

async fn compare_alone(backend: Backend, memory_bytes: usize, seed: u64) -> ArenaStats {
    let mut cluster = Cluster::start(backend, memory_bytes).await;
    compare(&[cluster.client()], &cluster.add_follower().await, seed, 2000).await;
    cluster.client().stats().await
}

/// Writes go to any follower of `tier`. Reads on `far` carry the recent tokens, or are critical.
pub async fn compare(tier: &[Client], far: &Client, seed: u64, steps: usize) {
    let clients: Vec<_> = tier.iter().chain([far]).collect();
    let (mut rng, mut model, mut tokens) =
        (StdRng::seed_from_u64(seed), Model::default(), Vec::new());
    let long_list = (0..LONG_LIST).map(|id2| add(1, "likes", id2, id2 as i64 % 5));
    long_list.clone().for_each(|request| _ = model.apply(Call::AssocAdd(request)));
    tier[0].load(1000, long_list).await;
    let mut pipelines = join_all(clients.iter().map(|client| client.pipeline())).await;

    for step in 0..steps {
        if step % 100 == 0 {
            // Makes the far follower catch up on every shard, so that older tokens can go.
            let reads =
                IDS.map(|id| Call::ObjGet(ObjGetRequest { options: critical(), ..obj_get(id) }));
            far.batch(reads).await.unwrap();
            tokens.clear();
        }
        let no_fill = rng.random_bool(0.1);
        let options = |critical, at_least| {
            Some(ReadOptions { critical, at_least, no_fill, max_staleness: None })
        };
        let (near, far) = (step / 3 % tier.len(), tier.len());
        let (follower, call) = match rng.random_range(0..10) {
            0..3 => (near, generate::write(&mut rng)),
            3..7 => (near, generate::read(&mut rng, options(false, vec![]))),
            7 => (far, generate::read(&mut rng, options(true, vec![]))),
            _ => (far, generate::read(&mut rng, options(false, tokens.clone()))),
        };
        let client = clients[follower];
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
    race(&clients).await;
    let cold_leader = cluster.another_leader().await;
    converge(&clients, &cluster.add_follower_of(cold_leader.address).await).await;
}

async fn p5_p6_tiers_equal_their_databases_after_racing_writes(backend: Backend) {
    let mut tiers = Tiers::start(backend, Shape { has_backup: true, ..Shape::default() }).await;
    let clients = [tiers.follower(0), tiers.follower(1), tiers.client(Role::Backup)];
    race(&clients).await;
    for role in [Role::Leader(0), Role::Leader(1), Role::Backup] {
        tiers.crash(role);
        tiers.launch(role).await;
    }
    tiers.settle().await;
    converge(&clients[..2], &tiers.client(Role::Backup)).await;
}

pub async fn race(clients: &[Client; 3]) {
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
}

/// `cold` and its leaders have cached nothing yet.
pub async fn converge(clients: &[Client], cold: &Client) {
    let truth = everything(cold).await;
    for client in clients {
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
