//! Commits that compete for locks. Recovery is off, so only the coordinators can untangle them.

use std::sync::atomic::Ordering::SeqCst;

use futures_util::future::{join_all, try_join_all};
use tao_client::{Condition, NewAssoc};

use super::*;
use crate::harness::calls::{AssocAddRequest, CommitRequest, add};
use crate::harness::{EAST, ROOMY, Regions, WEST, long_timeout_options};

on_every_backend!(
    p9_commits_that_lock_in_opposite_orders_all_succeed,
    commits_that_only_read_a_hot_object_hold_it_together,
    p9_racing_renames_leave_one_claim,
    a_route_whose_far_end_has_lost_its_count_does_not_block_commits,
    a_commit_takes_one_transaction_in_one_database_and_three_in_two,
);

async fn start_without_recovery(backend: Backend) -> (Tiers, Client) {
    let (tiers, client) = start(backend).await;
    tiers.hooks.iter().for_each(|it| it.stops_recovery.store(true, SeqCst));
    (tiers, client.retry_for(std::time::Duration::ZERO))
}

async fn p9_commits_that_lock_in_opposite_orders_all_succeed(backend: Backend) {
    let (tiers, client) = start_without_recovery(backend).await;
    // Both prepare before either decides.
    tiers.hooks.iter().for_each(|it| it.commits.close());
    let both = async {
        tokio::try_join!(client.commit(transfer(NEAR, FAR)), client.commit(transfer(FAR, NEAR)))
    };
    let release = async {
        join_all(tiers.hooks.iter().map(|it| it.commits.reached())).await;
        tiers.hooks.iter().for_each(|it| it.commits.open());
    };
    tokio::join!(both, release).0.unwrap();
    let crowd = (0..30)
        .map(|n| client.commit(if n % 3 == 0 { transfer(FAR, NEAR) } else { transfer(NEAR, FAR) }));
    tokio::try_join!(try_join_all(crowd), try_join_all((0..20).map(|_| client.write(pay(FAR, 1)))))
        .unwrap();
    assert_eq!(coins(&client, [NEAR, FAR]).await, [-10, 30]);
}

async fn commits_that_only_read_a_hot_object_hold_it_together(backend: Backend) {
    let (tiers, client) = start_without_recovery(backend).await;
    let hot = (1 << 30) + FAR;
    client.obj_add(NewObject::new("post").id(hot)).await.unwrap();
    tiers.hooks[0].begins.close();
    let follow = |fan| {
        client.commit(
            Commit::new().require(Condition::object(hot)).write(NewAssoc::new(fan, "follows", hot)),
        )
    };
    let watch = async {
        eventually("all hold the lock", async || {
            tiers.databases[1].rows_in("tao_locks").await == 20
        })
        .await;
        tiers.hooks[0].begins.open();
    };
    tokio::join!(try_join_all(Tiers::ids_in(0).take(20).map(follow)), watch).0.unwrap();
    assert_eq!(client.assoc_count(hot, "followed_by").await, Ok(20));
}

async fn p9_racing_renames_leave_one_claim(backend: Backend) {
    let (tiers, client) = start_without_recovery(backend).await;
    try_join_all(
        (0..12).map(|n| client.obj_update(NEAR, Patch::new().set("handle", format!("mink {n}")))),
    )
    .await
    .unwrap();
    let handle = client.obj_get(NEAR).await.unwrap().unwrap().fields["handle"].clone();
    assert_eq!(client.obj_lookup("user", "handle", handle).await.unwrap().unwrap().id, NEAR);
    let [near, far] = &tiers.databases;
    assert_eq!(near.rows_in("tao_assocs").await + far.rows_in("tao_assocs").await, 1);
}

async fn a_route_whose_far_end_has_lost_its_count_does_not_block_commits(backend: Backend) {
    let (tiers, client) = start_without_recovery(backend).await;
    client.assoc_add(NewAssoc::new(NEAR, "follows", FAR)).await.unwrap();
    eventually("the intent is deleted", async || {
        tiers.databases[0].rows_in("tao_intents").await == 0
    })
    .await;
    tiers.databases[1].sql("DELETE FROM tao_routes").await;
    client
        .commit(transfer(FAR, NEAR).write(tao_client::DeleteAssoc::new(NEAR, "follows", FAR)))
        .await
        .unwrap();
    assert_eq!(client.assoc_count(FAR, "followed_by").await, Ok(0));
}

async fn a_commit_takes_one_transaction_in_one_database_and_three_in_two(backend: Backend) {
    let (tiers, client) = start_without_recovery(backend).await;
    for (other, expected) in [(2, [1, 0]), (FAR + 1, [1, 2])] {
        tiers.hooks.iter().for_each(|it| (it.commits.close(), it.commits.open()).1);
        let commit = Commit::new().write(pay(NEAR, 1)).write(user(other));
        let commit = commit
            .write(NewAssoc::new(NEAR, "follows", other))
            .write(NewAssoc::new(other, "blocks", NEAR));
        client.commit(commit).await.unwrap();
        assert_eq!(tiers.hooks.each_ref().map(|it| it.commits.arrivals()), expected);
    }
}

mod regions {
    use super::*;

    #[tokio::test]
    async fn p9_a_commit_spans_two_regions_whichever_of_them_decides() {
        let regions = Regions::start(long_timeout_options(ROOMY)).await;
        for (region, first, time) in
            [(EAST, NEAR, 1), (EAST, FAR, 2), (WEST, NEAR, 3), (WEST, FAR, 4)]
        {
            let viewed =
                |id1| crate::harness::calls::Call::AssocAdd(add(id1, "viewed", time, 0)).into();
            let liked =
                AssocAddRequest { time: Some(time.cast_signed()), ..add(NEAR, "likes", FAR, 0) };
            let writes = vec![
                viewed(first),
                viewed(NEAR + FAR - first),
                crate::harness::calls::Call::AssocAdd(liked).into(),
            ];
            let token = regions
                .follower(region)
                .ok(CommitRequest { writes, ..Default::default() })
                .await
                .token;
            for (id1, atype, expected) in
                [(NEAR, "viewed", time), (FAR, "viewed", time), (FAR, "liked_by", 1)]
            {
                let count = crate::harness::calls::count(id1, atype);
                assert_eq!(regions.follower(region).ok(count.clone()).await.count, expected);
                let options = crate::harness::calls::at_least(&token);
                assert_eq!(
                    regions
                        .follower(1 - region)
                        .ok(crate::harness::calls::AssocCountRequest { options, ..count })
                        .await
                        .count,
                    expected
                );
            }
        }
    }
}
