//! `Watch`: asks the leaders again and again for the changes after a watcher's marks.
//!
//! Nothing is queued for a watcher. A slow one falls behind, and is then served from the log.

mod watcher;

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use futures_util::future::join_all;
use tao_link::Deadline;
use tao_model::{Error, Reason, Result, Shard, Update};
use tao_node::{CallContext, ReplyStream};
use tao_proto::peer::{call, reply};
use tao_proto::v1::watch_service_server::WatchService;
use tao_proto::{peer, to_status, updates_within, v1};
use tokio::time::{Instant, sleep};
use tonic::{Request, Response, Status};

use self::watcher::Watcher;
use crate::Follower;
use crate::graph::Graph;
use crate::link::{Link, unexpected};
use crate::streams::{Outlet, Streams};

const MAX_WATCHES: usize = 256;
const IDLE_PAUSE: Duration = Duration::from_millis(50);
/// Lets changes gather, so that steady writes do not keep a watcher asking flat out.
const BUSY_PAUSE: Duration = Duration::from_millis(5);
/// Between two responses that only move the checkpoint.
const QUIET_INTERVAL: Duration = Duration::from_secs(1);
const MAX_STALL: Duration = Duration::from_secs(10);

pub struct Watches {
    follower: Arc<Follower>,
    streams: Streams,
}

impl Watches {
    pub fn new(follower: Arc<Follower>) -> Self {
        Self { follower, streams: Streams::new("watches", MAX_WATCHES) }
    }

    async fn start(&self, request: Request<v1::WatchRequest>) -> Result<Response<ReplyStream>> {
        let (context, request) = (CallContext::of(request.extensions()), request.into_inner());
        let (graph, place) = (Arc::clone(self.follower.graph()?), self.streams.reserve(context)?);
        let mut watcher = Watcher::new(&graph.mirror.catalog(), &request)?;
        if request.checkpoint.is_empty() {
            let shards = graph.mirror.catalog().sharding.shards();
            let start = |shards: Vec<Shard>| peer::Recall {
                starting: shards.iter().map(|shard| shard.0.into()).collect(),
                ..Default::default()
            };
            let (starts, stall) = recall(&graph, shards, start).await?;
            stall.map_or(Ok(()), Err)?;
            starts.iter().for_each(|start| watcher.stand_at(start.head_mark()));
        }
        Ok(place.open(&self.follower.stop, |outlet| run(graph, watcher, outlet)))
    }
}

#[tonic::async_trait]
impl WatchService for Watches {
    type WatchStream = ReplyStream;

    async fn watch(
        &self,
        request: Request<v1::WatchRequest>,
    ) -> Result<Response<ReplyStream>, Status> {
        self.start(request).await.map_err(to_status)
    }
}

async fn run(graph: Arc<Graph>, mut watcher: Watcher, outlet: Outlet) -> Result<()> {
    outlet.send(watcher.response()).await;
    let (mut sent_at, mut stalled_since) = (Instant::now(), None);
    loop {
        let no_room = |_| tao_node::budget::no_room();
        tokio::time::timeout(MAX_STALL, outlet.room()).await.map_err(no_room)?;
        let shards = watcher.next_turn();
        let ask = |shards: Vec<Shard>| peer::Recall {
            after: shards.iter().map(|shard| watcher.mark(*shard).into()).collect(),
            ..Default::default()
        };
        let (updates, mut stall) = recall(&graph, shards, ask).await?;
        let catalog = Arc::clone(&graph.mirror.catalog());
        let mut is_idle = true;
        for update in &updates {
            let before = watcher.mark(update.shard);
            // A change to a type of which this follower has not heard yet holds up only its shard.
            while let Some(full) = watcher.take(&catalog.schema, update).unwrap_or_else(|error| {
                stall = Some(error);
                None
            }) {
                outlet.send(full).await;
            }
            is_idle &= watcher.mark(update.shard) == before;
        }
        if watcher.has_changes() || (watcher.has_moved() && sent_at.elapsed() >= QUIET_INTERVAL) {
            outlet.send(watcher.response()).await;
            sent_at = Instant::now();
        }
        match stall {
            None => stalled_since = None,
            Some(_) if stalled_since.get_or_insert(Instant::now()).elapsed() < MAX_STALL => {}
            Some(error) => {
                let message = format!(
                    "some changes are out of reach; watch again from the last checkpoint: {error}"
                );
                return Err(Reason::Unreachable.because(message));
            }
        }
        sleep(if is_idle { IDLE_PAUSE } else { BUSY_PAUSE }).await;
    }
}

/// Asks each leader about its own shards. Beside the updates, it returns any failure that may pass.
async fn recall(
    graph: &Graph,
    shards: impl IntoIterator<Item = Shard>,
    ask: impl Fn(Vec<Shard>) -> peer::Recall,
) -> Result<(Vec<Update>, Option<Error>)> {
    let mut by_leader = BTreeMap::<_, (Arc<Link>, Vec<Shard>)>::new();
    for shard in shards {
        match graph.mirror.source().leader(shard) {
            Ok(link) => {
                by_leader.entry(link.address.clone()).or_insert((link, Vec::new())).1.push(shard)
            }
            Err(error) => return Ok((Vec::new(), Some(error))),
        }
    }
    let calls = by_leader
        .into_values()
        .map(|(link, shards)| link.call(call::Kind::Recall(ask(shards)), Deadline::NONE));
    let (mut updates, mut stall) = (Vec::new(), None);
    for reply in join_all(calls).await {
        match reply {
            Ok(reply::Kind::History(history)) => {
                updates.extend(updates_within(history.updates, graph.mirror.catalog().sharding)?);
                stall = stall.or(history.stall.map(Into::into));
            }
            Ok(_) => return unexpected(),
            Err(error @ Error { reason: Reason::Unreachable | Reason::Overloaded, .. }) => {
                stall = Some(error)
            }
            Err(error) => return Err(error),
        }
    }
    Ok((updates, stall))
}
