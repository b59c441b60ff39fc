//! The work that the cluster does in the background.

use tao_model::FeatureLevel;
use tao_proto::v1;
use tao_proto::v1::job_service_client::JobServiceClient;

use crate::retry::CallKind;
use crate::{Client, Error, Result};

/// The result of [`Client::jobs`].
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Jobs {
    /// The backfill, if there is one, and then up to 100 purges from each database.
    pub listed: Vec<Job>,
    /// How many purges are unfinished, whether or not they are listed.
    pub purges: u64,
}

/// A job that is not finished.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Job {
    /// `purge` or `backfill`.
    pub kind: String,
    /// The id of a purge, or the types of a backfill with commas between them.
    pub subject: String,
    /// The rows that the job has dealt with.
    pub rows: u64,
    /// How much of `total` is done.
    pub done: u64,
    /// Associations for a purge, and shards for a backfill.
    pub total: u64,
    /// What keeps the job from going on. It tries again every few seconds.
    pub problems: Vec<String>,
}

impl Client {
    /// The jobs that are not finished. With an id, the only purge listed is that id's.
    pub async fn jobs(&self, purge_id: Option<u64>) -> Result<Jobs> {
        self.shared
            .tier
            .map()
            .level()
            .require(FeatureLevel::JOBS, "ListJobs")
            .map_err(Error::new)?;
        let send = |channel, request| async move {
            JobServiceClient::new(channel).list_jobs(request).await
        };
        let v1::ListJobsResponse { jobs, purges, .. } =
            self.unary(CallKind::Read, v1::ListJobsRequest { purge_id }, send).await?;
        let job = |v1::Job { kind, subject, rows, done, total, problems }| Job {
            kind,
            subject,
            rows,
            done,
            total,
            problems,
        };
        Ok(Jobs { listed: jobs.into_iter().map(job).collect(), purges })
    }
}
