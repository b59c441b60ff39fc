//! Reads the shards that are served here, as fresh as each read demands.
//!
//! A read returns an answer only if no epoch has begun since its tokens were checked. Otherwise:
//!
//! 1. The cache has reached a token's position, so the read goes ahead, and misses.
//! 2. A forced promotion drops the token's write, and the cache follows.
//! 3. The answer comes from the new epoch. It lacks the write, so the token must fail as lost.

use std::sync::Arc;
use std::time::Duration;

use tao_cache::{Now, View};
use tao_coherence::{Fill, ReadThrough};
use tao_model::{Catalog, Event, Reason, Result, Schema, Shard};
use tao_rpc::Deadline;

use super::freshness::Freshness;
use super::request::Read;
use crate::tier::leaders::Leaders;
use crate::tier::state::Tier;

pub struct LocalReader {
    cache: Arc<ReadThrough>,
    tier: Arc<Tier>,
    leaders: Arc<Leaders>,
    freshness: Arc<Freshness>,
}

/// Why an answer cannot be returned yet.
enum Doubt {
    /// An epoch has begun since the tokens were checked.
    Fork,
    /// The shard may be staler than this bound of the object's type.
    Staleness(Option<Duration>),
}

impl LocalReader {
    pub fn new(
        cache: &Arc<ReadThrough>,
        tier: &Arc<Tier>,
        leaders: &Arc<Leaders>,
        freshness: &Arc<Freshness>,
    ) -> Self {
        Self {
            cache: Arc::clone(cache),
            tier: Arc::clone(tier),
            leaders: Arc::clone(leaders),
            freshness: Arc::clone(freshness),
        }
    }

    /// Answers at once if memory holds an answer that is fresh enough. Otherwise returns `None`
    /// without having called `show`.
    #[inline]
    pub fn try_read<R>(
        &self,
        catalog: &Catalog,
        read: &Read,
        now: Now,
        show: impl FnOnce(View<'_>) -> R,
    ) -> Option<R> {
        let local = self.cache.local();
        let forks = local.forks();
        let has_seen = |mark| self.cache.has_reached(mark) && !local.is_lost(mark);
        if !self.tier.served.state(read.shard).is_admitted()
            || !self.is_within(read.shard, read.max_staleness)
            || !read.token_marks().all(has_seen)
        {
            local.count_miss(read.query.item());
            return None;
        }
        let show = |view: View<'_>, _| {
            let is_fresh = self.is_within(read.shard, type_bound(&catalog.schema, &view));
            (is_fresh && local.forks() == forks).then(|| show(view))
        };
        self.cache.try_read(&read.query, now, show)?
    }

    /// Answers a read without tokens, if its shard is assigned here and memory holds an answer that
    /// is fresh enough and that `show` accepts. Otherwise the read is not counted.
    #[inline]
    pub fn try_hit(
        &self,
        catalog: &Catalog,
        read: &Read,
        now: Now,
        show: impl FnOnce(View<'_>) -> bool,
    ) -> bool {
        let state = self.tier.served.state(read.shard);
        let show = |view: View<'_>| {
            self.is_within(read.shard, type_bound(&catalog.schema, &view)) && show(view)
        };
        state.is_assigned()
            && state.is_admitted()
            && self.is_within(read.shard, read.max_staleness)
            && self.cache.try_hit(read.shard, &read.query, now, show)
    }

    pub async fn read<R>(
        &self,
        read: &Read,
        fill: Fill,
        deadline: Deadline,
        mut show: impl FnMut(&Schema, View<'_>) -> R,
    ) -> Result<R> {
        self.admit(read.shard).await?;
        let mut forks = self.reach_tokens(read).await?;
        let mut is_caught_up = self.satisfy(read, read.max_staleness).await?;
        loop {
            // An object's type, and so its staleness bound, is known only after the read. Sample
            // the staleness first, because the shard may advance past the answer meanwhile.
            let staleness = self.freshness.staleness(read.shard);
            let show = |view: View<'_>, _| {
                let schema = &self.cache.catalog().schema;
                let bound = type_bound(schema, &view);
                if !read.at_least.is_empty() && self.cache.local().forks() != forks {
                    Err(Doubt::Fork)
                } else if is_caught_up || bound.is_none_or(|bound| staleness < bound) {
                    Ok(show(schema, view))
                } else {
                    Err(Doubt::Staleness(bound))
                }
            };
            match self.cache.read(&read.query, fill, deadline, show).await? {
                Ok(shown) => return Ok(shown),
                Err(Doubt::Fork) => forks = self.reach_tokens(read).await?,
                Err(Doubt::Staleness(bound)) => is_caught_up = self.satisfy(read, bound).await?,
            }
        }
    }

    async fn admit(&self, shard: Shard) -> Result<()> {
        let restart = async || {
            // A failed-over shard need not be exact: after a follower fails, P2 requires a token.
            let exact = self.tier.served.state(shard).is_assigned();
            let update = self.leaders.restart(self.cache.mark(shard), exact).await?;
            self.cache.apply_acknowledged(&[update]);
            Ok(())
        };
        self.tier.served.admit(shard, restart).await
    }

    /// Catches up with the read's tokens. Returns the cache's fork count from before the check.
    async fn reach_tokens(&self, read: &Read) -> Result<u64> {
        let forks = self.cache.local().forks();
        for mark in read.token_marks() {
            if !self.cache.reach(mark).await? || self.cache.local().is_lost(mark) {
                tracing::debug!(name: Event::TokenLost.into_str(), "a token is lost");
                let message =
                    "at_least has a token of a write that the database does not have; drop it";
                return Err(Reason::TokenLost.because(message));
            }
        }
        Ok(forks)
    }

    /// Makes the shard no staler than `bound`. True if it had to catch up with the database.
    async fn satisfy(&self, read: &Read, bound: Option<Duration>) -> Result<bool> {
        if self.is_within(read.shard, bound) {
            return Ok(false);
        }
        self.cache.catch_up(read.shard).await.map(|()| true).map_err(|error| match bound {
            Some(bound) if !bound.is_zero() && error.reason.is_unreachable() => Reason::TooStale
                .because(format!("this follower may be staler than max_staleness allows: {error}")),
            _ => error,
        })
    }

    #[inline]
    fn is_within(&self, shard: Shard, bound: Option<Duration>) -> bool {
        bound.is_none_or(|bound| self.freshness.staleness(shard) < bound)
    }
}

/// An object's `max_staleness`. An absent object could be of any type, so it gets the strictest.
#[inline]
fn type_bound(schema: &Schema, view: &View<'_>) -> Option<Duration> {
    match view {
        View::Object { object: Some(object), .. } => {
            schema.object_type(object.otype).ok()?.max_staleness
        }
        View::Object { object: None, .. } => {
            schema.object_types().iter().filter_map(|otype| otype.max_staleness).min()
        }
        View::Count(_) | View::Head { .. } | View::Page { .. } => None,
    }
}
