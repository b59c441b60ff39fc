//! `FollowerService`: what a follower does for the other followers.
//!
//! A forwarded read is always served here, whatever this follower's own map says. So followers
//! whose maps differ cannot pass a read around in a loop.

#![deny(clippy::wildcard_enum_match_arm)]

use std::sync::Arc;
use std::sync::atomic::Ordering::SeqCst;
use std::time::Duration;

use futures_util::FutureExt;
use futures_util::stream::BoxStream;
use tao_cache::{Now, View};
use tao_coherence::{Fill, ReadThrough};
use tao_model::{Cause, Error, Position, Reading, Result};
use tao_proto::peer::follower_service_server::FollowerService;
use tao_proto::peer::{call, reply};
use tao_proto::{Frames, PEER_HEADER, peer, shard_within, to_status, updates_within};
use tao_rpc::{
    Deadline, Dispatch, Exchange, Handling, Multiplexer, Stop, check_cluster, unknown_call,
};
use tao_server::CallContext;
use tao_server::telemetry::metrics::{self, Wait};
use tokio::time::Instant;
use tonic::{Request, Response, Status, Streaming};

use crate::parts::{Parts, WhenReady};
use crate::read::local::LocalReader;
use crate::read::request::Read;
use crate::tier::state::Tier;

pub struct Neighbours {
    pub parts: WhenReady,
    pub stop: Stop,
}

/// Answers the calls on one neighbour's stream.
pub struct NeighbourCalls {
    cache: Arc<ReadThrough>,
    tier: Arc<Tier>,
    local: Arc<LocalReader>,
}

#[tonic::async_trait]
impl FollowerService for Neighbours {
    type ExchangeStream =
        Multiplexer<Exchange<NeighbourCalls>, BoxStream<'static, Result<Frames, Status>>>;

    async fn exchange(
        &self,
        request: Request<Streaming<Frames>>,
    ) -> Result<Response<Self::ExchangeStream>, Status> {
        let Parts { cache, tier, local, .. } = self.parts.get().map_err(to_status)?;
        check_cluster(&request, cache.catalog().cluster)?;
        // Under another address this follower would own other shards, and miss their write notices.
        let me = tier.membership.address.as_ref().map_or("", |address| address.as_str());
        if request.metadata().get(PEER_HEADER).is_none_or(|named| named != me) {
            let message =
                format!("it calls itself {me:?}; set its --advertise as in the cluster file");
            return Err(to_status(Cause::WrongServer.because(message)));
        }
        let (cache, tier, local) = (Arc::clone(cache), Arc::clone(tier), Arc::clone(local));
        let calls = Arc::new(NeighbourCalls { cache, tier, local });
        let account = CallContext::of(request.extensions()).account;
        Ok(Response::new(Exchange::serve(calls, account, self.stop.ends(request.into_inner()))))
    }
}

fn reading(view: View<'_>) -> reply::Kind {
    let hot = matches!(view, View::Object { is_hot: true, .. });
    let reading = Reading { answer: view.into_answer(), position: Position(0) };
    reply::Kind::Reading(peer::Reading { hot, ..reading.into() })
}

impl Dispatch for NeighbourCalls {
    type Now = Now;

    fn now(&self) -> Now {
        self.cache.now()
    }

    fn dispatch(
        self: &Arc<Self>,
        call: call::Kind,
        deadline: Deadline,
        now: Now,
    ) -> Result<Handling> {
        match call {
            call::Kind::Read(read) => self.read(read, deadline, now),
            call::Kind::Sync(sync) => {
                let updates = updates_within(sync.updates, self.cache.catalog().sharding)?;
                self.cache.apply_acknowledged(&updates);
                Ok(Handling::Answered(reply::Kind::HotShards(self.tier.cloned_among(&updates))))
            }
            call::Kind::Ping(ping) => Ok(Handling::Answered(reply::Kind::Pong(self.pong(ping)?))),
            call::Kind::Fetch(_)
            | call::Kind::Pull(_)
            | call::Kind::Write(_)
            | call::Kind::Relay(_)
            | call::Kind::Scan(_)
            | call::Kind::Recall(_)
            | call::Kind::ApplySchema(_)
            | call::Kind::ListJobs(_)
            | call::Kind::Witness(_)
            | call::Kind::Cancel(_) => Err(unknown_call()),
        }
    }

    fn count_refusal(error: &Error) {
        metrics::count_refusal(error);
    }
}

impl NeighbourCalls {
    fn read(&self, wire: peer::Read, deadline: Deadline, now: Now) -> Result<Handling> {
        let (catalog, fetch) = (self.cache.catalog(), wire.query.unwrap_or_default());
        let (no_fill, query) = (fetch.no_fill, fetch.into_query()?);
        let read = Read {
            shard: catalog.shard(query.item().id()),
            at_least: wire.at_least.into_iter().map(Position).collect(),
            max_staleness: wire.max_staleness_us.map(Duration::from_micros),
            known_version: 0,
            query,
            no_fill,
        };
        self.tier.served.fail_over(read.shard);
        if let Some(hit) = self.local.try_read(&catalog, &read, now, reading) {
            return Ok(Handling::Answered(hit));
        }
        let local = Arc::clone(&self.local);
        let answer = async move {
            let _timer = metrics::time(Wait::Miss);
            local.read(&read, Fill::unless(no_fill), deadline, |_, view| reading(view)).await
        };
        Ok(Handling::Read(answer.boxed()))
    }

    fn pong(&self, ping: peer::Ping) -> Result<peer::Pong> {
        let (catalog, mut hot) = (self.cache.catalog(), self.tier.hot.lock());
        for served in ping.reads {
            hot.report(shard_within(served.shard, catalog.sharding)?, served.reads);
        }
        Ok(peer::Pong {
            hot_shards: hot.shards(Instant::now()).map(|shard| shard.0.into()).collect(),
            layout_version: self.tier.maps().current.layout.version,
            schema_version: catalog.schema_version(),
            is_arriving: self.tier.is_joining.load(SeqCst),
            reaches_caller: self.tier.maps().reach(&ping.arriving),
            ..Default::default()
        })
    }
}
