//! Primaries that move: as planned, by force, and by someone else's tool.

use std::cell::Cell;

use tao_store::{ReplicationStore, SqlStore};

use super::{tolerant, until_named};
use crate::harness::calls::*;
use crate::harness::{EAST, ROOMY, Regions, WEST, eventually, failure_of, output_of};

const UNTOUCHED: [&str; 2] = ["replica", "primary"];

#[tokio::test]
async fn p1_a_planned_promotion_loses_no_write_and_an_outside_one_is_followed() {
    let regions = Regions::start(tolerant(ROOMY)).await;
    let (clients, copies) = ([EAST, WEST].map(|at| regions.follower(at)), &regions.copies[0]);
    let db = format!("--db={}", copies[WEST].url());
    let promote = |database, to| ["tao", "cluster", "promote", database, "--to", to, &db];
    assert!(failure_of(&promote("c", "west")).await.contains("with replicas: [a, b]"));
    assert!(failure_of(&promote("a", "north")).await.contains("use one of: east, west"));

    let (written, is_done) = (Cell::new(0), Cell::new(false));
    let write = async |region: usize| {
        while !is_done.get() {
            let like = add(1, "likes", rand::random::<u64>() | 1 << 40, 0);
            let like = AssocAddRequest { request_id: uuid(), ..like };
            let is_taken = async || match clients[region].try_to(like.clone()).await {
                Ok(added) => added.created,
                Err(error) => {
                    assert_eq!(error.reason, "UNREACHABLE");
                    false
                }
            };
            eventually("the write is taken, once", is_taken).await;
            written.update(|count| count + 1);
        }
    };
    let move_it = async {
        for (to, roles) in [("west", ["replica", "primary"]), ("east", ["primary", "replica"])] {
            assert_eq!(
                output_of(&promote("a", to)).await,
                format!("the primary of a is in {to}\n")
            );
            regions.expect_roles([roles, UNTOUCHED]).await;
            let so_far = written.get();
            eventually("writes go on", async || written.get() > so_far + 10).await;
        }
        is_done.set(true);
    };
    let east = SqlStore::lazy(&copies[EAST].url().parse().unwrap());
    let first_term = east.replication_status().await.unwrap().term;
    tokio::join!(write(EAST), write(WEST), move_it);
    assert!(!east.fence(first_term).await.unwrap(), "a late order must not shut a later term");
    for copy in regions.copies.iter().flatten() {
        assert_eq!(copy.number("SELECT COUNT(*) FROM graph.tao_gaps").await, 0);
    }
    for region in [EAST, WEST] {
        let rows = async |database: usize| {
            regions.copies[database][region].number("SELECT COUNT(*) FROM graph.tao_assocs").await
        };
        eventually("both sides are everywhere", async || {
            rows(0).await + rows(1).await == 2 * written.get()
        })
        .await;
        eventually("caches agree", async || {
            clients[region].count(1, "likes").await == written.get() as u64
        })
        .await;
    }

    // The old primary is shut, and its last write never arrives.
    let kept = clients[EAST].ok(obj_add(2, "note", named("kept"))).await;
    until_named(&clients[WEST], 2, "kept").await;
    copies[WEST].run("STOP REPLICA; RESET REPLICA ALL").await;
    let lost = clients[WEST].ok(obj_update(2, named("lost"))).await;
    copies[EAST].run("SET GLOBAL super_read_only = ON").await;
    assert_eq!(clients[EAST].refusal(add(2, "friend", 3, 0)).await, "UNREACHABLE");
    copies[WEST].run("SET GLOBAL read_only = OFF").await;
    regions.expect_roles([["unusable", "primary"], UNTOUCHED]).await;
    for client in &clients {
        until_named(client, 2, "kept").await;
        let read = |token| ObjGetRequest { options: at_least(token), ..obj_get(2) };
        client.ok(read(&kept.token)).await;
        assert_eq!(client.refusal(read(&lost.token)).await, "TOKEN_LOST");
        assert_eq!((client.count(2, "friend").await, client.count(3, "friend").await), (0, 0));
    }
    assert!(clients[EAST].ok(obj_update(2, named("next"))).await.version > lost.version);
}

#[tokio::test]
async fn p5_p6_a_forced_promotion_drops_lost_history_reconciles_pairs_and_fences_the_old_primary() {
    let regions = Regions::start(tolerant(ROOMY)).await;
    let (clients, copies) = ([EAST, WEST].map(|at| regions.follower(at)), &regions.copies[0]);
    clients[EAST].ok(obj_add(1, "note", named("kept"))).await;
    clients[EAST].ok(add(2, "likes", 701, 0)).await;
    until_named(&clients[WEST], 1, "kept").await;
    let rows = async || copies[WEST].number("SELECT COUNT(*) FROM graph.tao_assocs").await;
    eventually("the like is replicated", async || rows().await == 1).await;

    // These are lost at their home, but their other sides are in the database that survives.
    copies[WEST].run("STOP REPLICA").await;
    clients[EAST].ok(add(2, "likes", 700, 0)).await;
    clients[EAST].ok(delete(2, "likes", 701)).await;
    clients[WEST].ok(obj_update(1, named("lost"))).await;
    assert_eq!(clients[WEST].count(700, "liked_by").await, 1);
    copies[EAST].wire.cut();

    let db = format!("--db={}", copies[WEST].url());
    let promote = ["tao", "cluster", "promote", "a", "--to=west", &db, "--force"];
    assert!(failure_of(&promote[..6]).await.contains("if that is lost, add --force"));
    assert!(output_of(&promote).await.contains("the copy in east is no replica yet"));
    regions.expect_roles([["unusable", "primary"], UNTOUCHED]).await;
    for client in &clients {
        until_named(client, 1, "kept").await;
        let is_reconciled = async || {
            let counts = [client.count(700, "liked_by").await, client.count(701, "liked_by").await];
            (id2s(&client.list(2, "likes", 9).await), counts) == (vec![701], [0, 1])
        };
        eventually("both sides agree again", is_reconciled).await;
    }

    copies[EAST].wire.heal();
    eventually("the old primary is shut", async || {
        copies[EAST].number("SELECT @@super_read_only").await == 1
    })
    .await;
    clients[EAST].ok(obj_update(1, named("next"))).await;
    until_named(&clients[WEST], 1, "next").await;
    assert_eq!(regions.stats(0, EAST).await.role, "unusable");
    assert!(output_of(&promote[..6]).await.contains("it has writes that the primary lacks"));

    // Its own record still names it as the primary, which must not spare it a new epoch.
    copies[WEST].wire.cut();
    let db = format!("--db={}", copies[EAST].url());
    let promote = ["tao", "cluster", "promote", "a", "--to=east", &db, "--force"];
    assert!(failure_of(&promote[..6]).await.contains("add --force"));
    output_of(&promote).await;
    regions.expect_roles([["primary", "unusable"], UNTOUCHED]).await;
    until_named(&clients[WEST], 1, "lost").await;
}

#[tokio::test]
async fn p5_a_copy_that_has_missed_the_whole_term_of_a_lost_primary_is_fenced() {
    let regions = Regions::start(tolerant(ROOMY)).await;
    let copies = &regions.copies[0];
    let west_is = async |role| {
        eventually(role, async || regions.stats(0, WEST).await.role == role).await;
    };
    regions.partition();
    copies[EAST].run("SET GLOBAL read_only = ON").await;
    copies[WEST].run("STOP REPLICA; RESET REPLICA ALL; SET GLOBAL read_only = OFF").await;
    west_is("primary").await;
    copies[WEST].wire.cut();
    west_is("unusable").await;

    regions.heal();
    copies[EAST].run("SET GLOBAL read_only = OFF").await;
    let is_shut = async || copies[EAST].number("SELECT @@super_read_only").await == 1;
    eventually("the outdated copy is shut", is_shut).await;
}

#[tokio::test]
async fn p2_a_reopened_primary_begins_an_epoch_only_if_the_other_region_cannot_be_asked() {
    let regions = Regions::start(tolerant(ROOMY)).await;
    let copy = &regions.copies[0][EAST];
    let reopen = async || {
        for (read_only, role) in [("ON", "replica"), ("OFF", "primary")] {
            copy.run(&format!("SET GLOBAL read_only = {read_only}")).await;
            eventually(role, async || regions.stats(0, EAST).await.role == role).await;
        }
        copy.number("SELECT forked_ms FROM graph.tao_primary").await
    };
    assert_eq!(reopen().await, 0);
    regions.partition();
    assert_ne!(reopen().await, 0);
}
