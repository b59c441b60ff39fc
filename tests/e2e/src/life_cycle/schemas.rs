//! Schemas that change while their types have data.

use std::cell::Cell;
use std::time::Instant;

use futures_util::FutureExt;

use tao_client::{DeleteAssoc, Fields, Patch, Reason, UpdateAssoc, Value};

use super::*;
use crate::harness::calls;

on_every_backend!(
    renames_drops_and_defaults_show_at_once_and_are_then_stored,
    p6_an_inverse_is_filled_under_writes_and_no_call_fails,
    p9_duplicates_stop_a_unique_field_until_they_are_gone,
    a_cap_and_an_expiry_reach_the_rows_that_are_stored,
);

fn fields<const N: usize>(pairs: [(&str, Value); N]) -> Fields {
    pairs.into_iter().map(|(name, value)| (name.to_owned(), value)).collect()
}

async fn refusal(client: &Client, source: &str) -> String {
    let error = client.apply_schema(SchemaChange::new(source)).await.unwrap_err();
    assert_eq!(error.reason, Reason::SchemaRefused, "{error}");
    error.to_string()
}

async fn renames_drops_and_defaults_show_at_once_and_are_then_stored(backend: Backend) {
    let (tiers, client) = start(backend, 1).await;
    let post = NewObject::new("post").id(FAR).set("text", "hi").set("draft", true);
    load(
        &client,
        [user(NEAR).set("handle", "mink").set("email", "m@x"), post, NewObject::new("story").id(2)],
    )
    .await;
    load(&client, [edge(NEAR, "rated", FAR).set("note", "good"), edge(NEAR, "wrote", FAR)]).await;
    let source = SCHEMA
        .replace("[objects.user]", "[objects.person]\nrenamed_from = 'user'")
        .replace("objects.user.", "objects.person.")
        .replace("\"user\"", "'person'")
        .replace("email = \"string\"\n", "")
        .replace("handle = {", "nick = { renamed_from = 'handle',")
        .replace("default = 1", "default = 2")
        .replace(
            "text = \"string\", draft = \"bool\"",
            "body = { type = 'string', renamed_from = 'text' }",
        )
        .replace("[objects.story]\nexpires_after = \"1h\"", "")
        .replace("inverse = \"written_by\"", "")
        .replace(
            ", default = 3 }, note = \"string\"",
            " }, remark = { type = 'string', renamed_from = 'note' }",
        );
    let message = refusal(&client, &source).await;
    assert!(message.contains("1 row; if you mean that"), "{message}");

    let check = async || {
        let person = client.obj_lookup("person", "nick", "mink").await.unwrap().unwrap();
        assert_eq!(
            (&*person.otype, person.fields),
            ("person", fields([("nick", "mink".into()), ("karma", 1.into())]))
        );
        assert_eq!(
            client.obj_get(FAR).await.unwrap().unwrap().fields,
            fields([("body", "hi".into())])
        );
        assert_eq!(client.obj_get(2).await.unwrap(), None);
        let rating = client.assoc_range(NEAR, "rated", 0, 9).await.unwrap().assocs.remove(0).fields;
        assert_eq!(rating, fields([("remark", "good".into()), ("stars", 3.into())]));
    };
    // The backfill cannot begin while its reads are held, so the first check is served from old rows.
    tokio::try_join!(
        client.obj_lookup("user", "handle", "mink"),
        client.obj_get(FAR),
        client.obj_get(2),
        client.assoc_range(NEAR, "rated", 0, 9)
    )
    .unwrap();
    tiers.hooks.iter().for_each(|it| it.reads.close());
    apply(&client, &source).await;
    check().await;
    let adoptions = &tiers.hooks[1].adoptions;
    adoptions.close();
    tiers.hooks.iter().for_each(|it| it.reads.open());
    let taken = client.obj_add(NewObject::new("person").set("nick", "mink")).await.unwrap_err();
    assert_eq!(taken.reason, Reason::NotUnique);
    client.obj_add(NewObject::new("person").id(3)).await.unwrap();

    // The leader is slow to adopt the schema that follows the backfill. Until it has, the job must not
    // seem finished, and a new edge must wait rather than get the default that was removed.
    adoptions.reached().await;
    let adopt_late = async {
        tokio::time::sleep(Duration::from_secs(1)).await;
        adoptions.open();
        Instant::now()
    };
    let finish = wait_for_jobs(&client).map(|()| Instant::now());
    let (adopted, finished, added) =
        tokio::join!(adopt_late, finish, client.assoc_add(edge(3, "rated", FAR)));
    added.unwrap();
    assert!(adopted < finished);
    check().await;
    assert_eq!(client.assoc_range(3, "rated", 0, 9).await.unwrap().assocs[0].fields, Fields::new());
    assert_eq!(client.obj_increment(3, "karma", 1).await.unwrap(), 3);
    assert_eq!(
        tiers.databases[1]
            .sql("SELECT COUNT(*) FROM posts WHERE body = 'hi' AND text IS NULL AND draft IS NULL")
            .await,
        [1]
    );
    assert_eq!(
        tiers.databases[0]
            .sql("SELECT COUNT(*) FROM tao_objects WHERE instr(fields, 'm@x') > 0")
            .await,
        [0]
    );
    // Two ratings, the edge that lost its inverse, and one claim.
    eventually("the jobs' rows are gone", async || rows_in(&tiers, "tao_assocs").await == 4).await;
    assert_eq!(rows_in(&tiers, "tao_objects").await, 3);

    apply(&client, &source.replace("karma =", "email = 'int'\nkarma =")).await;
    client.obj_update(NEAR, Patch::new().set("email", 5)).await.unwrap();
    audit(&tiers).await;
}

async fn p6_an_inverse_is_filled_under_writes_and_no_call_fails(backend: Backend) {
    // SQLite's lock has no queue, so there a busy leader could keep a second one out.
    let (tiers, client) = start(backend, if backend == Backend::Sqlite { 1 } else { 2 }).await;
    let ids = [0, 2, 3, FAR, FAR + 1, FAR + 2];
    let pairs = || ids.into_iter().flat_map(|id1| ids.map(|id2| (id1, id2)));
    load(&client, pairs().map(|(id1, id2)| edge(id1, "rated", id2).set("stars", 0))).await;
    load(&client, (1000..1200).map(|id1| edge(id1, "rated", NEAR))).await;

    // A stock client does not retry. Each pair has one writer, who therefore knows its state.
    let (stock, is_done) = (tiers.follower(0), Cell::new(false));
    let write = async |(id1, id2)| {
        let mut stars = 0;
        while !is_done.get() || stars < 3 {
            let increment = [("stars".to_owned(), 1)].into();
            let update = calls::AssocUpdateRequest {
                id1: Some(id1),
                atype: "rated".into(),
                id2: Some(id2),
                increment,
                ..Default::default()
            };
            stars += 1;
            assert_eq!(stock.ok(update).await.incremented["stars"], stars);
            tokio::time::sleep(Duration::from_millis(rand::random_range(0..400))).await;
        }
    };
    let change = async {
        apply(&client, &SCHEMA.replace("[assocs.rated]", "[assocs.rated]\ninverse = 'rated_by'"))
            .await;
        assert!(client.write(DeleteAssoc::new(NEAR, "rated_by", 1000)).await.unwrap().output);
        client.assoc_update(UpdateAssoc::new(1001, "rated", NEAR).set("note", "x")).await.unwrap();
        wait_for_jobs(&client).await;
        is_done.set(true);
    };
    tokio::join!(futures_util::future::join_all(pairs().map(write)), change);
    assert_eq!(list(&client, NEAR, "rated_by").await.len(), 199);
    assert_eq!(list(&client, FAR, "rated_by").await.len(), ids.len());
    audit(&tiers).await;
}

async fn p9_duplicates_stop_a_unique_field_until_they_are_gone(backend: Backend) {
    let (tiers, client) = start(backend, 1).await;
    let unique = SCHEMA.replace("email = \"string\"", "email = { type = 'string', unique = true }");
    load(
        &client,
        [(NEAR, "a"), (FAR, "a"), (FAR + 1, "b")].map(|(id, email)| user(id).set("email", email)),
    )
    .await;
    let message = refusal(&client, &unique).await;
    assert!(
        message.contains("line 6: objects.user.fields.email")
            && message.contains("objects 1 and 700 have the same email"),
        "{message}"
    );

    // A duplicate that the survey did not see stops the job instead.
    client.obj_update(FAR, Patch::new().set("email", "c")).await.unwrap();
    tiers.hooks[0].schema_barriers.close();
    let slip_in = async {
        tiers.hooks[0].schema_barriers.reached().await;
        client.obj_update(NEAR, Patch::new().set("email", "b")).await.unwrap();
        tiers.hooks[0].schema_barriers.open();
    };
    tokio::join!(apply(&client, &unique), slip_in);
    let problems = async || client.jobs(None).await.unwrap().listed.remove(0).problems;
    eventually("the job lists it", async || {
        problems().await == ["objects 1 and 701 have the same email"]
    })
    .await;
    let early =
        client.retry_for(Duration::ZERO).obj_lookup("user", "email", "c").await.unwrap_err();
    assert!(early.to_string().contains("still being made unique"), "{early}");

    client.obj_update(NEAR, Patch::new().set("email", "a")).await.unwrap();
    wait_for_jobs(&client).await;
    for (id, email) in [(NEAR, "a"), (FAR, "c"), (FAR + 1, "b")] {
        assert_eq!(
            client.critical().obj_lookup("user", "email", email).await.unwrap().unwrap().id,
            id
        );
    }
    assert_eq!(
        client.obj_add(user(5).set("email", "c")).await.unwrap_err().reason,
        Reason::NotUnique
    );
    audit(&tiers).await;

    client.obj_add(user(5).set("handle", "kept")).await.unwrap();
    apply(&client, SCHEMA).await;
    wait_for_jobs(&client).await;
    eventually("only the handle's claim is left", async || {
        rows_in(&tiers, "tao_assocs").await == 1
    })
    .await;
}

async fn a_cap_and_an_expiry_reach_the_rows_that_are_stored(backend: Backend) {
    let (tiers, client) = start(backend, 1).await;
    let (now, old) = (now_ms(), now_ms() - 2 * HOUR_MS);
    load(&client, (0..100).map(|id2| edge(NEAR, "rated", id2).time(now + id2 as i64))).await;
    load(
        &client,
        [
            edge(FAR, "rated", 1).time(old),
            edge(FAR, "rated", 2),
            edge(FAR, "replies", 3).time(now / 1000),
        ],
    )
    .await;
    load(
        &client,
        [(10, old), (11, now)].map(|(id, at)| NewObject::new("post").id(id).created_ms(at)),
    )
    .await;

    let message = refusal(
        &client,
        &SCHEMA.replace("[assocs.replies]", "[assocs.replies]\nexpires_after = '1h'"),
    )
    .await;
    assert!(
        message.contains(
            "line 29: assocs.replies.expires_after: expiry needs times in Unix milliseconds"
        ),
        "{message}"
    );
    let source = SCHEMA.replace("[assocs.rated]", "[assocs.rated]\nkeep = 2\nexpires_after = '1h'");
    let source = source.replace("[objects.post]", "[objects.post]\nexpires_after = '1h'");
    assert!(refusal(&client, &source).await.contains("--allow-data-loss"));
    assert_eq!(rows_in(&tiers, "tao_assocs").await, 103);

    apply(&client, &source).await;
    for (id1, left) in [(NEAR, vec![99, 98]), (FAR, vec![2])] {
        eventually("the old entries are gone", async || list(&client, id1, "rated").await == left)
            .await;
    }
    eventually("the old post is gone", async || client.obj_get(10).await.unwrap().is_none()).await;
    assert!(client.obj_get(11).await.unwrap().is_some());
}
