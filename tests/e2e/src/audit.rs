//! `tao audit` and `tao cache invalidate`, after rows were changed in SQL.

use std::cell::Cell;

use crate::harness::calls::*;
use crate::harness::{
    Backend, Cluster, ROOMY, Shape, Stream, Tiers, eventually, failure_of, outcome_of, output_of,
};

on_every_backend!(
    an_altered_row_a_wrong_count_and_one_sided_edges_are_found_and_repaired,
    what_the_log_does_not_name_is_found_by_id_or_among_all,
    the_oldest_entry_is_checked_in_short_long_and_heavy_lists,
    a_busy_cluster_is_found_consistent,
    an_altered_entry_leads_to_its_inverse,
    a_cache_that_misses_its_changes_is_named,
    an_object_a_list_and_a_shard_are_invalidated_in_every_cache,
    bad_arguments_and_unreadable_rows_are_named,
);

async fn audit(url: &str, args: &[&str]) -> (bool, String) {
    outcome_of(&[&["tao", "audit", "--grace=300ms", "--db", url], args].concat()).await
}

async fn audit_of(cluster: &Cluster, args: &[&str]) -> (bool, String) {
    let follower = format!("--addr={}", cluster.followers[0].node.address);
    audit(&cluster.database.url, &[args, &[&follower]].concat()).await
}

fn assert_has(report: &str, lines: &[&str]) {
    for line in lines {
        assert!(report.contains(line), "{line:?} is not in:\n{report}");
    }
}

/// Repairs, and waits until an audit finds nothing, however slowly the caches follow.
async fn repair(audit: impl AsyncFn(&[&str]) -> (bool, String), scope: &[&str]) {
    let (is_repaired, report) = audit(&[scope, &["--repair"]].concat()).await;
    assert_has(&report, &[if is_repaired { "repaired all" } else { "a write has not reached" }]);
    eventually("the audit is clean", async || {
        audit(scope).await.1.contains("100.0000% consistent")
    })
    .await;
}

async fn an_altered_row_a_wrong_count_and_one_sided_edges_are_found_and_repaired(backend: Backend) {
    let tiers = Tiers::start(backend, Shape::default()).await;
    let (client, [near, far]) = (tiers.follower(0), &tiers.databases);
    let audit = async |args: &[&str]| audit(&near.url, args).await;
    let old = client.ok(obj_add(1, "place", named("old"))).await;
    client
        .load(
            9,
            [
                add(2, "viewed", 8, 0),
                add(2, "viewed", 9, 0),
                add(1, "likes", 700, 5),
                add(3, "likes", 701, 6),
            ],
        )
        .await;
    let state = async || {
        let mut lists = Vec::new();
        for (id1, atype) in
            [(2, "viewed"), (1, "likes"), (700, "liked_by"), (3, "likes"), (701, "liked_by")]
        {
            lists.push((id2s(&client.list(id1, atype, 9).await), client.count(id1, atype).await));
        }
        (client.fields(1).await.unwrap()["name"].clone(), lists)
    };
    let before = state().await;
    let (is_clean, report) = audit(&[]).await;
    assert!(is_clean, "{report}");
    assert_has(&report, &["100.0000% consistent, on 5 servers"]);

    near.sql("UPDATE `order` SET name = 'new'; UPDATE tao_counts SET count = 5 WHERE id1 = 2")
        .await;
    far.sql("DELETE FROM tao_assocs WHERE id1 = 700; DELETE FROM tao_counts WHERE id1 = 700").await;
    near.sql("DELETE FROM tao_assocs WHERE id1 = 3").await;
    let (is_clean, report) = audit(&[]).await;
    let findings = [
        "object 1: the database has something else than the cache at 127.0.0.1:",
        "list 2 \"viewed\": its count is 5, but its length is 2",
        "list 700 \"liked_by\": it lacks 1, whose inverse exists",
        "list 701 \"liked_by\": it has 3 (time 6), whose inverse is missing",
        "add --repair",
    ];
    assert_has(&report, &findings);
    assert!(!is_clean && !report.contains("100.0000%") && state().await == before);

    repair(audit, &[]).await;
    let lists = [(vec![9, 8], 2), (vec![700], 1), (vec![1], 1), (vec![], 0), (vec![], 0)];
    assert_eq!(state().await, (named("new")["name"].clone(), lists.into()));
    assert_eq!(near.sql("SELECT count FROM tao_counts ORDER BY id1").await, [1, 2]);
    assert_eq!(far.sql("SELECT time FROM tao_assocs").await, [5]);
    let held = ObjGetRequest { known_version: old.version, ..obj_get(1) };
    assert!(!client.ok(held).await.not_modified);
}

async fn what_the_log_does_not_name_is_found_by_id_or_among_all(backend: Backend) {
    let cluster = Cluster::start(backend, ROOMY).await;
    let (client, audit) = (cluster.client(), async |args: &[&str]| audit_of(&cluster, args).await);
    client.ok(obj_add(1, "note", named("a"))).await;
    client.ok(add(5, "friend", 6, 0)).await;
    assert!(client.fields(1).await.is_some());
    let by_hand = "DELETE FROM tao_log; DELETE FROM tao_objects; UPDATE tao_assocs SET time = 1 WHERE id1 = 6";
    cluster.database.sql(by_hand).await;
    assert_has(&audit(&[]).await.1, &["there was nothing to check"]);
    let findings = ["object 1: the database has", "list 6 \"friend\": its entry 5 is not like"];
    assert_has(&audit(&["--id=1,5"]).await.1, &findings);
    let (is_repaired, report) = audit(&["--all", "--repair"]).await;
    assert_has(&report, &findings);
    assert!(is_repaired || report.contains("a write has not reached"), "{report}");
    eventually("the object is gone", async || client.fields(1).await.is_none()).await;
    assert_eq!(cluster.database.sql("SELECT time FROM tao_assocs").await, [0, 0]);
}

async fn the_oldest_entry_is_checked_in_short_long_and_heavy_lists(backend: Backend) {
    let cluster = Cluster::start(backend, ROOMY).await;
    for (id1, length, bytes) in [(1, 3, 0), (2, 128, 0), (3, 600, 0), (4, 30, 60_000)] {
        let entry = |time: i64| AssocAddRequest {
            fields: sized(bytes),
            ..add(id1, "friend", id1 * 1000 + time as u64, time)
        };
        cluster.client().load(30, (0..length).map(entry)).await;
    }
    cluster.database.sql("DELETE FROM tao_assocs WHERE id1 >= 1000 AND time = 0").await;
    let (_, report) = audit_of(&cluster, &["--id=1,2,3,4"]).await;
    for id1 in 1..=4 {
        assert_has(&report, &[&format!("list {id1}000 \"friend\": it lacks {id1}, whose")]);
    }
}

async fn a_busy_cluster_is_found_consistent(backend: Backend) {
    let tiers = Tiers::start(backend, Shape { leaders: 1, followers: 1, ..Shape::default() }).await;
    let (client, is_done) = (tiers.follower(0), Cell::new(false));
    client.ok(obj_add(1, "note", named("0"))).await;
    let write = async {
        for n in (0..).take_while(|_| !is_done.get()) {
            client.ok(add(1, "likes", n % 7 + 2, n as i64)).await;
            client.ok(delete(1, "likes", n % 5 + 2)).await;
            client.ok(add(1, "friend", 700, 0)).await;
            client.ok(delete(1, "friend", 700)).await;
            client.ok(obj_update(1, named(&n.to_string()))).await;
            tokio::join!(client.list(1, "likes", 9), client.fields(1));
        }
    };
    let follow = async {
        let command = ["tao", "audit", "--follow=1s", "--db", &tiers.databases[0].url];
        let outcome = outcome_of(&command).await;
        is_done.set(true);
        outcome
    };
    let ((is_clean, report), ()) = tokio::join!(follow, write);
    let copies = report.lines().find_map(|line| line.strip_prefix("cached copies"));
    assert!(is_clean && copies.unwrap().split_whitespace().next() != Some("0"), "{report}");
}

async fn an_altered_entry_leads_to_its_inverse(backend: Backend) {
    let cluster = Cluster::start(backend, ROOMY).await;
    cluster.client().ok(add(1, "likes", 2, 0)).await;
    cluster.database.sql("DELETE FROM tao_log").await;
    cluster.client().ok(add(1, "likes", 3, 0)).await;
    cluster.client().list(1, "likes", 9).await;
    cluster.database.sql("UPDATE tao_assocs SET time = 7 WHERE id1 = 1 AND time = 0").await;
    assert_has(&audit_of(&cluster, &[]).await.1, &["list 2 \"liked_by\": its entry 1 is not like"]);
}

async fn a_cache_that_misses_its_changes_is_named(backend: Backend) {
    let mut cluster = Cluster::start(backend, ROOMY).await;
    let writer = cluster.add_follower().await;
    assert_eq!(cluster.client().fields(1).await, None);
    cluster.link().hold(Stream::Changes);
    writer.ok(obj_add(1, "note", named("a"))).await;
    let (follower, leader) = (cluster.followers[0].node.address, cluster.leader.address);
    let servers = format!("--servers={follower},{leader}");
    let (is_clean, report) = audit(&cluster.database.url, &[&servers, "--repair"]).await;
    assert_has(
        &report,
        &[&format!("not repaired: object 1: a write has not reached the cache at {follower}")],
    );
    assert!(!is_clean);
}

async fn an_object_a_list_and_a_shard_are_invalidated_in_every_cache(backend: Backend) {
    let mut cluster = Cluster::start(backend, ROOMY).await;
    let clients = [cluster.client(), cluster.add_follower().await];
    for id in [1, 2] {
        clients[0].ok(obj_add(id, "note", named("a"))).await;
        clients[0].ok(add(id, "viewed", 9, 0)).await;
    }
    let expect = async |expected: [bool; 4]| {
        for client in &clients {
            let is_as_expected = async || {
                let (first, second) = (client.fields(1).await, client.fields(2).await);
                let lists = [
                    client.count(1, "viewed").await,
                    client.list(2, "viewed", 9).await.len() as u64,
                ];
                [first.is_some(), lists[0] > 0, second.is_some(), lists[1] > 0] == expected
            };
            eventually(&format!("the caches have {expected:?}"), is_as_expected).await;
        }
    };
    expect([true; 4]).await;
    cluster.database.sql("DELETE FROM tao_objects; DELETE FROM tao_assocs").await;
    for (args, line, expected) in [
        (&["--id=1"][..], "object 1", [false, true, true, true]),
        (&["--id=1", "--atype=viewed"], "list 1 \"viewed\"", [false, false, true, true]),
        (&["--shard=2"], "shard 2", [false; 4]),
    ] {
        let command =
            [&["tao", "cache", "invalidate", "--db", &cluster.database.url], args].concat();
        assert_eq!(output_of(&command).await, format!("invalidated {line}\n"));
        expect(expected).await;
    }
    let added = clients[1].ok(obj_add(2, "note", named("b"))).await;
    expect([false, false, true, false]).await;
    output_of(&["tao", "cache", "invalidate", "--db", &cluster.database.url, "--shard=2"]).await;
    let held = ObjGetRequest { known_version: added.version, options: critical(), ..obj_get(2) };
    assert!(!clients[0].ok(held).await.not_modified);
    assert_eq!(cluster.database.rows_in("tao_counts").await, 0);
}

async fn bad_arguments_and_unreadable_rows_are_named(backend: Backend) {
    let (cluster, other) =
        tokio::join!(Cluster::start(backend, ROOMY), Cluster::start(backend, ROOMY));
    let (db, stranger) =
        (format!("--db={}", cluster.database.url), format!("--servers={}", other.leader.address));
    for (args, cause) in [
        (&["cache", "invalidate", &db][..], "--id"),
        (&["cache", "invalidate", &db, "--shard=1024"], "the last is 1023"),
        (&["cache", "invalidate", &db, "--id=1", "--atype=nope"], "\"nope\""),
        (&["cache", "invalidate", &format!("{db}_not"), "--id=1"], "holds no cluster"),
        (&["audit", &db, &stranger], "another cluster"),
        (&["audit", &db, "--all", "--id=1"], "cannot be used with"),
    ] {
        assert_has(&failure_of(&[&["tao"], args].concat()).await, &[cause]);
    }
    cluster.client().ok(add(1, "likes", 2, 0)).await;
    cluster.database.sql("UPDATE tao_assocs SET fields = X'02' WHERE id1 = 2").await;
    let (is_clean, report) = audit_of(&cluster, &["--repair"]).await;
    assert_has(&report, &["not repaired: list 2 \"liked_by\": its rows cannot be read"]);
    assert!(!is_clean);
    cluster.client().ok(obj_add(3, "note", named("a"))).await;
    cluster.client().ok(add(3, "viewed", 4, 0)).await;
    let by_hand = "UPDATE tao_objects SET fields = X'02'; UPDATE tao_assocs SET fields = X'02' WHERE id1 = 3; INSERT INTO tao_counts VALUES (999, 7, 0, 1)";
    cluster.database.sql(by_hand).await;
    let findings = [
        "object 3: its rows cannot",
        "list 3 \"viewed\": its rows cannot",
        "it has rows in shard 999",
    ];
    assert_has(&audit_of(&cluster, &["--all"]).await.1, &findings);
}
