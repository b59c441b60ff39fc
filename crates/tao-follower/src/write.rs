//! The write path: to the leader, then into this follower's cache, then to the rest of its tier.
//!
//! A follower does not validate a write. It reads only the fields that determine the leader, and
//! those that a leader of an older release would drop.

use std::sync::Arc;

use futures_util::FutureExt;
use tao_coherence::ReadThrough;
use tao_model::Id;
use tao_proto::v1::operation::Call;
use tao_proto::v1::outcome::Reply;
use tao_proto::{features, routing};
use tao_rpc::{Deadline, trace};
use tao_server::telemetry::metrics::{self, Wait};
use tracing::Instrument;

use crate::tier::leaders::Leaders;
use crate::tier::state::Tier;

pub struct Writer {
    cache: Arc<ReadThrough>,
    tier: Arc<Tier>,
    leaders: Arc<Leaders>,
}

impl Writer {
    pub fn new(cache: &Arc<ReadThrough>, tier: &Arc<Tier>, leaders: &Arc<Leaders>) -> Self {
        Self { cache: Arc::clone(cache), tier: Arc::clone(tier), leaders: Arc::clone(leaders) }
    }

    /// Sends the write before the future is polled. Once the future resolves, every read through
    /// this tier reflects the write's changes, or the state that the write saw.
    pub fn write(
        self: &Arc<Self>,
        call: Call,
        deadline: Deadline,
    ) -> impl Future<Output = Reply> + use<> {
        let catalog = self.cache.catalog();
        let anchor = routing::anchor(&call, |atype| catalog.schema.has_inverse(atype));
        let shard = catalog.shard(anchor.unwrap_or_else(|| Id(rand::random())));
        let (writer, span, timer) =
            (Arc::clone(self), trace::begin("write"), metrics::time(Wait::Write));
        let sent = features::check(&call, catalog.level)
            .and_then(|()| span.in_scope(|| self.leaders.write(shard, call, deadline)));
        let acknowledged = async move {
            let _timer = timer;
            let (reply, updates) = sent?.await?;
            writer.cache.apply_acknowledged(&updates);
            writer.tier.announce_write(&updates).await.map(|()| reply)
        };
        let bounded = deadline.bound(acknowledged.instrument(span));
        bounded.map(|reply| reply.unwrap_or_else(|error| Reply::Error(error.into())))
    }
}
