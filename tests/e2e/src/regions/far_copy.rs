//! A region that has no replica of a database, and so uses the primary in the other region.

use std::sync::Arc;

use super::tolerant;
use crate::harness::calls::*;
use crate::harness::{
    Client, EAST, Node, Proxy, ROOMY, Regions, SCHEMA, WEST, eventually, output_of,
};

const FAR: u64 = 1023;

/// Takes the east's replica of the second database out of the cluster file, and adds `more` to it.
async fn drop_replica(regions: &Regions, more: &str) {
    let file = tempfile::NamedTempFile::new().unwrap();
    let replica = regions.copies[1][EAST].wire.address;
    let line = format!("replicas.east = 'mysql://{replica}/graph'\n");
    std::fs::write(&file, regions.file().replace(&line, "") + more).unwrap();
    let (path, db) = (file.path().to_str().unwrap(), regions.copies[0][EAST].url());
    output_of(&["tao", "cluster", "apply", path, "--db", &db]).await;
    regions.expect_roles([["primary", "replica"], ["primary", "primary"]]).await;
}

fn commit(id1: u64) -> CommitRequest {
    let writes = ["viewed", "rated"].map(|it| Call::AssocAdd(add(id1, it, 1, 0)).into());
    CommitRequest { writes: writes.into(), ..Default::default() }
}

#[tokio::test]
async fn commits_go_to_the_primarys_region_and_not_to_another_far_one() {
    let mut regions = Regions::start(tolerant(ROOMY)).await;
    let north = Proxy::start(([127, 0, 0, 1], 0).into()).await;
    drop_replica(&regions, &format!("[regions.north]\nleaders = ['{}']\n", north.address)).await;
    let (mut options, db) = (tolerant(ROOMY), regions.copies[0][EAST].url());
    options.membership.address = Some(north.name());
    let leader = Node::leader(&db, SCHEMA, &Arc::default(), options).await;
    north.point_at(leader.address);
    assert_eq!(Client::new(leader.address).report().await.databases[1].role, "primary");
    // A leader that starts has heard from all the others before it serves.
    regions.launch(EAST, tolerant(ROOMY)).await;

    let east = regions.follower(EAST);
    for id1 in FAR - 32..FAR {
        east.ok(commit(id1)).await;
    }
    assert_eq!(regions.stats(1, EAST).await.relayed_calls, 32);
    assert_eq!(Client::new(leader.address).report().await.databases[1].relayed_calls, 0);
}

#[tokio::test]
async fn commits_and_jobs_run_beside_the_primary_while_a_leader_is_there() {
    let regions = Regions::start(tolerant(ROOMY)).await;
    drop_replica(&regions, "").await;

    let east = regions.follower(EAST);
    let relayed = async || regions.stats(1, EAST).await.relayed_calls;
    east.ok(commit(FAR)).await;
    assert_eq!(relayed().await, 1);

    east.ok(obj_add(FAR, "note", named("a"))).await;
    east.load(100, (2..300).map(|id2| add(FAR, "rated", id2, 0))).await;
    let west = regions.follower(WEST);
    west.ok(ObjDeleteRequest { purge: true, ..obj_delete(FAR) }).await;
    eventually("the purge is done", async || east.count(FAR, "rated").await == 0).await;
    assert_eq!(relayed().await, 1, "the east has taken steps of the purge");

    regions.partition();
    let elsewhere = CommitRequest {
        writes: vec![Call::AssocAdd(add(FAR - 1, "viewed", 1, 0)).into(); 2],
        ..Default::default()
    };
    eventually("the east commits by itself", async || east.try_to(elsewhere.clone()).await.is_ok())
        .await;
    assert_eq!(east.count(FAR - 1, "viewed").await, 1);
}
