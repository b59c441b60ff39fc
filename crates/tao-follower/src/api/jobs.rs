//! `JobService`: has a leader list the background jobs.

use tao_model::{Error, FeatureLevel, Shard};
use tao_proto::peer::{call, reply};
use tao_proto::v1::job_service_server::JobService;
use tao_proto::{Encoded, v1};
use tonic::Request;

use super::call::{Unary, deadline, respond};
use super::schema::wait_for_spread;
use crate::parts::{Parts, WhenReady};

pub struct Jobs(pub WhenReady);

#[tonic::async_trait]
impl JobService for Jobs {
    async fn list_jobs(&self, request: Request<v1::ListJobsRequest>) -> Unary {
        let list = async {
            let parts @ Parts { cache, leaders, .. } = self.0.get()?;
            // No job can have begun, and an older leader would not know the call.
            if cache.catalog().level < FeatureLevel::JOBS {
                return Ok(Encoded::default());
            }
            let reply = leaders
                .ask(Shard(0), || call::Kind::ListJobs(*request.get_ref()), deadline(&request))
                .await?;
            let reply::Kind::Jobs(listing) = reply else { return Err(Error::wrong_reply()) };
            // A backfill ends by storing another schema. Without this wait:
            //
            // 1. A backfill that removes a default ends, and is no longer listed.
            // 2. The caller adds an item through a leader that still has the backfill's schema.
            // 3. The item gets the removed default, and keeps it.
            if listing.jobs.iter().all(|job| job.kind != "backfill") {
                wait_for_spread(parts, listing.schema_version).await;
            }
            Ok(Encoded::of(&listing))
        };
        respond(list.await)
    }
}
