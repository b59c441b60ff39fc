//! `tao cluster rebalance`.

use std::cell::Cell;
use std::time::Duration;

use tao_admin::Rebalance;
use tao_model::{Id, Layout, Shard, Sharding, Value};
use tao_store::{GraphStore, SqlStore};

use crate::harness::Role::Leader;
use crate::harness::calls::*;
use crate::harness::{
    Backend, NO_CACHE, Shape, Tiers, eventually, failure_of, outcome_of, output_of,
};

on_every_backend!(
    p1_p6_shards_move_under_writes_with_their_tokens_receipts_and_watchers,
    a_crash_at_any_step_is_finished_or_undone,
    a_switch_outlasts_a_writer_that_keeps_its_lock,
    p6_an_intent_that_is_under_way_is_not_overtaken_once_its_shards_share_a_database,
);

/// Without caches, so that every read shows what a database has.
async fn start(backend: Backend) -> Tiers {
    let mut shape = Shape { followers: 1, ..Shape::default() };
    shape.options.memory_bytes = NO_CACHE;
    Tiers::start(backend, shape).await
}

/// The tiers' file, with these shards in the second database too.
fn file_moving(tiers: &Tiers, shards: std::ops::Range<u16>) -> String {
    let layout = Layout::parse(&tiers.file(), Sharding::default()).unwrap();
    let database_of =
        |shard: Shard| if shards.contains(&shard.0) { 1 } else { layout.database_of(shard) };
    layout.source_with(Sharding::default(), database_of).unwrap()
}

fn command(tiers: &Tiers, file: &str) -> [String; 5] {
    let home = &tiers.databases[0];
    let (file, db) = (home.write_file("wanted.toml", file), format!("--db={}", home.url));
    ["tao", "cluster", "rebalance", &file, &db].map(String::from)
}

async fn rebalance(tiers: &Tiers, file: &str) -> String {
    output_of(&command(tiers, file).each_ref().map(String::as_str)).await
}

async fn rows_of(tiers: &Tiers, database: usize, condition: &str) -> i64 {
    let tables =
        ["shards", "objects", "assocs", "counts", "log", "receipts", "routes", "intents", "moves"];
    let counts =
        tables.map(|table| format!("(SELECT COUNT(*) FROM tao_{table} WHERE {condition})"));
    let typed = format!("(SELECT COUNT(*) FROM `order` WHERE {condition})");
    tiers.databases[database].sql(&format!("SELECT {} + {typed}", counts.join(" + "))).await[0]
}

async fn p1_p6_shards_move_under_writes_with_their_tokens_receipts_and_watchers(backend: Backend) {
    let tiers = start(backend).await;
    let with = |first: &str, second: &str| {
        tiers.file().replace("'0-3'", first).replace("'4-1023'", second)
    };
    tiers.apply(&with("'0-127'", "'128-1023'")).await;
    let (client, file) = (tiers.follower(0), with("'20-127'", "'0-19, 128-1023'"));
    eventually("it is in force", async || client.report().await.layout_version == 2).await;
    let mut watch = client.watch_from("").await;
    let once = AssocAddRequest { request_id: uuid(), ..add(1, "likes", 700, 0) };
    let first = client.ok(once.clone()).await;
    let place = [
        ("select", Value::Float(0.1)),
        ("open", Value::Bool(true)),
        ("photo", Value::Bytes(vec![0])),
    ];
    client
        .ok(obj_add(2, "place", place.map(|(name, value)| (name.into(), value.into())).into()))
        .await;
    let large = (1024..).filter(|id| Sharding::default().shard(Id(*id)) == Shard(3)).take(10);
    client.load(2, large.clone().map(|id| obj_add(id, "note", sized(1_000_000)))).await;
    client.load(1000, (0..4200).map(|id2| add(4, "viewed", u64::MAX - id2, 0))).await;
    let (place, mut written) = (client.ok(obj_get(2)).await, 2 + 1 + 10 + 4200);

    let (is_done, rounds) = (Cell::new(false), Cell::new(0));
    let write = async {
        while !is_done.get() {
            let round = rounds.replace(rounds.get() + 1);
            // The other side moves too, or stays behind, or is where this one goes.
            client
                .load(9, [(5, 18), (6, 100), (17, 700)].map(|(a, b)| add(a, "friend", b, round)))
                .await;
            assert_eq!(client.list(18, "friend", 9).await[0].time, round);
        }
    };
    let run = async {
        let printed = rebalance(&tiers, &file).await;
        is_done.set(true);
        printed
    };
    assert!(
        tokio::join!(run, write)
            .0
            .starts_with("plan: move shards 0-19 from a to b\nmoved 20 shards")
    );
    written += 6 * rounds.get() as usize;

    assert_eq!(rows_of(&tiers, 0, "shard < 20").await, 0);
    let again = client.ok(once).await;
    assert!(again.created && tao_model::Token::decode(&again.token).unwrap().marks.len() == 2);
    assert_eq!(client.ok(obj_get(2)).await, place);
    assert_eq!(
        client
            .ok(AssocCountRequest { options: at_least(&first.token), ..count(1, "likes") })
            .await
            .count,
        1
    );
    assert_eq!(client.list(4, "viewed", 7).await.len(), 4200);
    for id in large {
        assert!(client.fields(id).await == Some(sized(1_000_000)));
    }
    assert_eq!(watch.take(written).await.len(), written);
    let db = format!("--db={}", tiers.databases[0].url);
    assert!(
        output_of(&["tao", "audit", "--id=1,2,4,5,6,17,18,100,700", &db])
            .await
            .contains("100.0000%")
    );
    assert!(output_of(&["tao", "cluster", "show", &db]).await.ends_with(&file));
}

async fn a_crash_at_any_step_is_finished_or_undone(backend: Backend) {
    let tiers = start(backend).await;
    let (client, moved) = (tiers.follower(0), file_moving(&tiers, 1..2));
    let home = SqlStore::lazy(&tiers.databases[0].url.parse().unwrap());
    for (round, (steps, wanted)) in (0..).zip((0..5).flat_map(|steps| {
        [(steps, &moved), (steps, &tiers.file())].map(|(n, file)| (n, file.clone()))
    })) {
        let position = tao_model::Token::decode(&client.ok(add(1, "viewed", round, 0)).await.token)
            .unwrap()
            .marks[0]
            .position
            .0;
        let mover = Rebalance::open(&home, Layout::parse(&moved, Sharding::default()).unwrap())
            .await
            .unwrap();
        let step = mover.recover(0).await.unwrap().remove(0);
        let batch = mover.copy(&step, 0).await.unwrap();
        // The commits of a handover, as far as it came.
        let commits = [
            (1, format!("INSERT INTO tao_moves VALUES (1, {position}, 1)")),
            (
                0,
                format!(
                    "DELETE FROM tao_shards WHERE shard = 1; INSERT INTO tao_moves VALUES (1, {position}, 0)"
                ),
            ),
            (1, format!("DELETE FROM tao_moves; INSERT INTO tao_shards VALUES (1, {position}, 1)")),
        ];
        if steps > commits.len() {
            mover.switch(batch).await.unwrap();
        } else {
            drop(batch);
            for (database, sql) in &commits[..steps] {
                tiers.databases[*database].sql(sql).await;
            }
        }
        if round == 0 {
            let refusal = failure_of(&command(&tiers, &moved).each_ref().map(String::as_str)).await;
            assert!(refusal.contains("a rebalance is running"), "{refusal}");
            assert!(tao_admin::apply_layout(&home, &tiers.file()).await.is_err());
        }
        drop(mover);

        rebalance(&tiers, &wanted).await;
        let holder = usize::from(wanted == moved);
        assert_eq!(rows_of(&tiers, 1 - holder, "shard = 1").await, 0, "after {steps} steps");
        assert_eq!(
            client.list(1, "viewed", 7).await.len() as u64,
            round + 1,
            "after {steps} steps"
        );
        rebalance(&tiers, &tiers.file()).await;
    }
}

async fn a_switch_outlasts_a_writer_that_keeps_its_lock(backend: Backend) {
    let tiers = start(backend).await;
    let home = SqlStore::lazy(&tiers.databases[0].url.parse().unwrap());
    let wanted = Layout::parse(&file_moving(&tiers, 1..2), Sharding::default()).unwrap();
    let mover = Rebalance::open(&home, wanted).await.unwrap();
    let step = mover.recover(0).await.unwrap().remove(0);
    let batch = mover.copy(&step, 0).await.unwrap();

    let writer = home.begin(&[Shard(1)].into()).await.unwrap();
    let stall = async {
        // Longer than MySQL lets a fence wait.
        tokio::time::sleep(Duration::from_millis(2500)).await;
        drop(writer);
    };
    tokio::join!(mover.switch(batch), stall).0.unwrap();
    let held = "SELECT COUNT(*) FROM tao_shards WHERE shard = 1";
    assert_eq!(
        [tiers.databases[0].sql(held).await, tiers.databases[1].sql(held).await],
        [[0], [1]]
    );
}

async fn p6_an_intent_that_is_under_way_is_not_overtaken_once_its_shards_share_a_database(
    backend: Backend,
) {
    let mut tiers =
        Tiers::start(backend, Shape { leaders: 1, followers: 1, ..Shape::default() }).await;
    let (client, far) = (tiers.follower(0), tiers.hooks[1].clone());
    far.commits.close();
    let crash = async {
        far.commits.reached().await;
        tiers.crash(Leader(0));
    };
    assert!(tokio::join!(client.try_to(add(1, "likes", 700, 0)), crash).0.is_err());
    far.commits.open();
    // So that the repair job leaves it alone.
    tiers.databases[0].sql("UPDATE tao_intents SET saved_ms = saved_ms * 2").await;
    rebalance(&tiers, &file_moving(&tiers, 1..2)).await;
    assert_eq!(tiers.databases[1].rows_in("tao_intents").await, 1);
    tiers.launch(Leader(0)).await;
    tiers.settle().await;

    client.ok(delete(1, "likes", 700)).await;
    tiers.databases[1].sql("UPDATE tao_intents SET saved_ms = 0").await;
    eventually("no intent is left", async || tiers.databases[1].rows_in("tao_intents").await == 0)
        .await;
    assert_eq!(tiers.databases[1].rows_in("tao_assocs").await, 0);
}

#[tokio::test]
async fn a_copy_that_differs_is_never_switched_to_and_a_dry_run_changes_nothing() {
    let tiers = start(Backend::Sqlite).await;
    tiers.follower(0).ok(add(1, "viewed", 2, 0)).await;
    let command = command(&tiers, &file_moving(&tiers, 1..2));
    let args = command.each_ref().map(String::as_str);
    assert_eq!(
        output_of(&[&args[..], &["--dry-run"]].concat()).await,
        "plan: move shards 1 from a to b\n"
    );
    assert_eq!(rows_of(&tiers, 1, "shard = 1").await, 0);

    tiers.databases[1].sql("CREATE TRIGGER rot AFTER INSERT ON tao_assocs BEGIN UPDATE tao_assocs SET time = 1; END").await;
    let (has_succeeded, printed) = outcome_of(&args).await;
    assert!(!has_succeeded && printed.contains("the copy of `tao_assocs` differs"), "{printed}");
    assert_eq!(tiers.follower(0).list(1, "viewed", 7).await[0].time, 0);
}

#[tokio::test]
async fn p1_a_file_that_leaves_out_a_database_or_names_an_empty_one_changes_nothing() {
    let tiers = start(Backend::Sqlite).await;
    let (file, url) = (tiers.file(), tiers.databases[1].url_without_user());
    for (file, cause) in [
        (file.replace("databases.b", "databases.c"), "database b is missing"),
        (file.replace(&url, &format!("{url}x")), "it is not the database"),
    ] {
        let refusal = failure_of(&command(&tiers, &file).each_ref().map(String::as_str)).await;
        assert!(refusal.contains(cause), "{refusal}");
    }
}

#[tokio::test]
async fn p1_a_receipt_from_a_leader_whose_clock_is_behind_moves_too() {
    let tiers = start(Backend::Sqlite).await;
    let write = async |id2| {
        tiers
            .follower(0)
            .ok(AssocAddRequest { request_id: uuid(), ..add(1, "viewed", id2, 0) })
            .await
    };
    let home = SqlStore::lazy(&tiers.databases[0].url.parse().unwrap());
    let wanted = Layout::parse(&file_moving(&tiers, 1..2), Sharding::default()).unwrap();
    let mover = Rebalance::open(&home, wanted).await.unwrap();
    let step = mover.recover(0).await.unwrap().remove(0);
    write(1).await;
    let batch = mover.copy(&step, i64::MAX).await.unwrap();
    write(2).await;
    tiers.databases[0].sql("UPDATE tao_receipts SET saved_ms = saved_ms - 60000").await;
    mover.switch(batch).await.unwrap();
    assert_eq!(tiers.databases[1].rows_in("tao_receipts").await, 2);
}
