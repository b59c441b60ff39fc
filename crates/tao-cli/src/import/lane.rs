//! Sends one share of the rows, a batch at a time, and again while the cluster cannot take them.

use std::sync::atomic::Ordering;
use std::time::Duration;

use tao_files::{Key, Problem};
use tao_link::{Backoff, Deadline};
use tao_model::{Error, Reason, Result, limits, within_bytes};
use tao_proto::v1;
use tao_proto::v1::operation::Call;
use tao_proto::v1::outcome::Reply;
use tokio::sync::mpsc::UnboundedReceiver;

use super::batch::{self, Queued};
use super::pass::{Goal, Pass};
use crate::exit;
use crate::remote::try_answer;

const BATCH_BYTES: usize = 2 << 20;
/// How long the cluster may fail to take a batch: enough for a restart or a promotion.
const PATIENCE: Duration = Duration::from_mins(1);

/// A row's call, and what is needed to tell of its failure.
struct Sent {
    line: u64,
    key: Key,
    call: Call,
}

pub async fn run(pass: &Pass, mut queue: UnboundedReceiver<Queued>) {
    while let Some(first) = queue.recv().await {
        let waiting = [first].into_iter().chain(std::iter::from_fn(|| queue.try_recv().ok()));
        let taken = within_bytes(waiting.take(limits::BATCH_OPERATIONS), BATCH_BYTES, |it| {
            it.room.num_permits()
        });
        let (rows, room): (Vec<_>, Vec<_>) = taken.map(|Queued { row, room }| (row, room)).unzip();
        let to_send = batch::coalesce(&pass.job.schema, rows).into_iter().map(|row| {
            let (line, key) = (row.line, row.key);
            let call = match pass.goal {
                Goal::Check => batch::look_up(&row),
                Goal::Write => batch::write(&pass.job.schema, row)?,
            };
            Ok(Sent { line, key, call })
        });
        match async { send(pass, to_send.collect::<Result<_>>()?).await }.await {
            Ok(refused) => {
                _ = pass.progress.rows.fetch_add((room.len() - refused) as u64, Ordering::Relaxed)
            }
            Err(error) => return pass.fail(error),
        }
    }
}

/// Returns how many rows were refused.
async fn send(pass: &Pass, mut open: Vec<Sent>) -> Result<usize> {
    let (deadline, mut backoff, mut refused) = (Deadline::after(PATIENCE), Backoff::default(), 0);
    while !open.is_empty() {
        let operations = open
            .iter()
            .map(|sent| v1::Operation { call: Some(sent.call.clone()), ..Default::default() });
        let mut trouble = None;
        match try_answer(
            pass.job.remote.graph().batch(v1::BatchRequest { operations: operations.collect() }),
        )
        .await
        {
            Err(error) => trouble = Some(error),
            Ok(response) => {
                let mut replies = response.outcomes.into_iter().map(|outcome| outcome.reply);
                open.retain(|sent| match verdict(pass, sent, replies.next().flatten()) {
                    Ok(()) => false,
                    // The reply was full of other objects.
                    Err(error)
                        if error.reason == Reason::ReplyTooLarge && !deadline.has_passed() =>
                    {
                        true
                    }
                    Err(error)
                        if exit::may_pass(error.reason) || error.reason == Reason::StoreFault =>
                    {
                        trouble = Some(error);
                        true
                    }
                    Err(error) => {
                        refused += 1;
                        pass.report(problem(sent, &error), error.reason);
                        false
                    }
                });
            }
        }
        match trouble {
            Some(error) if deadline.has_passed() || !exit::may_pass(error.reason) => {
                return Err(error);
            }
            Some(error) => {
                pass.outcome.lock().has_repeated |= error.reason != Reason::Overloaded;
                tokio::time::sleep(backoff.pause(error.retry_after)).await;
            }
            None => {}
        }
    }
    Ok(refused)
}

fn verdict(pass: &Pass, sent: &Sent, reply: Option<Reply>) -> Result<()> {
    match (reply, sent.key) {
        (None, _) => tao_node::unexpected(),
        (Some(Reply::Error(error)), _) => match Error::from(error) {
            error if error.reason == Reason::NoObject => Ok(()),
            error => Err(error),
        },
        (
            Some(Reply::ObjGet(v1::ObjGetResponse { object: Some(holder), .. })),
            Key::Object(id, otype),
        ) if holder.otype != pass.job.schema.object_type(otype)?.name => Err(Reason::IdTaken
            .because(format!("id {id} is taken by an object of type {}", holder.otype))),
        _ => Ok(()),
    }
}

fn problem(sent: &Sent, error: &Error) -> Problem {
    if error.reason != Reason::IdTaken {
        return Problem::at(sent.line, error);
    }
    let cause = error.message.split(';').next().unwrap_or_default();
    let remedy = "ids are unique across types, so give --id-offset, and the same as --id1-offset or --id2-offset for associations";
    Problem::at(sent.line, format!("{cause}; {remedy}")).in_column("id")
}
