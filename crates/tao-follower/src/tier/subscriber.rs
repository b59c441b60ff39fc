//! Follows the leaders' streams of changes. With each leader it calls `Describe`, `Subscribe` and
//! `Exchange` in turn, and it starts again when either stream breaks.
//!
//! Ten times a second, the subscriber sends the leader a **progress request** that names the shards
//! it wants. The answer tells how stale each shard is, without comparing clocks.

use std::convert::Infallible;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};
use std::time::Duration;

use parking_lot::Mutex;
use tao_coherence::ReadThrough;
use tao_model::{Catalog, Cause, Result, Shard};
use tao_proto::{peer, updates_within};
use tao_rpc::{Health, connection_error, next_message};
use tokio::sync::mpsc;
use tokio::time::{Instant, sleep_until};
use tokio_stream::wrappers::ReceiverStream;
use tonic::Streaming;

use super::discovery::{connect, describe};
use super::peer::Peer;
use super::state::Tier;
use crate::read::freshness::Freshness;

const PROGRESS_INTERVAL: Duration = Duration::from_millis(100);

pub struct Subscriber {
    cache: Arc<ReadThrough>,
    tier: Arc<Tier>,
    freshness: Arc<Freshness>,
    pub streamed_changes: AtomicU64,
    adopting_catalog: Mutex<()>,
}

/// The state of the subscription to one leader.
struct Subscription<'a> {
    subscriber: &'a Subscriber,
    leader: &'a Peer,
    requests: mpsc::Sender<peer::SubscribeRequest>,
    /// The shards that the last progress request named.
    shards: Option<Vec<Shard>>,
    requested_at: Instant,
    is_answered: bool,
}

impl Subscriber {
    pub fn new(cache: &Arc<ReadThrough>, tier: &Arc<Tier>, freshness: &Arc<Freshness>) -> Self {
        let (cache, tier, freshness) = (Arc::clone(cache), Arc::clone(tier), Arc::clone(freshness));
        Self {
            cache,
            tier,
            freshness,
            streamed_changes: 0.into(),
            adopting_catalog: Mutex::new(()),
        }
    }

    pub async fn follow(self: Arc<Self>, leader: Arc<Peer>) {
        leader.calls.stay_connected(&leader.address, || self.session(&leader)).await;
    }

    async fn session(&self, leader: &Peer) -> Result<Infallible> {
        let timeout =
            || self.tier.membership.silence_timeout(self.tier.maps().current.leaders.len());
        // Each stream has a connection of its own, so that neither can hold up the other.
        let open = async {
            let subscribed = self.subscribe(leader).await?;
            let (network, cluster) = (&self.tier.membership.network, self.cache.catalog().cluster);
            Ok((subscribed, leader.open_exchange(network, cluster).await?))
        };
        let ((subscription, changes), replies) =
            leader.calls.unless_silent(timeout() * 3, open).await?;
        tokio::select! {
            ended = subscription.run(changes) => ended,
            ended = leader.run_exchange(replies, timeout, Default::default, |_, _| Ok(())) => ended,
        }
    }

    async fn subscribe<'a>(
        &'a self,
        leader: &'a Peer,
    ) -> Result<(Subscription<'a>, Streaming<peer::SubscribeResponse>)> {
        let mut client = connect(&self.tier.membership.network, &leader.address).await?;
        let (catalog, _) = describe(&mut client).await?;
        let cluster = self.cache.catalog().cluster;
        if catalog.cluster != cluster {
            return Err(
                Cause::WrongServer.because("it leads another cluster than the one cached here")
            );
        }
        // After a restore, the database's older catalog must replace the cached one. But on the
        // first attempt to reach a leader, an older catalog only means that the leader lags.
        let is_only_leader = !self.tier.maps().current.leaders.peers().any(|it| it.calls.is_up());
        self.adopt_catalog(catalog, is_only_leader && leader.calls.health() != Health::Untried);

        let (requests, outgoing) = mpsc::channel(1);
        let (shards, requested_at) = (None, Instant::now());
        let mut subscription = Subscription {
            subscriber: self,
            leader,
            requests,
            shards,
            requested_at,
            is_answered: false,
        };
        subscription.request_progress();
        let subscribed = client.subscribe(leader.request(cluster, ReceiverStream::new(outgoing))?);
        let mut changes = subscribed.await.map_err(connection_error)?.into_inner();
        // Once the leader has answered, it knows this cache's positions and will never reuse them.
        subscription.receive(next_message(&mut changes).await?)?;
        Ok((subscription, changes))
    }

    fn adopt_catalog(&self, catalog: Catalog, may_be_older: bool) {
        let _adopting = self.adopting_catalog.lock();
        if may_be_older || catalog.version > self.cache.catalog().version {
            self.cache.set_catalog(catalog);
        }
    }
}

impl Subscription<'_> {
    async fn run(mut self, mut changes: Streaming<peer::SubscribeResponse>) -> Result<Infallible> {
        loop {
            tokio::select! {
                message = next_message(&mut changes) => self.receive(message?)?,
                () = sleep_until(self.requested_at + PROGRESS_INTERVAL), if self.is_answered => {
                    self.request_progress();
                }
            }
        }
    }

    fn receive(&mut self, message: peer::SubscribeResponse) -> Result<()> {
        let Subscriber { cache, freshness, streamed_changes, .. } = self.subscriber;
        let updates = updates_within(message.updates, cache.catalog().sharding)?;
        cache.apply(&updates);
        let changes = updates.iter().map(|update| update.changes().len() as u64).sum();
        streamed_changes.fetch_add(changes, Ordering::Relaxed);

        let Some(answer) = message.answer else { return Ok(()) };
        self.leader.state.streamed_shards.store(answer.ages_ms.len() as u32, Ordering::Relaxed);
        for (shard, age_ms) in self.shards.iter().flatten().zip(answer.ages_ms) {
            if age_ms != tao_proto::UNKNOWN_AGE_MS {
                freshness.confirm(*shard, self.requested_at, Duration::from_millis(age_ms.into()));
            }
        }
        if let Some(catalog) = answer.catalog {
            self.subscriber.adopt_catalog(catalog.try_into()?, false);
        }
        self.is_answered = true;
        Ok(())
    }

    /// Asks for the shards that are served here and that this leader owns or has taken over.
    fn request_progress(&mut self) {
        let Subscriber { cache, tier, .. } = self.subscriber;
        let (catalog, maps) = (cache.catalog(), tier.maps());
        let is_wanted = |shard: &Shard| {
            let leader = || maps.current.leader(*shard, Some(self.leader));
            tier.served.state(*shard).is_admitted()
                && leader().is_some_and(|it| it.address == self.leader.address)
        };
        let shards: Vec<_> = catalog.sharding.shards().filter(is_wanted).collect();
        let wanted = (self.shards.as_ref() != Some(&shards)).then(|| peer::Marks {
            marks: shards.iter().map(|shard| cache.mark(*shard).into()).collect(),
        });
        (self.shards, self.requested_at, self.is_answered) = (Some(shards), Instant::now(), false);
        // The last request has been answered, so this fails only if the stream has broken.
        _ = self
            .requests
            .try_send(peer::SubscribeRequest { wanted, catalog_version: catalog.version });
    }
}
