//! A shard moves to a database whose primary is in the other region.

use super::{tolerant, until_named};
use crate::harness::calls::*;
use crate::harness::{EAST, NO_CACHE, Regions, WEST, eventually, output_of};

#[tokio::test]
async fn p1_p2_a_moved_shard_is_served_everywhere_and_kept_until_its_new_replica_has_it() {
    let regions = Regions::start(tolerant(NO_CACHE)).await;
    let (east, west) = (regions.follower(EAST), regions.follower(WEST));
    let ([old_primary, _], [new_replica, _]) = (&regions.copies[0], &regions.copies[1]);
    let token = east.ok(obj_add(3, "note", named("a"))).await.token;
    let rows = "SELECT COUNT(*) FROM graph.tao_objects WHERE shard = 3";
    new_replica.run("STOP REPLICA SQL_THREAD").await;

    let file = tempfile::NamedTempFile::new().unwrap();
    let wanted = regions.file().replace("'0-3'", "'0-2'").replace("'4-1023'", "'3-1023'");
    std::fs::write(&file, wanted).unwrap();
    let (path, db) = (file.path().to_str().unwrap(), old_primary.url());
    let command = ["tao", "cluster", "rebalance", path, "--db", &db];
    let meanwhile = async {
        // The command stores the file before the move, with it and after it.
        for client in [&east, &west] {
            eventually("it has moved", async || client.report().await.layout_version >= 3).await;
        }
        for client in [&east, &west] {
            let found = client.ok(ObjGetRequest { options: at_least(&token), ..obj_get(3) }).await;
            assert_eq!(found.object.unwrap().fields, named("a"));
        }
        for (client, name) in [(&west, "b"), (&east, "c")] {
            client.ok(obj_update(3, named(name))).await;
            assert_eq!(client.fields(3).await, Some(named(name)));
        }
        assert_eq!((old_primary.number(rows).await, new_replica.number(rows).await), (1, 0));
        new_replica.run("START REPLICA").await;
    };
    assert!(tokio::join!(output_of(&command), meanwhile).0.contains("moved 1 shards"));
    assert_eq!((old_primary.number(rows).await, new_replica.number(rows).await), (0, 1));

    west.ok(obj_update(3, named("d"))).await;
    until_named(&east, 3, "d").await;
}
