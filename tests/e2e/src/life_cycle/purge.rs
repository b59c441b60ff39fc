//! Purges.

use tao_client::{Commit, DeleteObject, Reason};

use super::*;
use crate::harness::Role::Leader;

on_every_backend!(
    a_purge_deletes_lists_inverses_and_what_is_owned_even_in_a_cycle,
    a_purge_outlives_its_leader_and_holds_the_id_meanwhile,
    p6_no_follow_that_races_a_purge_survives_it,
    p6_a_purge_waits_for_an_inverse_that_is_on_its_way,
);

async fn a_purge_deletes_lists_inverses_and_what_is_owned_even_in_a_cycle(backend: Backend) {
    let (tiers, client) = start(backend, 1).await;
    let (fans, posts) = (2..100, [FAR, FAR + 1, FAR + 2]);
    load(&client, fans.clone().map(user).chain([user(NEAR).set("handle", "mink")])).await;
    load(&client, posts.map(|id| NewObject::new("post").id(id).set("text", "x"))).await;
    load(&client, fans.map(|fan| edge(fan, "follows", NEAR))).await;
    let owned = [
        edge(NEAR, "wrote", FAR),
        edge(FAR, "replies", FAR + 1),
        edge(FAR + 1, "replies", FAR),
        edge(FAR, "replies", FAR),
    ];
    load(&client, owned).await;
    load(
        &client,
        [
            edge(5, "saw", FAR + 1),
            edge(NEAR, "history", FAR + 2),
            edge(2, "follows", 3),
            edge(2, "rated", NEAR),
        ],
    )
    .await;
    assert_eq!(client.assoc_count(7, "follows").await.unwrap(), 1);

    assert!(client.write(DeleteObject::new(NEAR).purge()).await.unwrap().output);
    wait_for_jobs(&client).await;
    for (id, exists) in [(NEAR, false), (FAR, false), (FAR + 1, false), (FAR + 2, true)] {
        assert_eq!(client.critical().obj_get(id).await.unwrap().is_some(), exists, "{id}");
    }
    eventually("the cache has heard", async || {
        client.assoc_count(7, "follows").await.unwrap() == 0
    })
    .await;
    // What is left is the pair of 2 and 3, and the one-way edge that leads to the purged id.
    assert_eq!((rows_in(&tiers, "tao_assocs").await, rows_in(&tiers, "posts").await), (3, 1));
    client.obj_add(user(NEAR).set("handle", "mink")).await.unwrap();
    audit(&tiers).await;
}

async fn a_purge_outlives_its_leader_and_holds_the_id_meanwhile(backend: Backend) {
    let (mut tiers, client) = start(backend, 2).await;
    let id = tiers.ids_of(Leader(0)).find(|id| *id >= FAR).unwrap();
    load(&client, (2000..3000).map(|id2| edge(id, "alerted", id2))).await;
    // The job cannot read the id's lists until its leader is gone.
    tiers.hooks[1].reads.close();
    assert!(
        !client
            .commit(Commit::new().write(DeleteObject::new(id).purge()))
            .await
            .unwrap()
            .is_empty()
    );
    for refused in [
        client.obj_add(user(id)).await.err(),
        client.commit(Commit::new().write(user(NEAR)).write(user(id))).await.err(),
    ] {
        assert_eq!(refused.unwrap().reason, Reason::IdTaken);
    }
    tiers.crash(Leader(0));
    tiers.hooks[1].reads.open();
    wait_for_jobs(&client).await;
    assert_eq!(rows_in(&tiers, "tao_assocs").await, 0);
    client.obj_add(user(id)).await.unwrap();
}

async fn p6_no_follow_that_races_a_purge_survives_it(backend: Backend) {
    let (tiers, client) = start(backend, 2).await;
    load(&client, (0..20).chain(FAR..FAR + 10).map(user)).await;
    for idol in FAR..FAR + 10 {
        let follows = futures_util::future::join_all(
            (0..20).map(|fan| client.assoc_add(edge(fan, "follows", idol))),
        );
        let (follows, purged) =
            tokio::join!(follows, client.write(DeleteObject::new(idol).purge()));
        assert!(
            purged.is_ok()
                && follows
                    .into_iter()
                    .filter_map(Result::err)
                    .all(|it| it.reason == Reason::NoObject)
        );
    }
    wait_for_jobs(&client).await;
    assert_eq!(rows_in(&tiers, "tao_assocs").await, 0);
}

/// The list's lock is planted by hand, as a commit over three databases would leave it.
async fn p6_a_purge_waits_for_an_inverse_that_is_on_its_way(backend: Backend) {
    use tao_model::{Attempt, Id, ListKey, LockMode, Lockable, Locks, Owner};
    use tao_store::{Effects, GraphStore};

    let (tiers, client) = start(backend, 1).await;
    let store = tiers.databases[0].open(None).await.unwrap();
    let catalog = store.require_catalog().await.unwrap();
    let (shard, atype) = (
        catalog.shard(Id(NEAR)),
        catalog.schema.assoc_type_named("", "followed_by").unwrap().number,
    );
    let attempt = Attempt { home: catalog.shard(Id(FAR)), id: uuid::Uuid::new_v4() };
    let held = [(Lockable::Count(ListKey { id1: Id(NEAR), atype }), LockMode::Increment)].into();
    let locks = Locks { owner: Owner { attempt, since_us: 0, request_id: None }, held };
    let mut transaction = store.begin(&[shard].into()).await.unwrap();
    transaction
        .apply(
            &catalog,
            &Effects { locks: [((shard, attempt.id), Some(locks))].into(), ..Effects::default() },
        )
        .await
        .unwrap();
    transaction.commit().await.unwrap();

    client.write(DeleteObject::new(NEAR).purge()).await.unwrap();
    wait_for_jobs(&client).await;
    let left = store.unfinished().await.unwrap().locks;
    assert!(
        left.iter().all(|(_, it)| it.owner.attempt != attempt),
        "the purge ended before recovery released the list"
    );
}

#[tokio::test]
async fn mysql_purges_that_wait_for_an_inverse_hold_up_no_other_purge() {
    let (tiers, client) = start(Backend::MySql, 1).await;
    let last = beside_near(20);
    load(&client, [edge(2, "rated", 3), edge(last, "replies", 4)]).await;
    let refuse = "ALTER TABLE tao_assocs ADD CONSTRAINT no_inverse CHECK (id1 <> 3 OR id2 <> 2)";
    tiers.databases[0].sql(refuse).await;
    apply(&client, &SCHEMA.replace("[assocs.rated]", "[assocs.rated]\ninverse = 'rated_by'")).await;
    let purge = |id| tao_client::DeleteObject::new(id).purge();
    load(&client, (0..20).map(|n| purge(beside_near(n)))).await;
    client.write(purge(last)).await.unwrap();
    eventually("the last id's list is gone", async || {
        list(&client, last, "replies").await.is_empty()
    })
    .await;
    assert!(client.jobs(None).await.unwrap().purges > 20);
    tiers.databases[0].sql("ALTER TABLE tao_assocs DROP CONSTRAINT no_inverse").await;
    wait_for_jobs(&client).await;
}
