//! `tao import`: one [pass](pass) checks the file, and a second writes it through a follower, as
//! any application would. So caches, counts, inverses and watchers need no special care.

mod batch;
mod job;
mod lane;
mod pass;
mod progress;
mod rules;
mod settings;

use std::fs::File;
use std::io::Read;
use std::sync::Arc;
use std::time::{Duration, Instant};

use tao_client::Client;

use self::job::{Goal, Job, MAX_PROBLEMS, Outcome, counted};
pub use self::settings::ImportCommand;
use crate::remote::{self, Connection};
use crate::{exit, output};

const REPEATED: &str = "note: some rows were sent twice, as the cluster failed. A server that only hung \
    may yet write the first copy over a later row, so if the file repeats keys, import it once more";

/// How long a row is retried. It is long enough to ride out a restart or a promotion.
const TIMEOUT: Duration = Duration::from_mins(1);
/// An outage fails every row in flight, and all of them must be able to try again.
const RETRIES_PER_SECOND: u32 = 20_000;

pub async fn run(target: &Connection, command: ImportCommand) -> anyhow::Result<()> {
    let client =
        target.client_from(Client::builder().retries_per_second(RETRIES_PER_SECOND)).await?;
    let (schema, started) = (remote::schema(&client).await?, Instant::now());
    // Writing a row twice is harmless, and receipts would cost a third of the speed.
    let client = client.timeout(TIMEOUT).without_request_ids().no_fill();
    let (source, options) = command.resolve(&schema).map_err(exit::failed)?;
    let is_stdin = source.file.as_os_str() == "-";
    let name = if is_stdin { "standard input".into() } else { source.file.display().to_string() };
    let job = Arc::new(Job { client, schema, options, if_absent: source.if_absent, name });
    let open = || -> anyhow::Result<Box<dyn Read + Send>> {
        if is_stdin {
            return Ok(Box::new(std::io::stdin()));
        }
        let file = File::open(&source.file)
            .map_err(|error| exit::invalid(format!("cannot read {}: {error}", job.name)))?;
        Ok(Box::new(file))
    };
    // A pipe can be read only once.
    let bytes =
        source.file.metadata().ok().filter(|it| it.is_file() && !is_stdin).map(|it| it.len());
    let is_checked = source.dry_run || bytes.is_some();
    if is_checked {
        let checked = pass::run(&job, Goal::Check, open()?, bytes).await?;
        checked.notes.iter().for_each(|note| output::remark(format!("note: {note}")));
        let rows = job.judge(checked, "nothing was written")?;
        if source.dry_run {
            return output::lines([format!(
                "{} has {}; nothing was written",
                job.name,
                counted(rows, "good row")
            )]);
        }
    }
    let written = pass::run(&job, Goal::Write, open()?, bytes).await?;
    written
        .notes
        .iter()
        .filter(|_| !is_checked)
        .for_each(|note| output::remark(format!("note: {note}")));
    if written.has_repeated {
        output::remark(REPEATED);
    }
    let repeats = match (written.repeats, job.if_absent) {
        (0, _) => String::new(),
        (rows, true) => format!("; {} existed already, and changed nothing", counted(rows, "row")),
        (rows, false) => {
            format!("; {} replaced an earlier row, or what the cluster had", counted(rows, "row"))
        }
    };
    let so_far =
        format!("{} written, and it is safe to import again", counted(written.rows, "row"));
    let (rows, seconds) =
        (counted(job.judge(written, &so_far)?, "row"), started.elapsed().as_secs_f64());
    output::lines([format!("imported {rows} from {} in {seconds:.1} s{repeats}", job.name)])
}

impl Job {
    /// Returns the number of rows if all were good. Otherwise prints the problems and fails.
    fn judge(
        &self,
        Outcome { rows, mut problems, left_out, failure, .. }: Outcome,
        aftermath: &str,
    ) -> anyhow::Result<u64> {
        problems.sort_by_key(|(problem, _)| problem.line);
        let is_cut = problems.len() >= MAX_PROBLEMS;
        problems.truncate(MAX_PROBLEMS);
        problems
            .iter()
            .for_each(|(problem, _)| output::remark(format!("{}, {problem}", self.name)));
        if let Some(failure) = failure {
            return Err(exit::failed(failure).context(format!("the import stopped; {aftermath}")));
        }
        if let Some((_, reason)) = problems.first() {
            let count = format!(
                "{}{}",
                if is_cut { "at least " } else { "" },
                counted(problems.len() as u64, "problem")
            );
            return Err(exit::failed(
                reason.because(format!("{} has {count}; {aftermath}", self.name)),
            ));
        }
        if rows == 0 && left_out > 0 {
            return Err(exit::invalid(format!(
                "every row of {} is of another type than was asked for",
                self.name
            )));
        }
        Ok(rows)
    }
}
