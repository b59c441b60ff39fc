//! Sends a write to the primary of its home shard, here or in another region, and waits until the
//! whole write is durable, inverses included.

use std::collections::BTreeMap;
use std::iter;
use std::sync::Arc;

use futures_util::FutureExt;
use futures_util::future::BoxFuture;
use prost::Message;
use tao_model::{AssocKey, Cause, Error, Id, Mark, Mutation, Result, Token, Update, Write};
use tao_proto::peer::{relay, reply};
use tao_proto::v1::outcome::Reply;
use tao_proto::{peer, routing, updates_within, v1, write};
use tao_rpc::Deadline;

use super::dispatcher::Dispatcher;
use super::plan::Outcome;
use super::task::Task;
use super::writer::Writer;
use crate::changelog::Changelog;
use crate::topology::databases::{Databases, Primary};

#[derive(Clone)]
pub struct Router {
    databases: Arc<Databases>,
    changelog: Arc<Changelog>,
    writer: Arc<Writer>,
    pub dispatcher: Dispatcher,
}

/// The result of a write that reached the database, even if it was refused there.
pub struct Acknowledged {
    pub reply: Reply,
    /// For each of the write's shards, the write's changes, or just the position if it made none.
    pub updates: Vec<Update>,
}

/// A write that is already on its way, whether or not this future is polled.
pub type Writing = BoxFuture<'static, Result<Acknowledged>>;

impl From<Acknowledged> for reply::Kind {
    fn from(Acknowledged { reply, updates }: Acknowledged) -> Self {
        let outcome = Some(v1::Outcome { tag: 0, reply: Some(reply) });
        Self::Written(peer::Written { outcome, updates: updates.iter().map(Into::into).collect() })
    }
}

impl Router {
    pub fn new(databases: &Arc<Databases>, changelog: &Arc<Changelog>) -> Self {
        let writer = Writer::new(databases, changelog);
        let dispatcher =
            Dispatcher { databases: Arc::clone(databases), writer: Arc::clone(&writer) };
        Self {
            databases: Arc::clone(databases),
            changelog: Arc::clone(changelog),
            writer,
            dispatcher,
        }
    }

    pub fn write(&self, operation: v1::Operation, deadline: Deadline) -> Result<Writing> {
        // If every primary is here, the write cannot be relayed, so skip cloning the request.
        if self.databases.placement().databases.iter().all(|it| it.check_primary().is_ok()) {
            return self.write_here(operation, deadline);
        }
        self.route(self.parse(operation.clone())?, relay::Kind::Write(operation), deadline)
    }

    /// As [`Self::write`], but refuses a write whose primary is in another region.
    pub fn write_here(&self, operation: v1::Operation, deadline: Deadline) -> Result<Writing> {
        self.submit(self.parse(operation)?, deadline)
    }

    pub fn reconcile(&self, key: AssocKey) -> Result<Writing> {
        let pair = write::encode_pair(&self.databases.placement().catalog.schema, key)?;
        self.route(self.reconciliation(key)?, relay::Kind::Mend(pair), Deadline::NONE)
    }

    /// As [`Self::reconcile`], but refuses a pair whose primary is in another region.
    pub fn reconcile_here(&self, key: AssocKey, deadline: Deadline) -> Result<Writing> {
        self.submit(self.reconciliation(key)?, deadline)
    }

    fn reconciliation(&self, key: AssocKey) -> Result<Task> {
        let write = Write::of(Mutation::ReconcilePair { key });
        Task::write(write, size_of::<AssocKey>(), &self.databases.placement().catalog)
    }

    fn parse(&self, operation: v1::Operation) -> Result<Task> {
        let (placement, bytes) = (self.databases.placement(), operation.encoded_len());
        // An object that may go on any shard goes on one whose primary is in this region.
        let is_here = |id: &Id| placement.of(placement.catalog.shard(*id)).check_primary().is_ok();
        let anywhere =
            || iter::repeat_with(|| Id(rand::random())).take(32).find(is_here).unwrap_or(Id(0));
        let call = operation.call.ok_or_else(write::not_a_write)?;
        let write = write::parse(call, &placement.catalog, anywhere, rand::random())?;
        Task::write(write, bytes, &placement.catalog)
    }

    /// `call` is the form in which the task travels if its primary is in another region.
    fn route(&self, task: Task, call: relay::Kind, deadline: Deadline) -> Result<Writing> {
        let Primary::Remote(remote) = self.databases.primary_of_shard(task.home)? else {
            return self.submit(task, deadline);
        };
        let changelog = Arc::clone(&self.changelog);
        let shards = task.shards.iter().copied().chain(task.far_route().map(|route| route.to));
        let sent =
            remote.relay(call, shards.map(|it| changelog.cache.mark(it)).collect(), deadline);
        let acknowledged = async move {
            let reply::Kind::Written(written) = sent.await? else {
                return Err(Error::wrong_reply());
            };
            let reply = written.outcome.and_then(|it| it.reply).ok_or_else(Error::wrong_reply)?;
            let updates = updates_within(written.updates, changelog.cache.catalog().sharding)?;
            changelog.publish(updates.clone());
            Ok(Acknowledged { reply, updates })
        };
        Ok(acknowledged.boxed())
    }

    fn submit(&self, task: Task, deadline: Deadline) -> Result<Writing> {
        // Do not write one side of a pair while the other side is known to be unwritable.
        if let Some(route) = task.far_route() {
            self.databases.primary_of_shard(route.to)?;
        }
        let (dispatcher, cluster) =
            (self.dispatcher.clone(), self.changelog.cache.catalog().cluster);
        let reply = self.writer.submit(task, deadline)?;
        let acknowledged = async move {
            let committed = reply.wait().await?;
            let (Outcome::Reply(mut reply), mut updates) = (committed.outcome, committed.updates)
            else {
                return Err(Error::wrong_reply());
            };
            let Some(sent) = committed.sent else { return Ok(Acknowledged { reply, updates }) };
            let delivered = dispatcher.complete(sent).await.map_err(|error| {
                Cause::PartlyApplied.because(format!(
                    "the inverse is not written yet, but will be; retry with the same request_id: {error}"
                ))
            })?;
            updates.extend(delivered.updates);
            if let Some(token) = routing::token_of(&mut reply) {
                *token = Token { cluster, marks: last_marks(&updates) }.encode();
            }
            Ok(Acknowledged { reply, updates })
        };
        Ok(acknowledged.boxed())
    }
}

/// The last position of each shard. `updates` must be in the order in which they were committed.
fn last_marks(updates: &[Update]) -> Vec<Mark> {
    let by_shard: BTreeMap<_, _> = updates.iter().map(|u| (u.shard, u.head_mark())).collect();
    by_shard.into_values().collect()
}
