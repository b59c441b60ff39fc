//! Sends the follower's cache misses and writes to the leader of each shard.

use std::sync::Arc;

use futures_util::FutureExt;
use tao_coherence::Source;
use tao_model::{
    Cause, Error, Mark, Position, Query, Reading, Result, Scan, Scanned, Shard, Sharding, Update,
};
use tao_proto::peer::{call, reply};
use tao_proto::{peer, updates_within, v1};
use tao_rpc::Deadline;

use super::peer::Peer;
use super::state::Tier;

pub struct Leaders {
    tier: Arc<Tier>,
    pub sharding: Sharding,
}

impl Leaders {
    pub fn new(tier: &Arc<Tier>, sharding: Sharding) -> Self {
        Self { tier: Arc::clone(tier), sharding }
    }

    pub fn leader(&self, shard: Shard) -> Result<Arc<Peer>> {
        self.tier.maps().current.leader(shard, None).cloned().ok_or_else(|| {
            Cause::Connection
                .because("no leader can be reached; retry, with the same request_id for a write")
        })
    }

    /// Calls the shard's leader. If that leader is lost during the call, fails over once.
    pub async fn ask(
        &self,
        shard: Shard,
        call: impl Fn() -> call::Kind,
        deadline: Deadline,
    ) -> Result<reply::Kind> {
        let leader = self.leader(shard)?;
        match leader.call(call(), deadline).await {
            reply if leader.was_lost(&reply) => self.leader(shard)?.call(call(), deadline).await,
            reply => reply,
        }
    }

    /// Sends a write at once, and returns a future of its reply and updates. The write never fails
    /// over, because only the application knows whether it is safe to repeat.
    pub fn write(
        &self,
        shard: Shard,
        call: v1::operation::Call,
        deadline: Deadline,
    ) -> Result<impl Future<Output = Result<(v1::outcome::Reply, Vec<Update>)>> + use<>> {
        let write = call::Kind::Write(v1::Operation { call: Some(call), ..Default::default() });
        let sharding = self.sharding;
        Ok(self.leader(shard)?.call(write, deadline).map(move |reply| {
            let reply::Kind::Written(written) = reply? else {
                return Err(Error::wrong_reply());
            };
            let Some(reply) = written.outcome.and_then(|outcome| outcome.reply) else {
                return Err(Error::wrong_reply());
            };
            Ok((reply, updates_within(written.updates, sharding)?))
        }))
    }

    /// Fetches one update that brings a shard to the database's current position. If that fails and
    /// `exact` is false, settles for the leader's position.
    pub async fn restart(&self, after: Mark, exact: bool) -> Result<Update> {
        match self.send_pull(after, None, true).await {
            Err(_) if !exact => self.send_pull(after, Some(Position(0)), true).await,
            restarted => restarted,
        }
    }

    /// Reads a page of a shard's rows from its primary.
    pub async fn scan(&self, scan: Scan) -> Result<Scanned> {
        match self.ask(scan.shard, || call::Kind::Scan(scan.into()), Deadline::NONE).await? {
            reply::Kind::Scanned(rows) => rows.try_into(),
            _ => Err(Error::wrong_reply()),
        }
    }

    async fn send_pull(
        &self,
        after: Mark,
        until: Option<Position>,
        may_reset: bool,
    ) -> Result<Update> {
        let pull = peer::Pull { after: Some(after.into()), until: until.map(|at| at.0), may_reset };
        match self.ask(after.shard, || call::Kind::Pull(pull), Deadline::NONE).await? {
            reply::Kind::Update(update) => update.within(self.sharding),
            _ => Err(Error::wrong_reply()),
        }
    }
}

#[tonic::async_trait]
impl Source for Leaders {
    async fn fetch(
        &self,
        query: &Query,
        at_least: Position,
        no_fill: bool,
        deadline: Deadline,
    ) -> Result<Reading> {
        let fetch = || call::Kind::Fetch(peer::Fetch::new(query, at_least, no_fill));
        match self.ask(self.sharding.shard(query.item().id()), fetch, deadline).await? {
            reply::Kind::Reading(reading) => reading.try_into(),
            _ => Err(Error::wrong_reply()),
        }
    }

    async fn pull(&self, after: Mark, until: Option<Position>) -> Result<Update> {
        self.send_pull(after, until, false).await
    }

    /// Tells every leader, since any of them may write the shards. Older releases refuse the call.
    async fn report_seen(&self, marks: &[Mark]) {
        let seen = peer::Marks { marks: marks.iter().copied().map(Into::into).collect() };
        let tell =
            |leader: &Arc<Peer>| leader.call(call::Kind::Witness(seen.clone()), Deadline::NONE);
        let told: Vec<_> = self.tier.maps().current.leaders.peers().map(tell).collect();
        futures_util::future::join_all(told).await;
    }
}
