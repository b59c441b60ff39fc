//! `Watch`: polls the leaders for the changes after a watcher's positions.
//!
//! Nothing is queued for a watcher. A slow watcher falls behind and is served from the change log.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use futures_util::future::join_all;
use tao_coherence::ReadThrough;
use tao_model::{Cause, Error, Result, Shard, Update};
use tao_proto::peer::{call, reply};
use tao_proto::v1::watch_service_server::WatchService;
use tao_proto::{peer, to_status, updates_within, v1};
use tao_rpc::{Deadline, Stop};
use tao_server::{CallContext, ReplyStream};
use tokio::time::{Instant, sleep};
use tonic::{Request, Response, Status};

use super::watcher::Watcher;
use crate::api::streams::{StreamLimiter, StreamSender};
use crate::parts::{Parts, WhenReady};
use crate::tier::leaders::Leaders;
use crate::tier::peer::Peer;

const MAX_WATCHES: usize = 256;
const IDLE_PAUSE: Duration = Duration::from_millis(50);
/// Lets changes accumulate, so that steady writes do not make a watcher poll in a tight loop.
const BUSY_PAUSE: Duration = Duration::from_millis(5);
/// The minimum time before a response that has no changes and only advances the checkpoint.
const QUIET_INTERVAL: Duration = Duration::from_secs(1);
const MAX_STALL: Duration = Duration::from_secs(10);

pub struct Watches {
    parts: WhenReady,
    stop: Stop,
    streams: StreamLimiter,
}

impl Watches {
    pub fn new(parts: WhenReady, stop: Stop) -> Self {
        Self { parts, stop, streams: StreamLimiter::new("watches", MAX_WATCHES) }
    }

    async fn start(&self, request: Request<v1::WatchRequest>) -> Result<Response<ReplyStream>> {
        let (context, request) = (CallContext::of(request.extensions()), request.into_inner());
        let (Parts { cache, leaders, .. }, permit) =
            (self.parts.get()?, self.streams.reserve(context)?);
        let mut watcher = Watcher::new(&cache.catalog(), &request)?;
        if request.checkpoint.is_empty() {
            let shards = cache.catalog().sharding.shards();
            let start = |shards: Vec<Shard>| peer::Recall {
                starting: shards.iter().map(|shard| shard.0.into()).collect(),
                ..Default::default()
            };
            let (starts, stall) = ask_leaders(leaders, shards, start).await?;
            stall.map_or(Ok(()), Err)?;
            starts.iter().for_each(|start| watcher.set_position(start.head_mark()));
        }
        let (cache, leaders) = (Arc::clone(cache), Arc::clone(leaders));
        Ok(permit.open(&self.stop, |sender| run(cache, leaders, watcher, sender)))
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

async fn run(
    cache: Arc<ReadThrough>,
    leaders: Arc<Leaders>,
    mut watcher: Watcher,
    sender: StreamSender,
) -> Result<()> {
    sender.send(watcher.response()).await;
    let (mut sent_at, mut stalled_since) = (Instant::now(), None);
    loop {
        let no_room = |_| tao_rpc::budget::no_room();
        tokio::time::timeout(MAX_STALL, sender.room()).await.map_err(no_room)?;
        let shards = watcher.next_round();
        let ask = |shards: Vec<Shard>| peer::Recall {
            after: shards.iter().map(|shard| watcher.mark(*shard).into()).collect(),
            ..Default::default()
        };
        let (updates, mut stall) = ask_leaders(&leaders, shards, ask).await?;
        let catalog = Arc::clone(&cache.catalog());
        let mut is_idle = true;
        for update in &updates {
            let before = watcher.mark(update.shard);
            // A change to a type that this follower does not know yet stalls only its own shard.
            while let Some(full) = watcher.take(&catalog.schema, update).unwrap_or_else(|error| {
                stall = Some(error);
                None
            }) {
                sender.send(full).await;
            }
            is_idle &= watcher.mark(update.shard) == before;
        }
        if watcher.has_changes() || (watcher.has_moved() && sent_at.elapsed() >= QUIET_INTERVAL) {
            sender.send(watcher.response()).await;
            sent_at = Instant::now();
        }
        match stall {
            None => stalled_since = None,
            Some(_) if stalled_since.get_or_insert(Instant::now()).elapsed() < MAX_STALL => {}
            Some(error) => {
                let message = format!(
                    "some changes are out of reach; watch again from the last checkpoint: {error}"
                );
                return Err(Cause::LogBehind.because(message));
            }
        }
        sleep(if is_idle { IDLE_PAUSE } else { BUSY_PAUSE }).await;
    }
}

/// Asks each leader about its own shards. Returns the updates, and a transient error if any.
async fn ask_leaders(
    leaders: &Leaders,
    shards: impl IntoIterator<Item = Shard>,
    ask: impl Fn(Vec<Shard>) -> peer::Recall,
) -> Result<(Vec<Update>, Option<Error>)> {
    let mut by_leader = BTreeMap::<_, (Arc<Peer>, Vec<Shard>)>::new();
    for shard in shards {
        match leaders.leader(shard) {
            Ok(leader) => by_leader
                .entry(leader.address.clone())
                .or_insert((leader, Vec::new()))
                .1
                .push(shard),
            Err(error) => return Ok((Vec::new(), Some(error))),
        }
    }
    let calls = by_leader
        .into_values()
        .map(|(leader, shards)| leader.call(call::Kind::Recall(ask(shards)), Deadline::NONE));
    let (mut updates, mut stall) = (Vec::new(), None);
    for reply in join_all(calls).await {
        match reply {
            Ok(reply::Kind::History(history)) => {
                updates.extend(updates_within(history.updates, leaders.sharding)?);
                stall = stall.or(history.stall.map(Into::into));
            }
            Ok(_) => return Err(Error::wrong_reply()),
            Err(error) if error.reason.is_retryable() => stall = Some(error),
            Err(error) => return Err(error),
        }
    }
    Ok((updates, stall))
}
