//! Reads and writes in a region whose copy is a replica: healthy, stopped, down and cut off.

use std::time::{Duration, Instant};

use tao_leader::LeaderOptions;
use tao_model::{Position, Token};

use super::{AS_PLANNED, tolerant, until_named};
use crate::harness::calls::*;
use crate::harness::{EAST, NO_CACHE, ROOMY, Regions, SCHEMA, Tiers, WEST, eventually, output_of};
use crate::model;

#[tokio::test]
async fn p2_p4_a_stopped_replica_never_turns_time_back_and_is_passed_over() {
    let mut regions = Regions::start(tolerant(NO_CACHE)).await;
    let (east, west) = (regions.follower(EAST), regions.follower(WEST));
    let near =
        ObjAddRequest { placement: Some(Placement::Near(1)), ..obj_add(0, "note", named("a")) };
    let neighbour = east.ok(near).await.id;
    east.ok(obj_add(1, "note", named("a"))).await;
    // Until the replica has a heartbeat newer than the follower, no bound is met without a trip.
    let started = Instant::now();
    eventually("the west knows how fresh it is", async || {
        let running_ms = started.elapsed().as_millis();
        u128::from(west.report().await.follower.unwrap().stream_lag_ms) < running_ms
    })
    .await;
    let trips = async || regions.stats(0, WEST).await.relayed_calls;
    let before = trips().await;
    until_named(&west, 1, "a").await;
    west.ok(ObjGetRequest { options: within_ms(600_000), ..obj_get(1) }).await;
    assert_eq!(trips().await, before, "misses and changes come from the replica");

    regions.copies[0][WEST].run("STOP REPLICA SQL_THREAD").await;
    // The west hears of this one only with the reply to its own write on that shard.
    east.ok(add(1, "viewed", 9, 0)).await;
    west.ok(obj_update(1, named("b"))).await;
    west.ok(obj_add(2, "note", named("b"))).await;
    assert_eq!((west.fields(neighbour).await, trips().await), (Some(named("a")), before + 2));
    for id in [1, 2, 1, 2] {
        assert_eq!(west.fields(id).await, Some(named("b")));
    }
    assert_eq!((west.count(1, "viewed").await, trips().await), (1, before + 7));

    let mut token = east.ok(obj_add(3, "note", named("0"))).await.token;
    assert_eq!(west.fields(3).await, None);
    for (round, name) in ["1", "2", "3"].into_iter().enumerate() {
        token = east.ok(obj_update(3, named(name))).await.token;
        tokio::time::sleep(Duration::from_millis(60)).await;
        let options = [at_least(&token), critical(), within_ms(50)][round].clone();
        let found = west.ok(ObjGetRequest { options, ..obj_get(3) }).await;
        assert_eq!(found.object.unwrap().fields, named(name));
    }
    let mut future = Token::decode(&token).unwrap();
    future.marks[0].position = Position(1 << 60);
    let read = ObjGetRequest { options: at_least(&future.encode()), ..obj_get(3) };
    assert_eq!(west.refusal(read).await, "TOKEN_LOST");

    eventually("the lag shows", async || regions.stats(0, WEST).await.lag_ms > 2000).await;
    let status =
        output_of(&["tao", "cluster", "status", "--db", &regions.copies[0][WEST].url()]).await;
    let words: Vec<_> = status.lines().nth(2).unwrap().split_whitespace().collect();
    assert!(
        words[..3] == ["a", "west", "replica,"] && words[3].parse::<f64>().unwrap() >= 2.0,
        "{status}"
    );

    regions
        .launch(WEST, LeaderOptions { max_lag: Duration::from_secs(2), ..tolerant(ROOMY) })
        .await;
    let (west, replica) = (regions.follower(WEST), &regions.copies[0][WEST]);
    for (role, name) in [("lagging", "c"), ("unusable", "d")] {
        regions.expect_roles([["primary", role], AS_PLANNED[1]]).await;
        west.fields(1).await;
        east.ok(obj_update(1, named(name))).await;
        until_named(&west, 1, name).await;
        replica.wire.cut();
    }
    assert_eq!(west.fields(2).await, Some(named("b")));
    replica.run("START REPLICA").await;
    replica.wire.heal();
    regions.expect_roles(AS_PLANNED).await;
}

#[tokio::test]
async fn p5_p6_regions_equal_the_model_and_converge_after_races_and_a_partition() {
    let mut regions = Regions::start(tolerant(40_000)).await;
    let (east, west) = (regions.follower(EAST), regions.follower(WEST));
    model::compare(std::slice::from_ref(&west), &east, 4, 700).await;
    model::race(&[east.clone(), west.clone(), east.clone()]).await;

    // Their shards' primaries are in the east and in the west.
    let ids = [Tiers::ids_in(0).nth(9).unwrap(), 700];
    for (id, writer) in ids.into_iter().zip([&west, &east]) {
        writer.ok(obj_add(id, "note", named("a"))).await;
    }
    for copy in [&regions.copies[0][WEST], &regions.copies[1][EAST]] {
        let sql = format!("SELECT COUNT(*) FROM graph.tao_objects WHERE id IN ({}, 700)", ids[0]);
        eventually("it is replicated", async || copy.number(&sql).await == 1).await;
    }
    regions.partition();
    for (client, [own, other]) in [(&east, ids), (&west, [ids[1], ids[0]])] {
        client.ok(obj_update(own, named("b"))).await;
        assert_eq!(
            (client.fields(own).await, client.fields(other).await),
            (Some(named("b")), Some(named("a")))
        );
        assert_eq!(client.refusal(obj_delete(other)).await, "UNREACHABLE");
        assert_eq!(
            client.refusal(ObjGetRequest { options: critical(), ..obj_get(other) }).await,
            "UNREACHABLE"
        );
        assert_eq!(
            client.refusal(ObjGetRequest { options: within_ms(1), ..obj_get(other) }).await,
            "TOO_STALE"
        );
    }
    regions.heal();
    until_named(&east, ids[1], "b").await;
    until_named(&west, ids[0], "b").await;

    regions.launch(WEST, tolerant(ROOMY)).await;
    regions.expect_roles(AS_PLANNED).await;
    model::converge(&[east], &regions.follower(WEST)).await;
}

#[tokio::test]
async fn the_region_without_the_catalogs_primary_applies_a_schema_watches_and_exports() {
    let regions = Regions::start(tolerant(ROOMY)).await;
    let (east, west) = (regions.follower(EAST), regions.follower(WEST));
    let mut watch = west.watch_from("").await;
    west.apply_schema(&format!("[assocs.follows]\ninverse = 'followed_by'\n{SCHEMA}"))
        .await
        .unwrap();
    for client in [&east, &west] {
        eventually("it has the schema", async || client.try_to(count(1, "follows")).await.is_ok())
            .await;
    }
    east.ok(add(1, "follows", 700, 0)).await;
    let mut types: Vec<_> = watch.take(2).await.into_iter().map(|change| change.r#type).collect();
    types.sort();
    assert_eq!(types, ["followed_by", "follows"]);

    regions.copies[0][WEST].run("STOP REPLICA SQL_THREAD").await;
    east.ok(obj_add(1, "note", named("a"))).await;
    let exported = west.export().await;
    assert_eq!((exported.objects.len(), exported.assocs.len()), (1, 1));
    let source = west.schema().await.source.replace("limit = 7", "inverse = 'viewed_by'");
    west.apply_schema(&source).await.unwrap();
    eventually("the other region has the inverse", async || east.schema().await.source == source)
        .await;
}
