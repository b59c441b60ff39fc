//! A schema that reaches one region later than the other.

use std::time::{Duration, Instant};

use tao_proto::v1::job_service_client::JobServiceClient;

use super::tolerant;
use crate::harness::calls::*;
use crate::harness::{EAST, ROOMY, Regions, SCHEMA, WEST, eventually};

#[tokio::test]
async fn a_backfill_is_listed_in_a_region_that_lacks_its_schema() {
    let regions = Regions::start(tolerant(ROOMY)).await;
    let (east, west) = (regions.follower(EAST), regions.follower(WEST));
    east.ok(add(1022, "viewed", 1023, 0)).await;
    regions.copies[1][EAST].catch_up_with(&regions.copies[1][WEST]).await;
    regions.copies[0][WEST].run("STOP REPLICA SQL_THREAD").await;
    east.apply_schema(&SCHEMA.replace("limit = 7", "inverse = 'viewed_by'")).await.unwrap();

    // The backfill cannot end, since the west does not know that it has a part in it.
    let listing = JobServiceClient::new(west.channel).list_jobs(ListJobsRequest::default()).await;
    assert_eq!(listing.unwrap().into_inner().jobs[0].kind, "backfill");
}

#[tokio::test]
async fn a_relayed_write_waits_for_a_leader_that_lacks_the_schema() {
    let regions = Regions::start(tolerant(ROOMY)).await;
    let (east, catalog_replica) = (regions.follower(EAST), &regions.copies[0][WEST]);
    catalog_replica.run("STOP REPLICA SQL_THREAD").await;
    east.apply_schema(&SCHEMA.replace("limit = 7", "inverse = 'viewed_by'")).await.unwrap();

    // The west has the primary of both ids, and its barrier refuses the write until the schema arrives.
    let relayed = async || regions.stats(1, EAST).await.relayed_calls;
    let before = relayed().await;
    let resume = async {
        eventually("the write is repeated twice", async || relayed().await >= before + 3).await;
        catalog_replica.run("START REPLICA").await;
    };
    let (write, started) = (add(1022, "viewed", 1023, 0), Instant::now());
    let timed = async { (east.try_to(write.clone()).await, started.elapsed()) };
    if let ((Err(error), waited), ()) = tokio::join!(timed, resume) {
        // The leader waits for six seconds, which a very slow machine may use up.
        assert!(waited >= Duration::from_secs(6), "{error:?}");
        eventually("it is written", async || east.try_to(write.clone()).await.is_ok()).await;
    }
    assert_eq!(east.count(1023, "viewed_by").await, 1);
}
