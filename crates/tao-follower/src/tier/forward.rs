//! What a follower sends to its neighbours: reads of their shards, and word of writes to them.

use std::sync::Arc;
use std::sync::atomic::Ordering;

use futures_util::future::try_join_all;
use tao_link::Deadline;
use tao_model::{Answer, Position, Reading, Reason, Result, Update};
use tao_proto::peer;
use tao_proto::peer::{call, reply};

use super::Place;
use crate::graph::Graph;
use crate::link::{Link, unexpected};
use crate::read::Read;

impl Graph {
    /// The answer, and whether it is a hot object.
    pub async fn forward(
        &self,
        link: &Link,
        read: &Read,
        deadline: Deadline,
    ) -> Result<(Answer, bool)> {
        self.forwarded_reads.fetch_add(1, Ordering::Relaxed);
        let read = peer::Read {
            query: Some(peer::Fetch::new(&read.query, Position(0), read.no_fill)),
            at_least: read.at_least.iter().map(|position| position.0).collect(),
            max_staleness_us: read
                .max_staleness
                .and_then(|bound| bound.as_micros().try_into().ok()),
        };
        let reply::Kind::Reading(reading) = link.call(call::Kind::Read(read), deadline).await?
        else {
            return unexpected();
        };
        let is_hot = reading.hot;
        Ok((Reading::try_from(reading)?.answer, is_hot))
    }

    /// Returns once every follower of the tier that serves one of the shards has heard, or is down.
    pub async fn spread(&self, updates: &[Update]) -> Result<()> {
        let maps = Arc::clone(&self.maps());
        let mut servers: Vec<Arc<Link>> = Vec::new();
        for place in maps.both().flat_map(|map| updates.iter().map(|u| map.place(u.shard))) {
            if let Place::Elsewhere(link) = place
                && !servers.iter().any(|known| Arc::ptr_eq(known, &link))
            {
                servers.push(link);
            }
        }
        // Only a shard's owner knows for certain whether it has clones.
        let answers = try_join_all(servers.iter().map(|link| tell(link, updates))).await?;
        if answers.contains(&true) || !self.cloned_among(updates).shards.is_empty() {
            let others = maps.current.followers.links().filter(|link| {
                link.calls.is_up() && !servers.iter().any(|told| Arc::ptr_eq(told, link))
            });
            try_join_all(others.map(|link| tell(link, updates))).await?;
        }
        Ok(())
    }

    pub(super) fn cloned_among(&self, updates: &[Update]) -> peer::HotShards {
        let hot = self.hot.lock();
        let cloned = updates.iter().filter(|update| hot.may_have_clones(update.shard));
        peer::HotShards { shards: cloned.map(|update| update.shard.0.into()).collect() }
    }
}

/// True if the follower says that one of the shards is cloned.
async fn tell(link: &Link, updates: &[Update]) -> Result<bool> {
    let sync = peer::Sync { updates: updates.iter().map(Into::into).collect() };
    match link.call(call::Kind::Sync(sync), Deadline::NONE).await {
        Ok(reply::Kind::HotShards(cloned)) => Ok(!cloned.shards.is_empty()),
        Ok(_) => unexpected(),
        reply if link.was_lost(&reply) => Ok(false),
        Err(error) => Err(Reason::Unreachable.because(format!(
            "the write is stored, but a follower has not heard; retry with the same request_id: {error}"
        ))),
    }
}
