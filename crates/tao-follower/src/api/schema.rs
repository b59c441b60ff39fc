//! `SchemaService`: lists the schema, and has a leader change it.

use std::time::Duration;

use tao_model::{Error, Result, Shard};
use tao_proto::peer::{call, reply};
use tao_proto::v1::schema_service_server::SchemaService;
use tao_proto::{Encoded, v1};
use tao_rpc::Deadline;
use tao_server::CallContext;
use tokio::time::sleep;
use tonic::Request;

use super::call::{Unary, respond, timeout};
use crate::parts::{Parts, WhenReady};

use crate::tier::state::Tier;

const SPREADING: Duration = Duration::from_secs(5);
/// The wait ends this long before the caller's deadline, so that the reply still arrives.
const REPLY_TIME: Duration = Duration::from_millis(200);

pub struct Schemas(pub WhenReady);

#[tonic::async_trait]
impl SchemaService for Schemas {
    async fn get_schema(&self, _: Request<v1::GetSchemaRequest>) -> Unary {
        let listing = |parts: &Parts| v1::GetSchemaResponse::from(&**parts.cache.catalog());
        respond(self.0.get().map(|parts| Encoded::of(&listing(parts))))
    }

    async fn apply_schema(&self, request: Request<v1::ApplySchemaRequest>) -> Unary {
        // DDL can be slow, so a call without a deadline gets the longest time that is allowed.
        let context = CallContext::of(request.extensions());
        let deadline = context.deadline(timeout(request.metadata()).or(Some(context.max_time)));
        respond(async { apply(self.0.get()?, request.into_inner(), deadline).await }.await)
    }
}

async fn apply(
    parts: &Parts,
    request: v1::ApplySchemaRequest,
    deadline: Deadline,
) -> Result<Encoded> {
    let leader = parts.leaders.leader(Shard(0))?;
    let reply = leader.call(call::Kind::ApplySchema(request), deadline).await?;
    let reply::Kind::AppliedSchema(applied) = reply else { return Err(Error::wrong_reply()) };
    // Wait for the schema to spread, so that the caller can use a new type on any server.
    wait_for_spread(parts, applied.version, deadline).await;
    Ok(Encoded::of(&applied))
}

/// Waits until this follower, and the servers that it reaches, have a version of the schema. It gives
/// up after a while, since a leader that waits for a locked table may take far longer.
pub async fn wait_for_spread(Parts { cache, tier, .. }: &Parts, version: u64, deadline: Deadline) {
    let give_up = deadline.earlier(Deadline::after(SPREADING));
    let is_here = || cache.catalog().schema_version() >= version;
    while !(is_here() && has_spread(tier, version)) && give_up.allows(REPLY_TIME) {
        sleep(Duration::from_millis(10)).await;
    }
}

fn has_spread(tier: &Tier, version: u64) -> bool {
    let map = &tier.maps().current;
    let mut others = map.leaders.peers().chain(map.neighbours()).filter(|peer| peer.calls.is_up());
    others.all(|peer| peer.pong.load().schema_version >= version)
}
