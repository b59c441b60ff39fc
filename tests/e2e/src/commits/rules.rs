//! The rules of a small social application, under the races that used to break them.

use std::collections::BTreeSet;

use futures_util::future::join_all;
use tao_client::{Condition, DeleteAssoc, Error, NewAssoc, Reason, UpdateAssoc, WriteResult};

use super::*;

on_every_backend!(
    p9_no_follow_survives_a_block,
    an_edit_never_brings_back_a_deleted_follow,
    p9_one_of_many_sign_ups_gets_a_handle_and_it_is_free_again_later,
    each_page_view_takes_one_call,
    p9_a_post_and_its_author_appear_together,
    p9_read_then_commit_never_overdraws,
);

/// Pairs of ids in the two databases, each way round.
fn pairs() -> impl Iterator<Item = (u64, u64)> {
    let pairs = Tiers::ids_in(0).zip(Tiers::ids_in(1)).take(50);
    pairs.flat_map(|(near, far)| [(near, far), (far, near)])
}

async fn follows(client: &Client, fan: u64, idol: u64) -> usize {
    let forth = client.assoc_get(fan, "follows", &[idol], ..).await.unwrap();
    forth.len() + client.assoc_get(idol, "followed_by", &[fan], ..).await.unwrap().len()
}

async fn p9_no_follow_survives_a_block(backend: Backend) {
    let (_tiers, client) = start(backend).await;
    for (fan, idol) in pairs() {
        let follow = Commit::new()
            .require(Condition::no_assoc(idol, "blocks", fan))
            .write(NewAssoc::new(fan, "follows", idol));
        let block = Commit::new()
            .write(NewAssoc::new(idol, "blocks", fan))
            .write(DeleteAssoc::new(fan, "follows", idol));
        let (followed, blocked) = tokio::join!(client.commit(follow), client.commit(block));
        assert_eq!(blocked.unwrap()[1], WriteResult::DeletedAssoc(followed.is_ok()));
        assert!(
            followed
                .err()
                .is_none_or(|it| (it.reason, it.condition()) == (Reason::ConditionFailed, Some(0)))
        );
        assert_eq!(follows(&client, fan, idol).await, 0);
    }
}

async fn an_edit_never_brings_back_a_deleted_follow(backend: Backend) {
    let (_tiers, client) = start(backend).await;
    for (fan, idol) in pairs() {
        client.assoc_add(NewAssoc::new(fan, "follows", idol)).await.unwrap();
        let edit = UpdateAssoc::new(fan, "follows", idol).set("note", "met at the weir");
        let (deleted, edited) =
            tokio::join!(client.assoc_delete(fan, "follows", idol), client.assoc_update(edit));
        assert!(deleted.unwrap() && edited.err().is_none_or(|it| it.reason == Reason::NoAssoc));
        assert_eq!(follows(&client, fan, idol).await, 0);
    }
    client
        .assoc_add(NewAssoc::new(FAR, "follows", NEAR).time(5).set("note", "kept"))
        .await
        .unwrap();
    assert!(
        !client
            .assoc_add(NewAssoc::new(FAR, "follows", NEAR).time(6).if_absent())
            .await
            .unwrap()
            .created
    );
    let visited =
        client.write(UpdateAssoc::new(FAR, "follows", NEAR).increment("visits", 2)).await.unwrap();
    assert_eq!((visited.output, visited.incremented["visits"]), (5, 2));
    for (id1, atype) in [(FAR, "follows"), (NEAR, "followed_by")] {
        let fields = client.assoc_range(id1, atype, 0, 9).await.unwrap().assocs.remove(0).fields;
        assert_eq!(fields, [("note".into(), "kept".into()), ("visits".into(), 2.into())].into());
    }
}

async fn p9_one_of_many_sign_ups_gets_a_handle_and_it_is_free_again_later(backend: Backend) {
    let (tiers, client) = start(backend).await;
    let holder = async |handle: &str| {
        client.obj_lookup("user", "handle", handle).await.unwrap().map(|it| it.id)
    };
    assert_eq!(holder("mink").await, None);
    let ids = pairs().map(|(id, _)| id + (1 << 20));
    let tried = join_all(ids.map(|id| client.obj_add(user(id).set("handle", "mink")))).await;
    let (won, lost): (Vec<_>, Vec<_>) = tried.into_iter().partition(Result::is_ok);
    let [Ok(winner)] = won[..] else { panic!("{won:?}") };
    let is_clash = |it: &Error| {
        (it.reason, it.field()) == (Reason::NotUnique, Some("handle"))
            && it.message.contains("handle")
    };
    assert!(lost.iter().all(|it| it.as_ref().is_err_and(is_clash)), "{lost:?}");
    assert_eq!(
        (holder("mink").await, holder("Mink").await, holder("mink ").await),
        (Some(winner.id), None, None)
    );

    let reads =
        || tiers.hooks.each_ref().map(|it| it.queries.load(std::sync::atomic::Ordering::SeqCst));
    let before = reads();
    assert_eq!(
        (holder("mink").await, holder("Mink").await, reads()),
        (Some(winner.id), None, before)
    );

    let rename = |id, handle: &str| Patch::new().set("handle", handle).of(id);
    assert!(client.write(rename(NEAR, "mink")).await.is_err_and(|it| is_clash(&it)));
    client.write(rename(winner.id, "otter")).await.unwrap();
    client.write(rename(NEAR, "mink")).await.unwrap();
    assert_eq!((holder("mink").await, holder("otter").await), (Some(NEAR), Some(winner.id)));
    client.obj_delete(winner.id).await.unwrap();
    client.obj_update(NEAR, Patch::new().remove("handle")).await.unwrap();
    assert_eq!((holder("mink").await, holder("otter").await), (None, None));
    client.obj_add(user(FAR).replace().set("handle", "otter").set("number", 7)).await.unwrap();
    assert_eq!(client.obj_lookup("user", "number", 7).await.unwrap().unwrap().id, FAR);
}

async fn each_page_view_takes_one_call(backend: Backend) {
    let (_tiers, client) = start(backend).await;
    let once = client.retry_for(std::time::Duration::ZERO);
    let views = join_all((0..320).map(|_| once.obj_increment(FAR, "coins", 1))).await;
    assert_eq!(views.into_iter().map(Result::unwrap).collect::<BTreeSet<_>>(), (1..=320).collect());
    assert_eq!(coins(&client, [FAR]).await, [320]);
}

async fn p9_a_post_and_its_author_appear_together(backend: Backend) {
    let (_tiers, client) = start(backend).await;
    let [post, orphan] = client.new_ids(2, Some(FAR)).await.unwrap()[..] else { panic!() };
    let shard = |id| tao_model::Sharding::default().shard(tao_model::Id(id));
    assert_eq!([post, orphan].map(shard), [shard(FAR); 2]);
    let publish = |author, post| {
        Commit::new()
            .write(NewObject::new("post").id(post))
            .write(NewAssoc::new(author, "wrote", post))
    };
    let results = client.commit(publish(NEAR, post)).await.unwrap();
    let version = client.obj_get(post).await.unwrap().unwrap().version;
    assert!(matches!(results[0], WriteResult::AddedObject(added) if added.version == version));
    assert_eq!(client.assoc_count(post, "author").await, Ok(1));

    let refused = client.commit(publish(2, orphan)).await.unwrap_err();
    assert_eq!((refused.reason, refused.write()), (Reason::NoObject, Some(1)));
    assert_eq!(client.critical().obj_get(orphan).await, Ok(None));
    for (id1, atype, id2) in [(NEAR, "wrote", FAR), (NEAR, "author", post), (NEAR, "wrote", orphan)]
    {
        assert_eq!(
            client.assoc_add(NewAssoc::new(id1, atype, id2)).await.unwrap_err().reason,
            Reason::NoObject
        );
    }
    assert!(client.assoc_add(NewAssoc::new(post, "author", FAR)).await.unwrap().created);
}

async fn p9_read_then_commit_never_overdraws(backend: Backend) {
    let (_tiers, client) = start(backend).await;
    client.write(pay(NEAR, 5)).await.unwrap();
    let spend = || {
        client.transact(|reads| async move {
            let payer = reads.obj_get(NEAR).await?.unwrap();
            anyhow::ensure!(payer.fields["coins"].as_int() > Some(0), "too few coins");
            Ok(transfer(NEAR, FAR).require(Condition::unchanged(&payer)))
        })
    };
    let spent = join_all((0..8).map(|_| spend())).await;
    assert_eq!(
        spent
            .iter()
            .filter_map(|it| it.as_ref().err())
            .map(ToString::to_string)
            .collect::<Vec<_>>(),
        ["too few coins"; 3]
    );
    assert_eq!(coins(&client, [NEAR, FAR]).await, [0, 5]);

    let mut calls = 0;
    let hopeless = client.transact(|_| {
        calls += 1;
        async { Ok::<_, Error>(transfer(NEAR, FAR).require(Condition::no_object(FAR))) }
    });
    assert_eq!((hopeless.await.unwrap_err().reason, calls), (Reason::ConditionFailed, 2));
}
