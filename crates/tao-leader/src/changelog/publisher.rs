//! Publishes changes to this leader's feed, for followers, and to its cache, for readers.

use std::sync::Arc;
use std::time::Duration;

use futures_util::future::try_join_all;
use tao_coherence::{ReadThrough, Source};
use tao_model::{Event, Mark, Result, Update};
use tao_rpc::Deadline;
use tokio::time::Instant;

use super::feed::Feed;

/// The feed gets every update before the cache does. So the feed is never behind the cache, and a
/// follower that has read an answer can always get the changes up to the answer's position.
pub struct Changelog {
    pub feed: Arc<Feed>,
    pub cache: Arc<ReadThrough>,
    source: Arc<dyn Source>,
}

impl Changelog {
    /// `source` must record what it pulls in the feed.
    pub fn new(feed: Arc<Feed>, cache: Arc<ReadThrough>, source: Arc<dyn Source>) -> Self {
        Self { feed, cache, source }
    }

    /// Publishes a commit to this leader's followers and readers, whether it was local or relayed.
    pub fn publish(&self, updates: Vec<Update>) {
        self.cache.apply_acknowledged(&self.feed.record_own(updates));
    }

    /// Starts shards afresh at the positions in `starts`.
    pub fn reset(&self, starts: &[Update]) {
        self.feed.record(starts);
        self.cache.apply(starts);
    }

    /// Pulls the changes up to `heads`, which cover all writes acknowledged before
    /// `complete_until`. Gives up after `timeout`, so that the caller can check on the database.
    pub async fn follow(&self, heads: &[Mark], complete_until: Option<Instant>, timeout: Duration) {
        let behind = heads.iter().filter(|head| !self.cache.has_reached(**head));
        let pulls = try_join_all(behind.map(|head| self.cache.require(*head)));
        match Deadline::after(timeout).bound(pulls).await {
            Ok(_) => complete_until.into_iter().for_each(|until| self.feed.confirm(heads, until)),
            Err(error) => tracing::debug!("cannot follow the log: {error}"),
        }
    }

    /// The changes after a mark, from the feed if they are recent and from the database otherwise.
    pub async fn changes_after(&self, mark: Mark) -> Result<Update> {
        if let Some(update) = self.feed.after(mark) {
            return Ok(update);
        }
        tracing::debug!(name: Event::SubscriberFellOffFeed.into_str(), "a subscriber has fallen off the feed of shard {}", mark.shard.0);
        self.source.pull(mark, Some(self.feed.start(mark.shard).head)).await
    }
}
