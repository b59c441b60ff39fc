//! Routes a read within the tier: serves it here, or forwards it to the follower for its shard.

use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};

use tao_cache::{Now, View};
use tao_coherence::{Fill, ReadThrough};
use tao_model::{Catalog, Error, Event, Position, Reading, Result, Schema};
use tao_proto::peer;
use tao_proto::peer::{call, reply};
use tao_rpc::{Deadline, trace};
use tao_server::telemetry::metrics::{self, Wait};
use tracing::Instrument;

use super::local::LocalReader;
use super::request::Read;
use crate::tier::map::Destination;
use crate::tier::peer::Peer;
use crate::tier::state::Tier;

/// An owner, its backup and a gutter may all be lost at once.
const MAX_ATTEMPTS: u32 = 4;

pub struct Reader {
    cache: Arc<ReadThrough>,
    tier: Arc<Tier>,
    local: Arc<LocalReader>,
    pub forwarded_reads: AtomicU64,
}

impl Reader {
    pub fn new(cache: &Arc<ReadThrough>, tier: &Arc<Tier>, local: &Arc<LocalReader>) -> Self {
        let (cache, tier, local) = (Arc::clone(cache), Arc::clone(tier), Arc::clone(local));
        Self { cache, tier, local, forwarded_reads: 0.into() }
    }

    pub fn now(&self) -> Now {
        self.cache.now()
    }

    /// Answers at once if this follower's memory can. Otherwise returns `None` without having
    /// called `show`.
    #[inline]
    pub fn try_read<R>(
        &self,
        catalog: &Catalog,
        read: &Read,
        now: Now,
        show: impl FnOnce(View<'_>) -> R,
    ) -> Option<R> {
        match self.tier.destination(read.shard) {
            Destination::Here | Destination::PassThrough => {
                self.local.try_read(catalog, read, now, show)
            }
            Destination::Elsewhere(_) => None,
        }
    }

    pub async fn read<R>(
        &self,
        read: &Read,
        deadline: Deadline,
        show: impl FnMut(&Schema, View<'_>) -> R,
    ) -> Result<R> {
        let (wait, name) = match self.tier.destination(read.shard) {
            Destination::Elsewhere(_) => (Wait::Forward, "forward"),
            Destination::Here | Destination::PassThrough => (Wait::Miss, "miss"),
        };
        let _timer = metrics::time(wait);
        self.read_with_failover(read, deadline, show).instrument(trace::begin(name)).await
    }

    async fn read_with_failover<R>(
        &self,
        read: &Read,
        deadline: Deadline,
        mut show: impl FnMut(&Schema, View<'_>) -> R,
    ) -> Result<R> {
        let (mut destination, mut attempts) = (self.tier.destination(read.shard), 0);
        loop {
            let result =
                deadline.bound(self.read_at(&destination, read, deadline, &mut show)).await;
            attempts += 1;
            if attempts == MAX_ATTEMPTS || !result.as_ref().is_err_and(|it| it.reason.is_outage()) {
                return result;
            }
            destination = match (&destination, self.tier.maps().current.destination(read.shard)) {
                (Destination::Elsewhere(peer), next) if !peer.calls.is_up() => next,
                // The clone here cannot be filled, but the shard's owner may still have the answer.
                (Destination::Here, owner @ Destination::Elsewhere(_)) => owner,
                _ => return result,
            };
        }
    }

    async fn read_at<R>(
        &self,
        destination: &Destination,
        read: &Read,
        deadline: Deadline,
        mut show: impl FnMut(&Schema, View<'_>) -> R,
    ) -> Result<R> {
        let fill = match destination {
            Destination::Elsewhere(peer) => {
                let reading = self.forward(peer, read, deadline).await?;
                let (is_hot, answer) = (reading.hot, Reading::try_from(reading)?.answer);
                return Ok(show(&self.cache.catalog().schema, View::of(&answer, is_hot)));
            }
            _ if read.no_fill => Fill::Nowhere,
            Destination::PassThrough => {
                tracing::trace!(name: Event::ReadPassedThrough.into_str(), "a read passes through to the leader");
                Fill::Upstream
            }
            Destination::Here => {
                self.tier.served.fail_over(read.shard);
                Fill::Everywhere
            }
        };
        self.local.read(read, fill, deadline, show).await
    }

    async fn forward(&self, to: &Peer, read: &Read, deadline: Deadline) -> Result<peer::Reading> {
        self.forwarded_reads.fetch_add(1, Ordering::Relaxed);
        let read = peer::Read {
            query: Some(peer::Fetch::new(&read.query, Position(0), read.no_fill)),
            at_least: read.at_least.iter().map(|position| position.0).collect(),
            max_staleness_us: read.max_staleness.and_then(|it| it.as_micros().try_into().ok()),
        };
        let reply = to.call(call::Kind::Read(read), deadline).await?;
        if let reply::Kind::Reading(reading) = reply {
            Ok(reading)
        } else {
            Err(Error::wrong_reply())
        }
    }
}
