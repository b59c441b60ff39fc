//! Keeps a follower joined to one leader: describe, subscribe, exchange; and again after a break.

use std::convert::Infallible;
use std::sync::Arc;
use std::sync::atomic::Ordering;
use std::time::Duration;

use tao_link::{Channel, Health, Network, lost, next_message};
use tao_model::{Address, Catalog, Reason, Result, Shard, Update};
use tao_proto::peer::leader_service_client::LeaderServiceClient;
use tao_proto::{PEER_MESSAGE_BYTES, peer, updates_within};
use tokio::sync::mpsc;
use tokio::time::{Instant, sleep_until};
use tokio_stream::wrappers::ReceiverStream;
use tonic::Streaming;

use super::Link;
use crate::graph::Graph;

const PROBE_INTERVAL: Duration = Duration::from_millis(100);

type Client = LeaderServiceClient<Channel>;

pub async fn follow(graph: Arc<Graph>, link: Arc<Link>) {
    link.calls.keep_up(&link.address, || session(&graph, &link)).await;
}

async fn session(graph: &Graph, link: &Link) -> Result<Infallible> {
    let patience = || graph.membership.patience(graph.maps().current.leaders.len());
    let (subscription, replies) =
        link.calls.unless_silent(patience() * 3, join(graph, link)).await?;
    tokio::select! {
        ended = subscription.run() => ended,
        ended = link.run_exchange(replies, patience, Default::default, |_, _| Ok(())) => ended,
    }
}

async fn join<'a>(
    graph: &'a Graph,
    link: &'a Link,
) -> Result<(Subscription<'a>, Streaming<peer::ExchangeResponse>)> {
    // Each stream has a connection of its own, so that neither can hold up the other.
    let mut client = connect(&graph.membership.network, &link.address).await?;
    let (catalog, _) = describe(&mut client).await?;
    let cluster = graph.mirror.catalog().cluster;
    if catalog.cluster != cluster {
        return Err(
            Reason::Unreachable.because("it leads another cluster than the one cached here")
        );
    }
    // A restored database may have an older catalog, and that is the one in force. At a link's first
    // attempt, an older one only means that this leader has yet to read the newest.
    let is_only_leader = !graph.maps().current.leaders.links().any(|other| other.calls.is_up());
    graph.adopt_catalog(catalog, is_only_leader && link.calls.health() != Health::Untried);

    let (probes, outgoing) = mpsc::channel(1);
    let mut prober = Prober { graph, link, probes, shards: None, sent_at: Instant::now() };
    prober.probe();
    let subscribed = client.subscribe(link.request(cluster, ReceiverStream::new(outgoing))?).await;
    let changes = subscribed.map_err(lost)?.into_inner();
    let mut subscription = Subscription { prober, changes, is_answered: false };
    // From now on the leader knows our positions, and writes nothing that would reuse one.
    let first = next_message(&mut subscription.changes).await?;
    subscription.take(first)?;

    let mut client = connect(&graph.membership.network, &link.address).await?;
    let exchange = client.exchange(link.request(cluster, link.open_exchange())?).await;
    Ok((subscription, exchange.map_err(lost)?.into_inner()))
}

pub async fn connect(network: &Network, leader: &Address) -> Result<Client> {
    Ok(Client::new(network.connect(leader).await?).max_decoding_message_size(PEER_MESSAGE_BYTES))
}

/// The leader's catalog, and the resets from which an empty cache can start.
pub async fn describe(client: &mut Client) -> Result<(Catalog, Vec<Update>)> {
    let description = client.describe(peer::DescribeRequest {}).await.map_err(lost)?.into_inner();
    let catalog = Catalog::try_from(description.catalog.unwrap_or_default())?;
    let starts = updates_within(description.starts, catalog.sharding)?;
    Ok((catalog, starts))
}

struct Subscription<'a> {
    prober: Prober<'a>,
    changes: Streaming<peer::SubscribeResponse>,
    is_answered: bool,
}

impl Subscription<'_> {
    async fn run(mut self) -> Result<Infallible> {
        loop {
            tokio::select! {
                message = next_message(&mut self.changes) => self.take(message?)?,
                () = sleep_until(self.prober.sent_at + PROBE_INTERVAL), if self.is_answered => {
                    self.is_answered = false;
                    self.prober.probe();
                }
            }
        }
    }

    fn take(&mut self, message: peer::SubscribeResponse) -> Result<()> {
        let Prober { graph, link, shards, sent_at, .. } = &self.prober;
        let updates = updates_within(message.updates, graph.mirror.catalog().sharding)?;
        graph.mirror.apply(&updates);
        let changes = updates.iter().map(|update| update.changes().len() as u64).sum();
        graph.streamed_changes.fetch_add(changes, Ordering::Relaxed);

        let Some(answer) = message.answer else { return Ok(()) };
        link.state.streamed_shards.store(answer.ages_ms.len() as u32, Ordering::Relaxed);
        for (shard, age_ms) in shards.iter().flatten().zip(answer.ages_ms) {
            if age_ms != u32::MAX {
                let age = Duration::from_millis(age_ms.into());
                graph.mirror.source().freshness.confirm(*shard, *sent_at, age);
            }
        }
        if let Some(catalog) = answer.catalog {
            graph.adopt_catalog(catalog.try_into()?, false);
        }
        self.is_answered = true;
        Ok(())
    }
}

struct Prober<'a> {
    graph: &'a Graph,
    link: &'a Link,
    probes: mpsc::Sender<peer::SubscribeRequest>,
    /// Those that the leader was last asked for.
    shards: Option<Vec<Shard>>,
    sent_at: Instant,
}

impl Prober<'_> {
    /// Asks for the shards that are served here and that this leader leads, or stands in for.
    fn probe(&mut self) {
        let Graph { mirror, serving, .. } = self.graph;
        let (catalog, maps) = (mirror.catalog(), self.graph.maps());
        let is_wanted = |shard: &Shard| {
            serving.state(*shard).is_admitted()
                && maps
                    .current
                    .leader(*shard, Some(self.link))
                    .is_some_and(|it| it.address == self.link.address)
        };
        let shards: Vec<_> = catalog.sharding.shards().filter(is_wanted).collect();
        let wanted = (self.shards.as_ref() != Some(&shards)).then(|| peer::Marks {
            marks: shards.iter().map(|shard| mirror.mark(*shard).into()).collect(),
        });
        (self.shards, self.sent_at) = (Some(shards), Instant::now());
        // There is room, since the last probe has been answered; or else the stream has broken.
        _ = self
            .probes
            .try_send(peer::SubscribeRequest { wanted, catalog_version: catalog.version });
    }
}
