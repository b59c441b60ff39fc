//! One pass over a file: a thread reads its rows and deals them out to the [lanes](super::lane).
//!
//! Rows with the same key always go to the same lane, which finishes one batch before it sends the
//! next. So a later row wins, although many are under way at once.

use std::collections::BTreeSet;
use std::io::Read;
use std::sync::Arc;
use std::sync::atomic::Ordering;

use futures_util::future::join_all;

use parking_lot::Mutex;
use tao_files::{Key, Problem, Reader};
use tao_model::{Reason, Sharding};
use tokio::runtime::Handle;
use tokio::sync::{Semaphore, mpsc};

use super::batch::{self, Queued};
use super::job::{Goal, Job, Outcome, Pass, counted};
use super::lane;
use super::progress::Progress;
use super::rules::Rules;

const LANES: usize = 4;
/// The memory budget for rows that have been read but not yet checked or written.
const QUEUED_BYTES: usize = 16 << 20;

pub async fn run(
    job: &Arc<Job>,
    goal: Goal,
    input: impl Read + Send + 'static,
    bytes: Option<u64>,
) -> anyhow::Result<Outcome> {
    let progress = Progress::new(if goal == Goal::Check { "checked" } else { "wrote" }, bytes)?;
    let room = Arc::new(Semaphore::new(QUEUED_BYTES));
    let pass = Arc::new(Pass {
        job: Arc::clone(job),
        goal,
        progress,
        rules: Rules::new(&job.client, &job.schema),
        outcome: Mutex::default(),
        room,
    });
    let (senders, receivers): (Vec<_>, Vec<_>) =
        (0..LANES).map(|_| mpsc::unbounded_channel()).unzip();
    let (reading, runtime) = (Arc::clone(&pass), Handle::current());
    let reader = tokio::task::spawn_blocking(move || reading.read(input, &senders, &runtime));
    let lanes = join_all(receivers.into_iter().map(|rows| lane::run(&pass, rows)));
    tokio::select! {
        _ = lanes => reader.await?,
        () = pass.progress.show() => {}
    }
    let outcome = std::mem::take(&mut *pass.outcome.lock());
    Ok(Outcome { rows: pass.progress.rows.load(Ordering::Relaxed), ..outcome })
}

impl Pass {
    fn read(&self, input: impl Read, lanes: &[mpsc::UnboundedSender<Queued>], runtime: &Handle) {
        let Job { schema, options, .. } = &*self.job;
        let mut reader = match Reader::new(self.progress.bar.wrap_read(input), schema, options) {
            Ok(reader) => reader,
            Err(problem) => return self.report(problem, Reason::Malformed),
        };
        let mut has_queued_objects = false;
        let mut unused_offsets: BTreeSet<_> = options.field_offsets.keys().collect();
        while !self.room.is_closed()
            && let Some(row) = reader.next()
        {
            unused_offsets
                .retain(|name| !row.as_ref().is_ok_and(|row| row.fields.contains_key(*name)));
            match row {
                Err(problem) => self.report(problem, Reason::Malformed),
                Ok(row) if self.goal == Goal::Check && !self.rules.note(&row) => {
                    self.progress.rows.fetch_add(1, Ordering::Relaxed);
                }
                Ok(row) => {
                    // An association with typed ends must not overtake its objects.
                    match row.key {
                        Key::Object(..) => has_queued_objects = true,
                        Key::Assoc(key)
                            if has_queued_objects && schema.ends(key).next().is_some() =>
                        {
                            drop(runtime.block_on(self.room.acquire_many(QUEUED_BYTES as u32)));
                            has_queued_objects = false;
                        }
                        Key::Assoc(_) => {}
                    }
                    let bytes = batch::weight_bytes(&row).min(QUEUED_BYTES) as u32;
                    let Ok(room) =
                        runtime.block_on(Arc::clone(&self.room).acquire_many_owned(bytes))
                    else {
                        break;
                    };
                    // Pick the lane by shard, so that the lanes' transactions seldom conflict.
                    let shard =
                        Sharding::default().shard(batch::home(batch::identity(schema, row.key)));
                    _ = lanes[shard.index() % lanes.len()].send(Queued { row, shard, room });
                }
            }
        }
        if let Some(name) = unused_offsets.first().filter(|_| !self.room.is_closed()) {
            self.report(
                Problem::at(1, format!("--field-offset names {name}, but no row has that field")),
                Reason::UnknownField,
            );
        }
        let mut outcome = self.outcome.lock();
        outcome.notes = reader.notes();
        for (name, rows) in reader.left_out() {
            outcome.left_out += rows;
            outcome.notes.push(format!(
                "{} of type {name} left out; `tao import graph` takes all types",
                counted(rows, "row")
            ));
        }
    }
}
