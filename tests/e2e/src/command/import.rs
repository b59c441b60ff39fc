//! `tao import` on a live cluster. How files are read is tested in `tao-files`.

use std::collections::BTreeMap;
use std::fmt::Write;

use tao_model::scramble;

use super::Tao;
use crate::harness::calls::*;
use crate::harness::{Backend, Cluster, CommitFault, ROOMY, SCHEMA, eventually};

on_every_backend!(
    p5_p6_a_later_row_wins_through_a_leaders_crash_and_caches_stay_right,
    an_id_of_another_type_is_an_error_and_an_offset_the_remedy,
);

async fn p5_p6_a_later_row_wins_through_a_leaders_crash_and_caches_stay_right(backend: Backend) {
    let mut cluster = Cluster::start(backend, ROOMY).await;
    let (tao, other) = (Tao::of(&cluster), cluster.add_follower().await);
    assert_eq!((cluster.client().count(0, "friend").await, other.count(0, "friend").await), (0, 0));
    // Every pair comes many times, from either side, and now and then without a time.
    let (mut text, mut expected) = ("id1,id2,time,name\n".to_owned(), BTreeMap::new());
    for n in 0..9000_u64 {
        let (a, b) = (scramble(n) % 30, scramble(!n) % 30);
        let kept =
            expected.get(&(a.min(b), a.max(b))).filter(|_| n % 3 == 0).map(|(time, _)| *time);
        let time = kept.unwrap_or((scramble(n + 1) % 1000).cast_signed());
        writeln!(
            text,
            "{a},{b},{},{n}",
            if kept.is_some() { String::new() } else { time.to_string() }
        )
        .unwrap();
        expected.insert((a.min(b), a.max(b)), (time, named(&n.to_string())));
    }
    let line = format!(
        "import assocs --atype friend {}",
        cluster.database.write_file("friends.csv", &text)
    );
    cluster.hooks.commits.close();
    let crash = async {
        cluster.hooks.commits.reached().await;
        cluster.crash_leader();
        cluster.hooks.commits.open();
        *cluster.hooks.next_commit.lock() = Some(CommitFault::LoseReply);
        cluster.restart_leader(SCHEMA).await;
    };
    assert!(tokio::join!(tao.ok(&line), crash).0.starts_with("imported 9,000 rows"));

    let assocs = cluster.client().export().await.assocs.into_iter();
    assert_eq!(
        assocs.map(|it| ((it.id1, it.id2), (it.time, it.fields))).collect::<BTreeMap<_, _>>(),
        expected
    );
    let list = cluster.client().list(0, "friend", 100).await;
    assert_eq!(list.len(), expected.keys().filter(|(a, _)| *a == 0).count());
    let has_it = async || {
        other.try_to(range(0, "friend", 0, 100)).await.is_ok_and(|page| page.assocs == list)
    };
    eventually("the other follower has it", has_it).await;
}

async fn an_id_of_another_type_is_an_error_and_an_offset_the_remedy(backend: Backend) {
    let cluster = Cluster::start(backend, ROOMY).await;
    let (tao, client) = (Tao::of(&cluster), cluster.client());
    let text = "id;Name\n41;a\n42;b\n41;c\n";
    let file = cluster.database.write_file("rows.csv", text);
    client.ok(obj_add(42, "user", named("first"))).await;
    for flag in ["", " --dry-run"] {
        let words = "rows.csv, line 3, column id: id 42 is taken by an object of type user; ids are unique across types, so give --id-offset";
        tao.fails(&format!("import objects --otype place {file}{flag}"), 4, words).await;
    }
    assert_eq!(client.fields(41).await, None);
    let piped = tao.piped("import objects --otype place -", "id\n42\n").await;
    assert!(
        piped.code == Some(4) && piped.err.contains("line 2, column id: id 42 is taken"),
        "{piped:?}"
    );

    tao.ok(&format!("import objects --otype place --id-offset 1000 {file}")).await;
    tao.ok(&format!("import objects --otype user {file}")).await;
    assert_eq!(
        tao.piped("import assocs --atype likes --id2-offset 1000 -", "42 41\n").await.code,
        Some(0)
    );
    assert_eq!(id2s(&client.list(1041, "liked_by", 9).await), [42]);
    for (id, name) in [(41, "c"), (42, "b"), (1041, "c")] {
        assert_eq!(client.fields(id).await.unwrap()["name"], named(name)["name"]);
    }
}

#[tokio::test]
async fn bad_rows_are_all_named_and_a_file_that_has_one_writes_nothing() {
    let cluster = Cluster::start(Backend::Sqlite, ROOMY).await;
    let tao = Tao::of(&cluster);
    let text = "id1,id2\n1,2\n1,1.23E+18\n3\n5,6\n";
    let file = cluster.database.write_file("likes.csv", text);
    let ran = tao
        .fails(
            &format!("import assocs --atype likes {file}"),
            2,
            "has 2 problems; nothing was written",
        )
        .await;
    assert!(
        ran.err.contains("likes.csv, line 3, column 2 (id2): \"1.23E+18\"")
            && ran.err.contains("line 4, column 2"),
        "{ran:?}"
    );
    assert!(
        tao.piped("import assocs --atype likes --dry-run -", "1 2\n")
            .await
            .out
            .contains("1 good row")
    );
    tao.fails("import assocs --atype likes missing.csv", 2, "cannot read missing.csv").await;
    assert_eq!(cluster.database.rows_in("tao_log").await, 0);

    // A pipe cannot be checked first.
    let piped = tao.piped("import assocs --atype likes -", text).await;
    assert!(piped.code == Some(2) && piped.err.contains("1 row written"), "{piped:?}");
    assert_eq!(cluster.database.rows_in("tao_assocs").await, 2);
}

#[tokio::test]
async fn an_interrupted_import_fails_and_a_repeated_one_writes_only_what_is_missing() {
    let cluster = Cluster::start(Backend::Sqlite, ROOMY).await;
    let tao = Tao::of(&cluster);
    let rows: String = (0..3000).map(|id| format!("{id}\tn{id}\n")).collect();
    let line = format!(
        "import objects --otype user --columns id,name {}",
        cluster.database.write_file("users.tsv", &rows)
    );
    cluster.hooks.commits.close();
    let mut import = tao.spawn(&line);
    cluster.hooks.commits.reached().await;
    assert_eq!(import.stop("INT").await, Some(130));
    cluster.hooks.commits.open();
    for _ in 0..2 {
        tao.ok(&line).await;
        assert_eq!(
            (
                cluster.database.rows_in("tao_objects").await,
                cluster.database.rows_in("tao_log").await
            ),
            (3000, 3000)
        );
    }
}

#[tokio::test]
async fn options_reach_the_reader_and_repeated_rows_are_counted() {
    let cluster = Cluster::start(Backend::Sqlite, ROOMY).await;
    let (tao, file) = (Tao::of(&cluster), cluster.database.dir.path().join("users"));
    std::fs::write(&file, b"id\tname\tkarma\n1\tx\t1\n2\tNULL\t2\n1\t\xe9\\n\t3\n").unwrap();
    let line =
        format!("import objects --otype user --format mysql --encoding latin1 {}", file.display());
    assert!(tao.ok(&format!("{line} --field-offset karma=10")).await.contains("; 1 row replaced"));
    assert!(tao.ok(&format!("{line} --if-absent")).await.contains("; 3 rows existed already"));
    assert_eq!(
        tao.json("obj get 1 --json").await[0]["fields"],
        serde_json::json!({ "name": "é\n", "karma": 13 })
    );
    tao.fails(&format!("{line} --field-offset kamra=10"), 2, "no row has that field").await;
    assert!(tao.ok(&line).await.contains("; 3 rows replaced"));
}
