//! Sends a write to the primary of its home shard, here or in another region, and waits until the
//! whole write is durable, inverses included.

use std::iter;
use std::sync::Arc;
use std::time::Duration;

use futures_util::FutureExt;
use prost::Message;
use tao_model::{AssocKey, Catalog, Error, Id, Mutation, Result, Write};
use tao_proto::peer::{relay, reply};
use tao_proto::v1::outcome::Reply;
use tao_proto::{updates_within, v1, write};
use tao_rpc::Deadline;

use super::acknowledged::{Acknowledged, Writing};
use super::commit::coordinator;
use super::commit::executor::{Executed, Executor};
use super::commit::phase::{Phase, Proposal};
use super::dispatcher::Dispatcher;
use super::outcome::{NEEDED_SCHEMA, Outcome};
use super::task::{self, Task};
use super::writer::Writer;
use crate::changelog::Changelog;
use crate::topology::databases::{Databases, Primary};

/// A larger write is not copied in case it meets a schema barrier. Its caller then has to retry.
const MAX_REPEATED_BYTES: usize = 128 << 10;
const SCHEMA_WAIT: Duration = Duration::from_secs(6);
const SCHEMA_POLL: Duration = Duration::from_millis(20);

#[derive(Clone)]
pub struct Router {
    databases: Arc<Databases>,
    changelog: Arc<Changelog>,
    pub executor: Arc<Executor>,
}

struct Parsed {
    write: Arc<Write>,
    /// The size of the request.
    bytes: usize,
    catalog: Arc<Catalog>,
    is_plain: bool,
}

impl Parsed {
    fn new(write: Write, bytes: usize, catalog: &Arc<Catalog>) -> Self {
        let is_plain = task::is_plain(&write, catalog);
        Self { write: Arc::new(write), bytes, catalog: Arc::clone(catalog), is_plain }
    }

    fn proposal(&self, databases: &Databases) -> Result<Proposal> {
        let now_us = databases.placement().catalog_database().clock.unix_us();
        let request = (Arc::clone(&self.write), self.bytes);
        Proposal::new(request, self.catalog.schema_version(), &self.catalog, now_us)
    }
}

impl Router {
    pub fn new(databases: &Arc<Databases>, changelog: &Arc<Changelog>) -> Self {
        let dispatcher = Dispatcher {
            databases: Arc::clone(databases),
            writer: Writer::new(databases, changelog),
        };
        let (databases, changelog) = (Arc::clone(databases), Arc::clone(changelog));
        let executor = Executor {
            databases: Arc::clone(&databases),
            changelog: Arc::clone(&changelog),
            dispatcher,
        };
        Self { databases, changelog, executor: Arc::new(executor) }
    }

    /// A write that meets a schema barrier is made again under the new schema, so that changing a
    /// schema fails no call.
    pub fn write(&self, operation: v1::Operation, deadline: Deadline) -> Result<Writing> {
        let spare = (operation.encoded_len() <= MAX_REPEATED_BYTES).then(|| operation.clone());
        let (writing, router) = (self.write_once(operation, deadline)?, self.clone());
        Ok(Box::pin(async move {
            let (mut acknowledged, mut give_up) = (writing.await?, None);
            // A leader in another region may get the schema later than this one, so once is not enough.
            while let Reply::Error(error) = &acknowledged.reply
                && let Some(version) =
                    error.metadata.get(NEEDED_SCHEMA).and_then(|it| it.parse().ok())
                && let Some(operation) = &spare
                && let give_up =
                    *give_up.get_or_insert(deadline.earlier(Deadline::after(SCHEMA_WAIT)))
                && router.wait_for_schema(version, give_up).await
            {
                acknowledged = router.write_once(operation.clone(), deadline)?.await?;
            }
            Ok(acknowledged)
        }))
    }

    /// Pauses at least once. Returns false if the schema does not arrive in time.
    async fn wait_for_schema(&self, version: u64, deadline: Deadline) -> bool {
        while !deadline.has_passed() {
            tokio::time::sleep(SCHEMA_POLL).await;
            if self.databases.placement().catalog.schema_version() >= version {
                return true;
            }
        }
        false
    }

    /// Makes a job's write, which was planned under `catalog`. Its home's primary must be here.
    pub async fn write_for_job(&self, write: Write, catalog: &Arc<Catalog>) -> Result<()> {
        let bytes = write.mutations.len() * size_of::<Mutation>();
        let parsed = Parsed::new(write, bytes, catalog);
        let reply = self.submit(parsed, Deadline::NONE)?.await?.reply;
        if let Reply::Error(error) = reply { Err(error.into()) } else { Ok(()) }
    }

    fn write_once(&self, operation: v1::Operation, deadline: Deadline) -> Result<Writing> {
        let placement = self.databases.placement();
        // If every primary is in this region, nothing is relayed, so skip cloning the request.
        if placement
            .databases
            .iter()
            .all(|it| it.check_primary().is_ok() && !placement.is_far_from(it))
        {
            return self.write_here(operation, deadline);
        }
        self.route(self.parse(operation.clone())?, relay::Kind::Write(operation), deadline)
    }

    /// As [`Self::write`], but never relays the write as a whole.
    pub fn write_here(&self, operation: v1::Operation, deadline: Deadline) -> Result<Writing> {
        self.submit(self.parse(operation)?, deadline)
    }

    pub fn reconcile(&self, key: AssocKey) -> Result<Writing> {
        let pair = write::encode_pair(&self.databases.placement().catalog.schema, key)?;
        self.route(self.reconciliation(key), relay::Kind::Mend(pair), Deadline::NONE)
    }

    /// As [`Self::reconcile`], but refuses a pair whose primary is in another region.
    pub fn reconcile_here(&self, key: AssocKey, deadline: Deadline) -> Result<Writing> {
        self.submit(self.reconciliation(key), deadline)
    }

    fn reconciliation(&self, key: AssocKey) -> Parsed {
        let write = Write::of(Mutation::ReconcilePair { key });
        Parsed::new(write, size_of::<AssocKey>(), &self.databases.placement().catalog)
    }

    fn parse(&self, operation: v1::Operation) -> Result<Parsed> {
        let (placement, bytes) = (self.databases.placement(), operation.encoded_len());
        // An object that may go on any shard goes on one whose primary is in this region.
        let is_here = |id: &Id| placement.of(placement.catalog.shard(*id)).check_primary().is_ok();
        let anywhere =
            || iter::repeat_with(|| Id(rand::random())).take(32).find(is_here).unwrap_or(Id(0));
        let call = operation.call.ok_or_else(write::not_a_write)?;
        let write = write::parse(call, &placement.catalog, anywhere, rand::random())?;
        Ok(Parsed::new(write, bytes, &placement.catalog))
    }

    /// `call` is the form in which the write travels if its primary is in another region.
    fn route(&self, parsed: Parsed, call: relay::Kind, deadline: Deadline) -> Result<Writing> {
        let Parsed { write, catalog, is_plain, .. } = &parsed;
        let home = catalog.shard(write.home(&catalog.schema));
        let primary = if *is_plain {
            self.databases.primary_of_shard(home)
        } else {
            self.databases.nearest_primary(home)
        };
        let Primary::Remote(remote) = primary? else {
            return self.submit(parsed, deadline);
        };
        let shards = tao_model::Footprint::of(write, &catalog.schema).shards(catalog);
        // From here, such a commit crosses regions once. From its home, it would come back twice.
        if !is_plain && shards.iter().any(|shard| self.databases.is_nearest_primary(*shard)) {
            return self.submit(parsed, deadline);
        }
        let changelog = Arc::clone(&self.changelog);
        let sent = remote.relay(
            call,
            shards.into_iter().map(|it| changelog.cache.mark(it)).collect(),
            deadline,
        );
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

    /// Tries the write as one task if it can be one. Only a write that needs more gets a coordinator.
    fn submit(&self, parsed: Parsed, deadline: Deadline) -> Result<Writing> {
        let Parsed { write, bytes, catalog, is_plain } = &parsed;
        let task = if *is_plain {
            Task::write(Arc::clone(write), *bytes, catalog)
        } else {
            let proposal = parsed.proposal(&self.databases)?;
            let deciding = self.databases.of(proposal.owner.attempt.home);
            let is_near = |shard| self.databases.placement().holds(&deciding, shard);
            if !proposal.footprint.shards(catalog).into_iter().all(is_near)
                || !self.databases.is_nearest_primary(proposal.owner.attempt.home)
            {
                return Ok(coordinator::start(&self.executor, proposal, None, deadline));
            }
            Task::phase(Phase::Decide(proposal), catalog).ok_or_else(Error::wrong_reply)?
        };
        // Do not write one side of a pair while the other side is known to be unwritable.
        if let Some(route) = task.far_route() {
            self.databases.primary_of_shard(route.to)?;
        }
        let (executing, executor) =
            (self.executor.submit(task, deadline)?, Arc::clone(&self.executor));
        Ok(Box::pin(async move {
            let Executed { outcome, updates } = executing.await.map_err(coordinator::too_large)?;
            if let Outcome::Reply(reply) = outcome {
                return Ok(Acknowledged { reply, updates });
            }
            // The other possible outcome is a replay, which the coordinator gets again and completes.
            let obstacle =
                if let Outcome::Blocked(obstacle) = outcome { Some(obstacle) } else { None };
            coordinator::start(&executor, parsed.proposal(&executor.databases)?, obstacle, deadline)
                .await
        }))
    }
}
