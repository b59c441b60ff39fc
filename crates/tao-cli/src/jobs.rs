//! `tao jobs`: lists the background jobs, or waits for them.

use std::time::{Duration, Instant};

use anyhow::bail;
use serde_json::json;
use tao_client::{Client, Job};
use tao_files::value;

use crate::exit;
use crate::output::{self, Format};
use crate::remote::Connection;

const POLL: Duration = Duration::from_millis(300);

#[derive(clap::Args)]
#[command(after_help = "Examples:
  tao jobs
  tao jobs wait             until no job is left
  tao jobs wait 105         until id 105 is purged
  tao jobs wait backfill")]
pub struct JobsSettings {
    #[command(subcommand)]
    command: Option<JobsCommand>,
    #[command(flatten)]
    format: Format,
}

#[derive(clap::Subcommand)]
enum JobsCommand {
    /// Wait until a job is finished. It fails if the job is stopped by a problem
    Wait {
        /// `backfill`, or the id of a purge [default: every job]
        #[arg(value_parser = wanted)]
        job: Option<Wanted>,
        /// Give up after this long
        #[arg(long, value_name = "TIME", value_parser = humantime::parse_duration)]
        timeout: Option<Duration>,
    },
}

#[derive(Clone, Copy, PartialEq)]
enum Wanted {
    Backfill,
    Purge(u64),
}

fn wanted(text: &str) -> Result<Wanted, String> {
    if text == "backfill" { Ok(Wanted::Backfill) } else { value::id(text).map(Wanted::Purge) }
}

pub async fn run(
    target: &Connection,
    JobsSettings { command, format }: JobsSettings,
) -> anyhow::Result<()> {
    let client = target.client().await?;
    let Some(JobsCommand::Wait { job, timeout }) = command else {
        return list(&client, format).await;
    };
    wait(&client, job, timeout.unwrap_or(Duration::MAX)).await
}

fn progress(job: &Job) -> String {
    let unit = if job.kind == "purge" { "associations" } else { "shards" };
    format!("{} of {} {unit}", job.done, job.total)
}

async fn list(client: &Client, format: Format) -> anyhow::Result<()> {
    let jobs = client.jobs(None).await.map_err(exit::refused)?;
    if format.json {
        return output::lines(jobs.listed.iter().map(|Job { kind, subject, rows, done, total, problems, .. }| {
            json!({ "kind": kind, "subject": subject, "rows": rows, "done": done, "total": total, "problems": problems })
        }));
    } else if jobs.listed.is_empty() {
        return output::lines(["no job is running"]);
    }
    let row = |job: &Job| {
        vec![job.kind.clone(), job.subject.clone(), progress(job), job.rows.to_string()]
    };
    output::table(
        [["JOB", "OF", "DONE", "ROWS"].map(String::from).into()]
            .into_iter()
            .chain(jobs.listed.iter().map(row)),
    )?;
    let unlisted = jobs
        .purges
        .saturating_sub(jobs.listed.iter().filter(|job| job.kind == "purge").count() as u64);
    output::lines(
        (unlisted > 0)
            .then(|| format!("and {unlisted} more purges"))
            .into_iter()
            .chain(problems(&jobs.listed)),
    )
}

fn problems(jobs: &[Job]) -> Vec<String> {
    let of = |job: &Job| {
        Vec::from_iter(
            job.problems
                .iter()
                .map(|it| format!("{} of {} is stopped: {it}", job.kind, job.subject)),
        )
    };
    jobs.iter().flat_map(of).collect()
}

async fn wait(client: &Client, wanted: Option<Wanted>, timeout: Duration) -> anyhow::Result<()> {
    /// Longer than a stopped job pauses, so that a problem which has been removed is not reported.
    const PROBLEM_AGE: Duration = Duration::from_secs(6);
    let (started, mut moved_at, mut last) = (Instant::now(), Instant::now(), None);
    // A leader that dies while we wait is replaced by another.
    let client = client.retry_for(crate::remote::TIMEOUT);
    loop {
        let id = if let Some(Wanted::Purge(id)) = wanted { Some(id) } else { None };
        let mut jobs = client.jobs(id).await.map_err(exit::refused)?.listed;
        jobs.retain(|job| {
            wanted.is_none_or(|it| (it == Wanted::Backfill) == (job.kind == "backfill"))
        });
        // The databases are not read at one moment, and a purge may start another before it ends.
        if last.as_ref() != Some(&jobs) {
            moved_at = Instant::now();
        } else if jobs.is_empty() {
            return Ok(());
        } else if moved_at.elapsed() > PROBLEM_AGE && !problems(&jobs).is_empty() {
            output::lines(problems(&jobs))?;
            bail!("a job is stopped; it goes on by itself once you remove the cause");
        }
        if let Some(job) = jobs.first().filter(|_| started.elapsed() > timeout) {
            bail!(
                "the time is up, and the {} of {} is at {}",
                job.kind,
                job.subject,
                progress(job)
            );
        }
        last = Some(jobs);
        tokio::time::sleep(POLL).await;
    }
}
