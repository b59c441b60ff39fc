//! `tao commit`, and the other commands on a schema with unique fields and typed ends.

use serde_json::json;

use super::Tao;
use crate::commits::start;
use crate::harness::Role::Follower;
use crate::harness::{Backend, Database, Pair, manual};

on_every_backend!(
    commits_updates_and_lookups_are_commands,
    an_import_keeps_unique_fields_and_typed_ends
);

async fn commits_updates_and_lookups_are_commands(backend: Backend) {
    let (tiers, _) = start(backend).await;
    let tao = Tao::at(tiers.wire(Follower(0)).address);
    let steps = "require obj 2 --absent + require count 1 follows --max 0 + obj add user --id 2 handle=a+b \
                 + obj update 2 bio=+ --increment coins=-5 + assoc add 2 follows 700 --time 3 note=hi";
    let done = tao.json(&format!("commit --json {steps}")).await.remove(0);
    assert_eq!(
        (&done["results"][1]["incremented"], &done["results"][2]),
        (&json!({ "coins": -5 }), &json!({ "created": true, "time": 3 }))
    );
    tao.fails(&format!("commit {steps}"), 4, "condition 0: object 2 exists").await;
    tao.fails(
        "commit require assoc 2 follows 700 note=ho + obj delete 2",
        4,
        "another value in \"note\"",
    )
    .await;
    tao.fails("commit obj delete 2 + obj get 2", 2, "step \"obj get 2\"").await;
    tao.fails("commit require obj 2", 2, "no writes").await;

    let found = tao.json("obj lookup user handle=a+b --json").await.remove(0);
    assert_eq!((&found["id"], &found["fields"]["bio"]), (&json!(2), &json!("+")));
    tao.fails("obj lookup user handle=b", 3, "no user has").await;
    tao.fails("obj add user handle=a+b", 4, "unique field \"handle\"").await;
    assert_eq!(tao.json("assoc add 2 follows 700 --if-absent --json").await[0]["created"], false);
    assert_eq!(
        tao.json("assoc update 700 followed_by 2 --increment visits --json").await[0]["incremented"]
            ["visits"],
        1
    );
    tao.fails("assoc update 2 follows 1 note=x", 3, "no follows association from 2 to 1").await;
    assert_eq!(tao.ok("obj new-ids 3").await.lines().count(), 3);
}

async fn an_import_keeps_unique_fields_and_typed_ends(backend: Backend) {
    let (tiers, client) = start(backend).await;
    let (tao, file) = (Tao::at(tiers.wire(Follower(0)).address), |text: &str| {
        tiers.databases[0].write_file("rows", text)
    });
    tao.ok("obj update 1 handle=mink").await;
    let users = |text| format!("import objects --otype user {}", file(text));
    let ran = tao
        .fails(&users("id,handle\n10,ann\n11,mink\n12,bob\n1036,bob\n"), 4, "nothing was written")
        .await;
    assert!(
        ran.err.contains("line 3, column handle: object 1 has the same value")
            && ran.err.contains("line 4 has the same value"),
        "{ran:?}"
    );
    tao.fails(
        &format!("import assocs --atype wrote {}", file("id1,id2\n1,700\n")),
        3,
        "no post with id 700",
    )
    .await;

    let object =
        |id: u64, otype, fields| json!({ "id": id, "otype": otype, "fields": fields }).to_string();
    let rows = (10..110).flat_map(|id| {
        [object(id, "user", json!({ "number": id })), object(id + 900, "post", json!({}))]
    });
    let wrote = (10..110)
        .map(|id| json!({ "id1": id, "atype": "wrote", "id2": id + 900, "time": 1 }).to_string());
    tao.ok(&format!("import graph {}", file(&rows.chain(wrote).collect::<Vec<_>>().join("\n"))))
        .await;
    tao.ok(&format!(
        "import assocs --atype wrote --if-absent {}",
        file("id1,id2,time\n10,910,2\n10,911,3\n10,911,4\n")
    ))
    .await;
    let times =
        client.assoc_range(10, "wrote", 0, 9).await.unwrap().assocs.into_iter().map(|it| it.time);
    assert_eq!(Vec::from_iter(times), [3, 1]);
    assert_eq!(client.obj_lookup("user", "number", 109).await.unwrap().unwrap().id, 109);
}

#[tokio::test]
async fn the_recipes_of_the_manual_work_as_they_are_written() {
    let database = Database::new(Backend::Sqlite);
    let pair = Pair::with_schema(&database, &manual::blocks("commits.md", "toml")[0], &[]).await;
    let (script, address) =
        (manual::blocks("commits.md", "sh").concat(), pair.follower.address.to_string());
    let ran = manual::shell(database.dir.path(), &script, &[("TAO_ADDR", &address)]).await;
    assert_eq!(ran.code, Some(0), "{ran:?}");
    let client = pair.client();
    assert_eq!((client.count(1, "wrote").await, client.count(2, "followed_by").await), (1, 0));
    assert_eq!(client.fields(2).await.unwrap()["coins"], tao_model::Value::Int(15).into());
}
