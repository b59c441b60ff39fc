//! Keeps the follower joined to its leader: describe, subscribe, exchange; and again after a break.

use std::convert::Infallible;
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, anyhow, ensure};
use tao_model::{Catalog, Sharding, Update};
use tao_node::Mirror;
use tao_proto::peer::leader_service_client::LeaderServiceClient;
use tao_proto::{CLUSTER_HEADER, PEER_MESSAGE_BYTES, peer};
use tokio::sync::mpsc;
use tokio::time::{Instant, sleep, timeout};
use tokio_stream::wrappers::ReceiverStream;
use tonic::transport::Channel;
use tonic::{Request, Status, Streaming};

use super::Link;
use crate::Follower;
use crate::graph::Graph;

const FIRST_BACKOFF: Duration = Duration::from_millis(20);
const MAX_BACKOFF: Duration = Duration::from_millis(500);
const JOIN_TIMEOUT: Duration = Duration::from_secs(15);

type Client = LeaderServiceClient<Channel>;

pub async fn follow(follower: Arc<Follower>) {
    let (mut backoff, mut last_cause) = (FIRST_BACKOFF, String::new());
    loop {
        let joined = timeout(JOIN_TIMEOUT, Session::join(&follower)).await;
        let error = match joined.unwrap_or_else(|_| Err(anyhow!("it does not answer"))) {
            Ok(session) => {
                if !std::mem::take(&mut last_cause).is_empty() {
                    tracing::info!("joined the leader");
                }
                backoff = FIRST_BACKOFF;
                follower.readiness.set(true).await;
                let Err(error) = session.run().await;
                error
            }
            Err(error) => error,
        };
        if let Some(graph) = follower.graph.get() {
            graph.mirror.source().calls.close();
        }
        let cause = error.root_cause().to_string();
        if cause != last_cause {
            tracing::warn!("cannot follow the leader at {}: {cause}", follower.leader.uri());
            last_cause = cause;
        }
        sleep(backoff.mul_f32(0.5 + rand::random::<f32>())).await;
        backoff = MAX_BACKOFF.min(backoff * 2);
    }
}

struct Session {
    mirror: Arc<Mirror<Link>>,
    changes: Streaming<peer::SubscribeResponse>,
    probes: mpsc::Sender<peer::SubscribeRequest>,
    probed_at: Instant,
    replies: Streaming<peer::ExchangeResponse>,
}

impl Session {
    async fn join(follower: &Follower) -> anyhow::Result<Self> {
        // Each stream has a connection of its own, so that neither can hold up the other.
        let mut client = connect(follower).await?;
        let mirror = describe(follower, &mut client).await?;
        let catalog = Arc::clone(&mirror.catalog());

        let (probes, outgoing) = mpsc::channel(1);
        let marks = catalog.sharding.shards().map(|shard| mirror.mark(shard).into()).collect();
        let probed_at = Instant::now();
        probes.try_send(peer::SubscribeRequest { marks, catalog_version: catalog.version })?;
        let subscribed =
            client.subscribe(of_cluster(&catalog, ReceiverStream::new(outgoing))?).await;
        let mut changes = subscribed.map_err(cause)?.into_inner();
        // The leader has now compared our positions with the database's.
        next(&mut changes).await?;

        let mut client = connect(follower).await?;
        let exchange = client.exchange(of_cluster(&catalog, mirror.source().calls.open())?).await;
        Ok(Self {
            replies: exchange.map_err(cause)?.into_inner(),
            mirror,
            changes,
            probes,
            probed_at,
        })
    }

    async fn run(mut self) -> anyhow::Result<Infallible> {
        let link = self.mirror.source();
        loop {
            tokio::select! {
                message = next(&mut self.replies) => link.calls.deliver(message?.replies),
                message = next(&mut self.changes) => {
                    let message = message?;
                    self.mirror.apply(&updates(message.updates, link.sharding)?);
                    if message.probe_answered {
                        link.freshness.confirm(std::mem::replace(&mut self.probed_at, Instant::now()));
                        self.probes.try_send(peer::SubscribeRequest::default())?;
                    }
                }
            }
        }
    }
}

async fn connect(follower: &Follower) -> anyhow::Result<Client> {
    Ok(Client::new(follower.leader.connect().await?).max_decoding_message_size(PEER_MESSAGE_BYTES))
}

/// The follower's mirror: a new one the first time, and after that the same with today's schema.
async fn describe(follower: &Follower, client: &mut Client) -> anyhow::Result<Arc<Mirror<Link>>> {
    let description = client.describe(peer::DescribeRequest {}).await.map_err(cause)?.into_inner();
    let catalog = Catalog::try_from(description.catalog.unwrap_or_default())?;
    let starts = updates(description.starts, catalog.sharding)?;
    let graph = follower.graph.get_or_init(|| {
        let mirror = Mirror::start(
            Link::new(catalog.sharding),
            catalog.clone(),
            &starts,
            follower.memory_bytes,
        );
        Arc::new(Graph { mirror })
    });
    ensure!(
        graph.mirror.catalog().cluster == catalog.cluster,
        "it leads another cluster than the one cached here; restart this follower to join it"
    );
    graph.mirror.set_catalog(catalog);
    Ok(Arc::clone(&graph.mirror))
}

fn updates(updates: Vec<peer::Update>, sharding: Sharding) -> tao_model::Result<Vec<Update>> {
    updates.into_iter().map(|update| update.within(sharding)).collect()
}

fn of_cluster<T>(catalog: &Catalog, message: T) -> anyhow::Result<Request<T>> {
    let mut request = Request::new(message);
    request.metadata_mut().insert(CLUSTER_HEADER, catalog.cluster.to_string().parse()?);
    Ok(request)
}

async fn next<T>(stream: &mut Streaming<T>) -> anyhow::Result<T> {
    stream.message().await.map_err(cause)?.context("it ended the stream")
}

fn cause(status: Status) -> anyhow::Error {
    match status.code() {
        tonic::Code::Unimplemented => anyhow!("it is not a tao leader"),
        _ => anyhow!("{}", status.message()),
    }
}
