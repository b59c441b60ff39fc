//! A region that has no replica of a database, and so uses the primary in the other region.

use super::tolerant;
use crate::harness::calls::*;
use crate::harness::{EAST, ROOMY, Regions, WEST, eventually, output_of};

const FAR: u64 = 1023;

#[tokio::test]
async fn commits_and_jobs_run_beside_the_primary_while_a_leader_is_there() {
    let regions = Regions::start(tolerant(ROOMY)).await;
    let (east, replica) = (regions.follower(EAST), regions.copies[1][EAST].wire.address);
    let file = tempfile::NamedTempFile::new().unwrap();
    let line = format!("replicas.east = 'mysql://{replica}/graph'\n");
    std::fs::write(&file, regions.file().replace(&line, "")).unwrap();
    let (path, db) = (file.path().to_str().unwrap(), regions.copies[0][EAST].url());
    output_of(&["tao", "cluster", "apply", path, "--db", &db]).await;
    regions.expect_roles([["primary", "replica"], ["primary", "primary"]]).await;

    let relayed = async || regions.stats(1, EAST).await.relayed_calls;
    let commit = |id2| CommitRequest {
        writes: ["viewed", "rated"].map(|it| Call::AssocAdd(add(FAR, it, id2, 0)).into()).into(),
        ..Default::default()
    };
    east.ok(commit(1)).await;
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
