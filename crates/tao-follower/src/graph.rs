//! The graph as this follower offers it to applications: any read and any write, wherever in the
//! tier it belongs.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicU64};

use arc_swap::Guard;
use parking_lot::Mutex;
use tao_cache::{Now, View};
use tao_link::Deadline;
use tao_model::{Catalog, Error, Id, Reason, Result, Schema, Shard, Update};
use tao_node::telemetry::metrics::{self, Wait};
use tao_node::telemetry::trace;
use tao_node::warm::{WarmSettings, Warmer};
use tao_node::{Fill, Membership, Mirror};
use tao_proto::routing;
use tao_proto::v1::operation::Call;
use tao_proto::v1::outcome::Reply;
use tracing::Instrument;

use crate::read::Read;
use crate::tier::{Hot, Maps, Place, Serving};
use crate::upstream::Upstream;

/// An owner, its backup and a gutter may all be lost at once.
const MAX_ATTEMPTS: u32 = 4;

pub struct Graph {
    pub mirror: Arc<Mirror<Upstream>>,
    pub membership: Membership,
    pub serving: Serving,
    pub warmer: Arc<Warmer<Upstream>>,
    pub hot: Mutex<Hot>,
    /// While it takes over shards that the tier still serves by an older file.
    pub is_arriving: AtomicBool,
    pub streamed_changes: AtomicU64,
    pub forwarded_reads: AtomicU64,
    adopting_catalog: Mutex<()>,
}

impl Graph {
    pub fn new(
        catalog: Catalog,
        starts: &[Update],
        memory_bytes: usize,
        membership: Membership,
        warm: WarmSettings,
    ) -> Self {
        let sharding = catalog.sharding;
        let mirror = Mirror::start(Upstream::new(sharding), catalog, starts, memory_bytes);
        Self {
            warmer: Warmer::new(&mirror, "follower", warm, membership.network.clone()),
            mirror,
            membership,
            serving: Serving::new(sharding),
            hot: Mutex::default(),
            is_arriving: AtomicBool::new(false),
            streamed_changes: AtomicU64::new(0),
            forwarded_reads: AtomicU64::new(0),
            adopting_catalog: Mutex::new(()),
        }
    }

    pub fn maps(&self) -> Guard<Arc<Maps>> {
        self.mirror.source().maps.load()
    }

    pub fn adopt_catalog(&self, catalog: Catalog, may_be_older: bool) {
        let _turn = self.adopting_catalog.lock();
        if may_be_older || catalog.version > self.mirror.catalog().version {
            self.mirror.set_catalog(catalog);
        }
    }

    #[inline]
    fn place(&self, shard: Shard) -> Place {
        if self.serving.state(shard).is_assigned() {
            return Place::Here;
        }
        self.maps().current.place(shard)
    }

    /// Answers at once if this follower's memory can. Otherwise returns `None` without having
    /// called `show`.
    #[inline]
    pub fn try_read<R>(
        &self,
        catalog: &Catalog,
        read: &Read,
        now: Now,
        show: impl FnOnce(View<'_>) -> R,
    ) -> Option<R> {
        match self.place(read.shard) {
            Place::Here | Place::PassThrough => self.try_read_here(catalog, read, now, show),
            Place::Elsewhere(_) => None,
        }
    }

    pub async fn read<R>(
        &self,
        read: &Read,
        deadline: Deadline,
        show: impl FnMut(&Schema, View<'_>) -> R,
    ) -> Result<R> {
        let (wait, name) = match self.place(read.shard) {
            Place::Elsewhere(_) => (Wait::Forward, "forward"),
            _ => (Wait::Miss, "miss"),
        };
        let _timed = metrics::time(wait);
        self.read_anywhere(read, deadline, show).instrument(trace::begin(name)).await
    }

    async fn read_anywhere<R>(
        &self,
        read: &Read,
        deadline: Deadline,
        mut show: impl FnMut(&Schema, View<'_>) -> R,
    ) -> Result<R> {
        let (mut place, mut attempts) = (self.place(read.shard), 0);
        loop {
            let result = deadline.bound(self.read_at(&place, read, deadline, &mut show)).await;
            let is_cut_off =
                |error: &Error| matches!(error.reason, Reason::Unreachable | Reason::TooStale);
            attempts += 1;
            if attempts == MAX_ATTEMPTS || !result.as_ref().is_err_and(is_cut_off) {
                return result;
            }
            place = match (&place, self.maps().current.place(read.shard)) {
                (Place::Elsewhere(link), next) if !link.calls.is_up() => next,
                // A clone that cannot be filled. Its owner may still have the answer.
                (Place::Here, owner @ Place::Elsewhere(_)) => owner,
                _ => return result,
            };
        }
    }

    async fn read_at<R>(
        &self,
        place: &Place,
        read: &Read,
        deadline: Deadline,
        mut show: impl FnMut(&Schema, View<'_>) -> R,
    ) -> Result<R> {
        let fill = match place {
            Place::Elsewhere(link) => {
                let (answer, is_hot) = self.forward(link, read, deadline).await?;
                return Ok(show(&self.mirror.catalog().schema, View::of(&answer, is_hot)));
            }
            _ if read.no_fill => Fill::Nowhere,
            Place::PassThrough => {
                tracing::trace!("a read passes through to the leader");
                Fill::Upstream
            }
            Place::Here => {
                self.serving.host(read.shard);
                Fill::Everywhere
            }
        };
        self.read_here(read, fill, deadline, show).await
    }

    /// Sends a write at once. By the time of its reply, reads through this tier show what it did or
    /// saw.
    pub fn write(
        self: &Arc<Self>,
        call: Call,
        deadline: Deadline,
    ) -> impl Future<Output = Reply> + use<> {
        let catalog = self.mirror.catalog();
        let anchor = routing::anchor(&call, |atype| catalog.schema.has_inverse(atype));
        let shard = catalog.shard(anchor.unwrap_or_else(|| Id(rand::random())));
        let (graph, span, timed) =
            (Arc::clone(self), trace::begin("write"), metrics::time(Wait::Write));
        let sent = span.in_scope(|| self.mirror.source().write(shard, call, deadline));
        let acknowledged = async move {
            let _timed = timed;
            let (reply, updates) = sent.await?;
            graph.mirror.adopt(&updates);
            graph.spread(&updates).await.map(|()| reply)
        };
        let acknowledged = acknowledged.instrument(span);
        async move { deadline.bound(acknowledged).await.unwrap_or_else(|e| Reply::Error(e.into())) }
    }
}
