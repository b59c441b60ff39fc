//! The commands for jobs, schema changes, queries and views, and the field kinds `time` and `json`.

use serde_json::json;

use super::Tao;
use crate::harness::Role::Follower;
use crate::harness::{Backend, Process};
use crate::life_cycle::{SCHEMA, start};

on_every_backend!(
    times_json_lists_queries_and_views_are_commands,
    a_change_that_loses_data_takes_a_flag_and_can_be_waited_for
);

async fn times_json_lists_queries_and_views_are_commands(backend: Backend) {
    let (tiers, client) = start(backend, 1).await;
    let (tao, database) = (Tao::at(tiers.wire(Follower(0)).address), &tiers.databases[0]);
    tao.ok(r#"obj add user --id 1 born=2026-03-01T09:30:00.123Z settings={"a":[1]}"#).await;
    tao.fails("obj add user settings={", 2, "is not JSON").await;
    assert_eq!(
        client.obj_get(1).await.unwrap().unwrap().fields["born"].as_int(),
        Some(1_772_357_400_123)
    );
    assert!(tao.ok("obj get 1").await.contains("2026-03-01T09:30:00.123Z"));
    let exported = tao.ok("export --otype user").await;
    let rows = exported.replace(r#""id":1"#, r#""id":2"#)
        + r#"{"id":3,"otype":"user","born":"2026-03-01 10:30:00.123","settings":{"a":[1]}}"#;
    tao.ok(&format!(
        "import objects --time-zone Europe/Paris {}",
        database.write_file("rows", &rows)
    ))
    .await;
    let users = tao.json("obj list user --all --json").await;
    assert!(
        users.len() == 3 && users.iter().all(|it| it["fields"] == users[0]["fields"]),
        "{users:?}"
    );

    tao.ok("commit assoc add 1 follows 2 --time 5 + assoc add 1 follows 3 --time 6 + obj add \
            post --id 0 text=hi published=1970-01-02")
        .await;
    assert_eq!(
        tao.json("assoc range 1 follows --oldest-first --limit 1 --json").await[0]["id2"],
        2
    );
    let query = |text| format!("query {}", database.write_file("query.json", text));
    let printed = tao
        .ok(&query(
            "\u{feff}{\"steps\": [{\"name\": \"a\", \"ids\": [1],\r\n\"range\": {\"atype\": \
             \"follows\", \"oldest_first\": true}}]}",
        ))
        .await;
    assert_eq!(
        serde_json::from_str::<serde_json::Value>(&printed).unwrap()["results"]["a"]["ids"],
        json!(["2", "3"])
    );
    tao.fails(&query("{\"steps\":\n[{\"nome\": 1}]}"), 2, "line 2").await;

    database
        .sql(
            &tao.ok(if backend == Backend::Sqlite {
                "schema views --sqlite"
            } else {
                "schema views"
            })
            .await,
        )
        .await;
    assert_eq!(database.sql("SELECT id2 FROM follows WHERE id1 = 1 ORDER BY time").await, [2, 3]);
    assert_eq!(
        database
            .sql(
                "SELECT id FROM post WHERE text = 'hi' AND published LIKE '1970-01-02 00:00:00%' \
                 AND created > '2020-01-01'"
            )
            .await,
        [0]
    );
}

async fn a_change_that_loses_data_takes_a_flag_and_can_be_waited_for(backend: Backend) {
    let (tiers, _) = start(backend, 1).await;
    let tao = Tao::at(tiers.wire(Follower(0)).address);
    tao.ok("commit obj add user --id 1 email=a + assoc add 1 wrote 2").await;
    let file =
        tiers.databases[0].write_file("next.toml", &SCHEMA.replace("email = \"string\"\n", ""));
    let diff = tao.ok(&format!("schema diff {file}")).await;
    for words in
        ["- objects.user.fields.email", "deletes the field from 1 row", "with --allow-data-loss"]
    {
        assert!(diff.contains(words), "{diff}");
    }
    tao.fails(&format!("schema apply {file}"), 4, "give --allow-data-loss").await;
    // The backfill cannot end while the second database's writes are held.
    tiers.hooks[1].begins.close();
    tao.ok(&format!("schema apply --allow-data-loss {file}")).await;
    assert_eq!(tao.json("jobs --json").await[0]["subject"], "user");
    tiers.hooks[1].begins.open();
    tao.ok("obj delete 1 --purge").await;
    for line in ["jobs wait 1", "jobs wait backfill", "jobs wait"] {
        tao.ok(line).await;
    }
    assert_eq!(
        (tao.ok("jobs").await.trim(), tao.ok("assoc count 2 written_by").await.trim()),
        ("no job is running", "0")
    );
}

#[tokio::test]
async fn dev_starts_afresh_with_reset() {
    let dir = tempfile::tempdir().unwrap();
    let data_dir = format!("--data-dir={}", dir.path().display());
    let dev = async |more: &[&str]| {
        Process::start(
            &[&["tao", "dev", "--listen=127.0.0.1:0", "--admin=127.0.0.1:0", &data_dir], more]
                .concat(),
        )
        .await
    };
    let first = dev(&[]).await;
    Tao::at(first.address).ok("obj add user --id 999").await;
    first.kill_9().await;
    let second = dev(&["--reset"]).await;
    Tao::at(second.address).fails("obj get 1 999", 3, "no object with id 999").await;
}
