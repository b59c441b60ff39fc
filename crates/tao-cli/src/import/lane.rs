//! A lane sends its share of the rows, a batch at a time. The client retries each row as needed.
//!
//! A lane sorts all its waiting rows by shard. A transaction then locks and updates a few shards
//! instead of hundreds, and its rows lie close together in MySQL's tables.

use std::collections::VecDeque;
use std::sync::atomic::Ordering;

use futures_util::StreamExt;
use futures_util::stream::FuturesUnordered;
use tao_client::{Error, NewAssoc, NewObject, Value};
use tao_files::{Key, Problem, Row};
use tao_model::{Reason, Result, limits, within_bytes};
use tokio::sync::mpsc::UnboundedReceiver;

use super::batch::{self, Queued};
use super::job::{Goal, Job, Pass};

const BATCH_BYTES: usize = 2 << 20;

pub async fn run(pass: &Pass, mut queue: UnboundedReceiver<Queued>) {
    let mut sorted = VecDeque::new();
    loop {
        if sorted.is_empty() {
            let mut waiting = Vec::new();
            if queue.recv_many(&mut waiting, usize::MAX).await == 0 {
                return;
            }
            // The sort is stable, so rows with the same key keep their order.
            waiting.sort_by_key(|queued| queued.shard);
            sorted = waiting.into();
        }
        let waiting = std::iter::from_fn(|| sorted.pop_front()).take(limits::BATCH_OPERATIONS);
        let taken = within_bytes(waiting, BATCH_BYTES, |it| it.room.num_permits());
        let (rows, room): (Vec<_>, Vec<_>) =
            taken.map(|Queued { row, room, .. }| (row, room)).unzip();
        let rows = batch::coalesce(&pass.job, rows).into_iter();
        pass.outcome.lock().repeats += (room.len() - rows.len()) as u64;
        let mut sent: FuturesUnordered<_> =
            rows.map(async |row| (row.line, send(pass, row).await)).collect();
        let mut refused = 0;
        while let Some((line, result)) = sent.next().await {
            let Err(error) = result else { continue };
            // These errors are the cluster's fault. Any other error is the row's fault.
            if error.reason.is_retryable() || error.reason == Reason::StoreFault {
                return pass.fail(error);
            }
            let problem = Problem::at(line, &error);
            let column = if error.reason == Reason::IdTaken {
                Some("id")
            } else {
                error.metadata.get("field").map(String::as_str)
            };
            pass.report(column.into_iter().fold(problem, Problem::in_column), error.reason);
            refused += 1;
        }
        pass.progress.rows.fetch_add((room.len() - refused) as u64, Ordering::Relaxed);
    }
}

async fn send(pass: &Pass, row: Row) -> Result<()> {
    if pass.goal == Goal::Check {
        return pass.rules.check(&row).await;
    }
    let Job { client, schema, if_absent, .. } = &*pass.job;
    let fields = row.fields.into_iter().map(|(name, it)| (name, Value::from_model(it))).collect();
    let (is_new, was_resent) = match row.key {
        Key::Object(id, otype) => {
            let object = NewObject::new(&schema.object_type(otype)?.name).id(id.0);
            let object = row.time.into_iter().fold(object.set_all(fields), NewObject::created_ms);
            // The reply to a replacement does not say whether there was an object, so try an add first.
            match client.write(object.clone()).await {
                Err(error) if error.reason == tao_client::Reason::IdTaken => {
                    pass.rules.check_id(id, otype).await?;
                    (
                        false,
                        !*if_absent
                            && client
                                .write(object.replace())
                                .await
                                .map_err(Error::into_model)?
                                .was_resent,
                    )
                }
                written => (true, written.map_err(Error::into_model)?.was_resent),
            }
        }
        Key::Assoc(key) => {
            let atype = &schema.assoc_type(key.list.atype)?.name;
            let assoc = NewAssoc::new(key.list.id1.0, atype, key.id2.0).set_all(fields);
            let assoc = if *if_absent { assoc.if_absent() } else { assoc };
            let written = client
                .write(row.time.into_iter().fold(assoc, NewAssoc::time))
                .await
                .map_err(Error::into_model)?;
            (written.output.created, written.was_resent)
        }
    };
    let mut outcome = pass.outcome.lock();
    outcome.repeats += u64::from(!is_new);
    outcome.has_repeated |= was_resent;
    Ok(())
}
