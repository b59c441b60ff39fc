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
            let deadline = deadline(&request);
            let reply = leaders
                .ask(Shard(0), || call::Kind::ListJobs(*request.get_ref()), deadline)
                .await?;
            let reply::Kind::Jobs(listing) = reply else { return Err(Error::wrong_reply()) };
            // A backfill ends by storing another schema. A server that lacks it still refuses the new
            // inverses and unique fields, and shows a removed default.
            if listing.jobs.iter().all(|job| job.kind != "backfill") {
                wait_for_spread(parts, listing.schema_version, deadline).await;
            }
            Ok(Encoded::of(&listing))
        };
        respond(list.await)
    }
}
