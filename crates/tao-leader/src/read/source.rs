//! The source of the leader's cache: this region's copy of the database if it is fresh enough, and
//! otherwise the region that has the primary.
//!
//! The cache may be ahead of a replica, since it applies this region's writes at once. The feed
//! knows which items have changed since the replica's position, which closes this race:
//!
//! 1. A write through this region is acknowledged at position 8. The replica is at 7.
//! 2. The written item is evicted, and then read again.
//! 3. The replica answers with the old value. The feed has a change to that item after 7, so the
//!    primary's region is asked instead. For any other item, the answer at 7 is also right at 8.

use std::sync::Arc;
use std::time::Duration;

use tao_coherence::Source;
use tao_model::{Cause, Error, Event, Mark, Position, Query, Reading, Result, Update};
use tao_proto::peer;
use tao_proto::peer::{relay, reply};
use tao_rpc::Deadline;

use crate::changelog::feed::Feed;
use crate::replication::role::Role;
use crate::topology::databases::Databases;
use crate::topology::shard_limiter::ShardLimiter;

/// How long a call waits for a shard that is between two databases, and how often it tries again.
pub const MOVING_TIMEOUT: Duration = Duration::from_secs(2);
pub const MOVING_PAUSE: Duration = Duration::from_millis(40);

pub struct DatabaseSource {
    databases: Arc<Databases>,
    feed: Arc<Feed>,
    waiting_reads: ShardLimiter,
}

#[tonic::async_trait]
impl Source for DatabaseSource {
    async fn fetch(
        &self,
        query: &Query,
        at_least: Position,
        no_fill: bool,
        deadline: Deadline,
    ) -> Result<Reading> {
        while_moving(|| self.fetch_once(query, at_least, no_fill, deadline)).await
    }

    async fn pull(&self, after: Mark, until: Option<Position>) -> Result<Update> {
        while_moving(|| self.pull_once(after, until)).await
    }

    async fn report_seen(&self, marks: &[Mark]) {
        self.feed.note_seen(marks);
        marks.iter().for_each(|mark| self.databases.of(mark.shard).activity.note());
    }
}

/// Retries while a shard is moving, until the layout that names its new database has arrived.
async fn while_moving<T, F: Future<Output = Result<T>>>(attempt: impl Fn() -> F) -> Result<T> {
    let deadline = Deadline::after(MOVING_TIMEOUT);
    loop {
        match attempt().await {
            Err(error) if error.is_caused_by(Cause::ShardMoving) && !deadline.has_passed() => {
                tokio::time::sleep(MOVING_PAUSE).await;
            }
            result => return result,
        }
    }
}

impl DatabaseSource {
    pub fn new(databases: &Arc<Databases>, feed: &Arc<Feed>) -> Self {
        let waiting_reads = ShardLimiter::new("reads", databases.sharding());
        Self { databases: Arc::clone(databases), feed: Arc::clone(feed), waiting_reads }
    }

    async fn fetch_once(
        &self,
        query: &Query,
        at_least: Position,
        no_fill: bool,
        deadline: Deadline,
    ) -> Result<Reading> {
        let shard = self.databases.sharding().shard(query.item().id());
        let (_permit, database) =
            (self.waiting_reads.try_acquire(shard)?, self.databases.of(shard));
        let role = database.role();
        if role == Role::Primary {
            return database.readers.read(query, deadline).await;
        }
        let remote = self.databases.remote_primary(&database, shard);
        if role == Role::Replica || (role == Role::Lagging && remote.is_none()) {
            match database.readers.read(query, deadline).await {
                Ok(Reading { answer, position })
                    if self.feed.is_unchanged(query.item(), Mark { shard, position }, at_least) =>
                {
                    if position < at_least {
                        tracing::debug!(name: Event::ReplicaAnswerAccepted.into_str(), "a replica's older answer still holds");
                    }
                    return Ok(Reading { answer, position: position.max(at_least) });
                }
                Ok(_) => {
                    tracing::debug!(name: Event::ReplicaAnswerOutdated.into_str(), "a replica's answer is outdated")
                }
                Err(error) if !error.reason.is_outage() => return Err(error),
                Err(error) if error.is_caused_by(Cause::ShardMoving) && remote.is_none() => {
                    return Err(error);
                }
                Err(_) => {}
            }
        }
        let remote = remote.ok_or_else(|| database.why_not_primary())?;
        let fetch = relay::Kind::Fetch(peer::Fetch::new(query, at_least, no_fill));
        let reply::Kind::Reading(reading) = remote.relay(fetch, Vec::new(), deadline).await? else {
            return Err(Error::wrong_reply());
        };
        reading.try_into()
    }

    async fn pull_once(&self, after: Mark, until: Option<Position>) -> Result<Update> {
        let database = self.databases.of(after.shard);
        let (term, tail) = (database.term(), database.readers.tail(after));
        database.activity.note();
        let local = match (database.role(), until) {
            (Role::Primary, Some(until)) => {
                let update = tail.await?;
                // Only the primary may say that a position does not exist.
                if update.head < until {
                    database.confirm_primary(term).await?;
                }
                Some(update)
            }
            (Role::Primary, None) => {
                Some(tokio::try_join!(tail, database.confirm_primary(term))?.0)
            }
            (Role::Replica | Role::Lagging, Some(until)) => {
                tail.await.ok().filter(|update| update.head >= until)
            }
            (Role::Replica | Role::Lagging, None) | (Role::Unusable, _) => None,
        };
        let update = match local {
            Some(update) => update,
            None => {
                let remote = self.databases.remote_primary(&database, after.shard);
                let remote = remote.ok_or_else(|| database.why_not_primary())?;
                let (after, until) = (Some(after.into()), until.map(|until| until.0));
                let pull = relay::Kind::Pull(peer::Pull { after, until, may_reset: false });
                let reply = remote.relay(pull, Vec::new(), Deadline::NONE).await?;
                let reply::Kind::Update(update) = reply else { return Err(Error::wrong_reply()) };
                update.within(self.databases.sharding())?
            }
        };
        self.feed.record(std::slice::from_ref(&update));
        Ok(update)
    }
}
