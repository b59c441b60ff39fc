//! `SchemaService`: lists the schema, and has a leader change it.

use std::sync::Arc;
use std::time::Duration;

use tao_link::Deadline;
use tao_model::{Reason, Result, Shard};
use tao_node::CallContext;
use tao_proto::peer::{call, reply};
use tao_proto::v1::schema_service_server::SchemaService;
use tao_proto::{Encoded, v1};
use tokio::time::{Instant, sleep};
use tonic::Request;

use crate::Follower;
use crate::graph::Graph;
use crate::link::{Link, unexpected};
use crate::service::{Unary, respond, timeout};

const SPREADING: Duration = Duration::from_secs(5);

pub struct Schemas(pub Arc<Follower>);

#[tonic::async_trait]
impl SchemaService for Schemas {
    async fn get_schema(&self, _: Request<v1::GetSchemaRequest>) -> Unary {
        let listing = |graph: &Arc<Graph>| v1::GetSchemaResponse::from(&**graph.mirror.catalog());
        respond(self.0.graph().map(|graph| Encoded::of(&listing(graph))))
    }

    async fn apply_schema(&self, request: Request<v1::ApplySchemaRequest>) -> Unary {
        // DDL may take long, so without a deadline it gets all the time that a call may have.
        let context = CallContext::of(request.extensions());
        let deadline = context.deadline(timeout(request.metadata()).or(Some(context.max_time)));
        respond(async { apply(self.0.graph()?, request.into_inner(), deadline).await }.await)
    }
}

async fn apply(
    graph: &Graph,
    request: v1::ApplySchemaRequest,
    deadline: Deadline,
) -> Result<Encoded> {
    let map = Arc::clone(&graph.maps().current);
    let is_too_old = |link: &&Arc<Link>| link.calls.is_up() && link.pong.load().schema_version == 0;
    if let Some(link) = map.leaders.links().find(is_too_old) {
        return Err(Reason::SchemaRefused.because(format!("the leader at {} is of a release that cannot follow a live change safely; upgrade it first", link.address)));
    }
    let leader = graph.mirror.source().leader(Shard(0))?;
    let reply = leader.call(call::Kind::ApplySchema(request), deadline).await?;
    let reply::Kind::AppliedSchema(applied) = reply else { return unexpected() };
    // So that the caller's next call can use a new type, whichever server it comes to.
    let started = Instant::now();
    while !has_spread(graph, applied.version) && started.elapsed() < SPREADING {
        sleep(Duration::from_millis(10)).await;
    }
    Ok(Encoded::of(&applied))
}

fn has_spread(graph: &Graph, version: u64) -> bool {
    let map = &graph.maps().current;
    let mut others = map.leaders.links().chain(map.neighbours()).filter(|link| link.calls.is_up());
    graph.mirror.catalog().schema_version() >= version
        && others.all(|link| link.pong.load().schema_version >= version)
}
