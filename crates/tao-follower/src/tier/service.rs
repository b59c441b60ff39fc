//! What a follower does for its neighbours. A read that arrives here is served here, whatever this
//! follower's own map says, so maps that differ cannot make a loop.

use std::sync::Arc;
use std::sync::atomic::Ordering::SeqCst;
use std::time::Duration;

use futures_util::FutureExt;
use futures_util::stream::BoxStream;
use tao_cache::{Now, View};
use tao_link::Deadline;
use tao_model::{Position, Reading, Reason, Result};
use tao_node::exchange::{self, Dispatch, Exchange, Step};
use tao_node::telemetry::metrics::{self, Wait};
use tao_node::{CallContext, Fill, Multiplexer};
use tao_proto::peer::follower_service_server::FollowerService;
use tao_proto::peer::{call, reply};
use tao_proto::{Frames, PEER_HEADER, peer, shard_within, to_status, updates_within};
use tokio::time::Instant;
use tonic::{Request, Response, Status, Streaming};

use crate::Follower;
use crate::graph::Graph;
use crate::read::Read;

pub struct Neighbours(pub Arc<Follower>);

/// Answers a neighbour's calls.
pub struct Host(Arc<Graph>);

#[tonic::async_trait]
impl FollowerService for Neighbours {
    type ExchangeStream = Multiplexer<Exchange<Host>, BoxStream<'static, Result<Frames, Status>>>;

    async fn exchange(
        &self,
        request: Request<Streaming<Frames>>,
    ) -> Result<Response<Self::ExchangeStream>, Status> {
        let graph = self.0.graph_for_neighbours().map_err(to_status)?;
        exchange::check_cluster(&request, graph.mirror.catalog().cluster)?;
        // Under another name it would own other shards, and miss word of their writes.
        let me = graph.membership.address.as_ref().map_or("", |address| address.as_str());
        if request.metadata().get(PEER_HEADER).is_none_or(|named| named != me) {
            let message =
                format!("it calls itself {me:?}; set its --advertise as in the cluster file");
            return Err(to_status(Reason::Unreachable.because(message)));
        }
        let host = Arc::new(Host(Arc::clone(graph)));
        let account = CallContext::of(request.extensions()).account;
        Ok(Response::new(Exchange::serve(host, account, self.0.stop.ends(request.into_inner()))))
    }
}

fn reading(view: View<'_>) -> reply::Kind {
    let hot = matches!(view, View::Object { is_hot: true, .. });
    let reading = Reading { answer: view.into_answer(), position: Position(0) };
    reply::Kind::Reading(peer::Reading { hot, ..reading.into() })
}

impl Dispatch for Host {
    fn now(&self) -> Now {
        self.0.mirror.now()
    }

    fn dispatch(self: &Arc<Self>, call: call::Kind, deadline: Deadline, now: Now) -> Result<Step> {
        let (graph, sharding) = (&self.0, self.0.mirror.catalog().sharding);
        match call {
            call::Kind::Read(read) => self.read(read, deadline, now),
            call::Kind::Sync(sync) => {
                let updates = updates_within(sync.updates, sharding)?;
                graph.mirror.adopt(&updates);
                Ok(Step::Now(reply::Kind::HotShards(graph.cloned_among(&updates))))
            }
            call::Kind::Ping(ping) => {
                let mut hot = graph.hot.lock();
                for served in ping.reads {
                    hot.report(shard_within(served.shard, sharding)?, served.reads);
                }
                Ok(Step::Now(reply::Kind::Pong(peer::Pong {
                    hot_shards: hot.shards(Instant::now()).map(|shard| shard.0.into()).collect(),
                    layout_version: graph.maps().current.layout.version,
                    schema_version: graph.mirror.catalog().schema_version(),
                    is_arriving: graph.is_arriving.load(SeqCst),
                    reaches_caller: graph.maps().reach(&ping.arriving),
                    ..Default::default()
                })))
            }
            _ => Err(exchange::unknown_call()),
        }
    }
}

impl Host {
    fn read(&self, wire: peer::Read, deadline: Deadline, now: Now) -> Result<Step> {
        let (catalog, fetch) = (self.0.mirror.catalog(), wire.query.unwrap_or_default());
        let (no_fill, query) = (fetch.no_fill, fetch.into_query()?);
        let read = Read {
            shard: catalog.shard(query.item().id()),
            at_least: wire.at_least.into_iter().map(Position).collect(),
            max_staleness: wire.max_staleness_us.map(Duration::from_micros),
            known_version: 0,
            query,
            no_fill,
        };
        self.0.serving.host(read.shard);
        if let Some(hit) = self.0.try_read_here(&catalog, &read, now, reading) {
            return Ok(Step::Now(hit));
        }
        let graph = Arc::clone(&self.0);
        let answer = async move {
            let _timed = metrics::time(Wait::Miss);
            graph.read_here(&read, Fill::unless(no_fill), deadline, |_, view| reading(view)).await
        };
        Ok(Step::Read(answer.boxed()))
    }
}
