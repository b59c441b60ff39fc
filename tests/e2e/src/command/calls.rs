//! `tao obj`, `tao assoc`, `tao schema`, `tao watch` and `tao completions`.

use serde_json::json;

use super::Tao;
use crate::harness::calls::*;
use crate::harness::{
    Backend, Cluster, Database, Pair, Process, ROOMY, SCHEMA, Session, eventually, output_of,
};

#[tokio::test]
async fn objects_are_written_and_read_with_typed_fields() {
    let cluster = Cluster::start(Backend::Sqlite, ROOMY).await;
    let tao = Tao::of(&cluster);
    let added = tao.json("obj add place --id 1 --created 2026-03-01T09:30:00Z name=007 select=1 open=yes photo=AAE= --json").await;
    let token = added[0]["token"].as_str().unwrap();
    let fields = json!({ "karma": 0, "name": "007", "open": true, "photo": { "bytes": "AAE=" }, "select": 1.0 });
    let object = json!({ "id": 1, "otype": "place", "created": 1_772_357_400_000_i64, "fields": fields, "version": 1 });
    assert_eq!(
        tao.json(&format!("obj get 1 --json --at-least {token} --max-staleness 1m --no-fill"))
            .await,
        [object]
    );

    tao.ok("obj update 1 karma=-2 name=a=\u{1b}[2J\tb --remove photo,select,open --if-version 1")
        .await;
    let table = "ID  OTYPE  VERSION  CREATED               karma  name\n\
                 1   place  2        2026-03-01T09:30:00Z  -2     a=\\u{1b}[2J\\tb\n";
    assert_eq!(tao.fails("obj get 1 2 --critical", 3, "no object with id 2").await.out, table);

    tao.ok("obj add note --id 18446744073709551615 zip=01234 n:int=9007199254740993").await;
    let note = &tao.json("obj --json get 18446744073709551615").await[0];
    assert_eq!(
        (&note["id"], &note["fields"]),
        (
            &json!("18446744073709551615"),
            &json!({ "n": { "int": "9007199254740993" }, "zip": "01234" })
        )
    );
    let once = format!("obj add note --near 1 --json --request-id {}", uuid());
    assert_eq!(tao.ok(&once).await, tao.ok(&once).await);
    assert_eq!(tao.json("obj delete 1 --json").await[0]["deleted"], true);
}

#[tokio::test]
async fn lists_are_written_read_and_paged() {
    let cluster = Cluster::start(Backend::Sqlite, ROOMY).await;
    let tao = Tao::of(&cluster);
    cluster
        .client()
        .load(20, (0..20).map(|id2| add(1, "viewed", id2, id2.cast_signed() - 10)))
        .await;
    let id2s = async |line: &str| {
        tao.json(line).await.iter().map(|it| it["id2"].as_u64().unwrap()).collect::<Vec<_>>()
    };
    // The type's limit is 7.
    assert_eq!(
        id2s("assoc range 1 viewed --all --pos 2 --json").await,
        Vec::from_iter((0..18).rev())
    );
    assert_eq!(
        id2s("assoc time-range 1 viewed --low -9 --high 5 --after -1:9 --json").await,
        [8, 7, 6, 5, 4, 3, 2, 1]
    );
    let page = tao.piped("assoc range 1 viewed --limit 2", "").await;
    assert_eq!(
        (page.out.as_str(), page.err.trim()),
        ("ID2  TIME\n19   9\n18   8\n", "more follow: go on with --after=8:18")
    );

    tao.ok("assoc add 1 rated 2 karma=4 --time -3").await;
    assert_eq!(tao.json("assoc change-type 1 rated 2 likes --json").await[0]["changed"], true);
    let like =
        json!({ "id1": 2, "atype": "liked_by", "id2": 1, "time": -3, "fields": { "karma": 4 } });
    assert_eq!(tao.json("assoc get 2 liked_by 1 5 --json").await, [like]);
    tao.ok("assoc delete 2 liked_by 1").await;
    assert_eq!(
        tao.ok("assoc count 1 likes").await + &tao.ok("assoc count 1 viewed --json").await,
        "0\n{\"count\":20}\n"
    );
}

#[tokio::test]
async fn each_kind_of_failure_has_its_exit_code() {
    let (mut cluster, other) = tokio::join!(
        Cluster::start(Backend::Sqlite, ROOMY),
        Cluster::start(Backend::Sqlite, ROOMY)
    );
    let (tao, foreign) = (Tao::of(&cluster), other.client().ok(obj_delete(1)).await.token);
    tao.ok("obj add user --id 1").await;
    for (line, code, words) in [
        ("obj get 1.23E+18", 2, "scientific notation"),
        ("obj add usr", 2, "use one of: note, place, user"),
        ("obj add user age=3", 2, "use one of: karma, name"),
        ("obj add user karma=high", 2, "is not an int"),
        ("obj add user name", 2, "NAME=VALUE"),
        ("obj add user name=a name=b", 2, "given twice"),
        ("obj update 2 name=a", 3, "no object with id 2"),
        ("assoc get 1 likes 2", 3, "none of those"),
        ("obj add note --id 1 --replace", 4, "taken by an object of type user"),
        ("obj delete 1 --if-version 9", 4, "at version 1"),
        (&format!("obj get 1 --at-least {foreign}"), 6, "another cluster"),
    ] {
        assert_eq!(tao.fails(line, code, words).await.err.lines().count(), 1);
    }
    Tao::at(cluster.leader.address).fails("obj get 1", 2, "no follower").await;
    cluster.crash_leader();
    tao.fails("obj delete 1", 5, "leader").await;
    Tao::at(xtask::free_address().unwrap()).fails("watch", 5, "cannot reach").await;
}

#[tokio::test]
async fn a_schema_is_shown_compared_and_applied() {
    let cluster = Cluster::start(Backend::Sqlite, ROOMY).await;
    let tao = Tao::of(&cluster);
    let saved_on_windows = format!("\u{feff}[objects.page]\n{SCHEMA}").replace('\n', "\r\n");
    let file = cluster.database.write_file("new.toml", &saved_on_windows);
    assert_eq!(
        tao.ok(&format!("schema diff {file}")).await,
        "+ objects.page\nthis can be applied to version 1\n"
    );
    assert_eq!(tao.ok("schema show").await, SCHEMA);
    tao.fails(&format!("schema apply {file} --if-version 7"), 4, "at version 1").await;
    tao.ok(&format!("schema apply {file} --if-version 1")).await;
    tao.ok("obj add page").await;
    let old = cluster.database.write_file("old.toml", SCHEMA);
    tao.fails(&format!("schema apply {old}"), 4, "old.toml: objects.page is missing").await;
    let broken = cluster.database.write_file("broken.toml", "[objects");
    tao.fails(&format!("schema diff {broken}"), 2, "broken.toml: line 1").await;
}

#[tokio::test]
async fn watch_goes_on_from_an_export_and_from_where_it_was_stopped() {
    let cluster = Cluster::start(Backend::Sqlite, ROOMY).await;
    let (tao, client) = (Tao::of(&cluster), cluster.client());
    let file = cluster.database.dir.path().join("checkpoint").display().to_string();
    client.ok(obj_add(1, "note", named("a"))).await;
    assert_eq!(tao.json(&format!("export --checkpoint {file}")).await.len(), 1);

    let lines = [
        ("", "assoc added         1 viewed 0, time 5, count 1  name=\"a b\""),
        (
            " --json",
            r#"{"kind":"assoc_added","id1":1,"atype":"viewed","id2":1,"time":5,"fields":{"name":"a b"},"count":2,"#,
        ),
    ];
    for (id2, (flag, expected)) in (0..).zip(lines) {
        let before = std::fs::read(&file).unwrap();
        client.ok(AssocAddRequest { fields: named("a b"), ..add(1, "viewed", id2, 5) }).await;
        let mut watch = tao.spawn(&format!("watch --checkpoint {file}{flag}"));
        eventually("the checkpoint moves", async || std::fs::read(&file).unwrap() != before).await;
        assert_eq!(watch.stop("INT").await, Some(0));
        let output = watch.output();
        assert!(
            output.starts_with(&format!("watching\n{expected}")) && output.lines().count() == 2,
            "{output}"
        );
    }
    std::fs::write(&file, "").unwrap();
    tao.fails(&format!("watch --checkpoint {file}"), 2, "is empty").await;
}

#[tokio::test]
async fn watch_reports_lost_history_when_another_cluster_takes_the_address() {
    let (address, dirs) =
        (xtask::free_address().unwrap(), [(); 2].map(|()| tempfile::tempdir().unwrap()));
    let listen = format!("--listen={address}");
    let start = async |dir: &tempfile::TempDir| {
        let data_dir = dir.path().to_str().unwrap();
        Process::start(&["tao", "dev", &listen, "--admin=127.0.0.1:0", "--data-dir", data_dir])
            .await
    };
    let first = start(&dirs[0]).await;
    let mut watch = Tao::at(address).spawn("watch");
    eventually("the watch is open", async || watch.output().contains("watching")).await;
    first.kill_9().await;
    let _second = start(&dirs[1]).await;
    assert_eq!(watch.exit_code().await, Some(6), "{}", watch.output());
}

#[tokio::test]
async fn mysql_a_write_gives_up_on_a_locked_row_after_the_leaders_own_timeout() {
    let database = Database::new(Backend::MySql);
    let pair = Pair::start(&database, &["TAO_DB_LOCK_TIMEOUT=1s"]).await;
    pair.client().ok(obj_add(1, "note", named("old"))).await;
    let mut dba = Session::open(&database.url).await;
    dba.run("BEGIN; SELECT 1 FROM tao_objects WHERE shard = 1 AND id = 1 FOR UPDATE").await;
    // A command that told the leader its deadline of 30 s would outwait this lock, and succeed.
    let release = async {
        tokio::time::sleep(std::time::Duration::from_secs(20)).await;
        dba.run("COMMIT").await;
        std::future::pending().await
    };
    let tao = Tao::at(pair.follower.address);
    tokio::select! {
        _ = tao.fails("obj update 1 name=new", 5, "has locked") => {}
        () = release => {}
    }
}

#[tokio::test]
async fn completions_know_the_commands_and_their_flags() {
    for shell in ["bash", "zsh", "fish"] {
        let script = output_of(&["tao", "completions", shell]).await;
        assert!(script.contains("time-range") && script.contains("id2-offset"), "{shell}");
    }
}
