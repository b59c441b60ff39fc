//! `Export`: every shard's rows, a page at a time.

use std::sync::Arc;
use std::time::Duration;

use futures_util::{StreamExt, stream};
use tao_coherence::ReadThrough;
use tao_model::schema::AssocType;
use tao_model::{Assoc, Catalog, ListKey, Object, Reason, Result, Scan, Scanned, Schema};
use tao_proto::v1::export_service_server::ExportService;
use tao_proto::{to_status, v1};
use tao_rpc::{Backoff, Deadline, Stop};
use tao_server::{CallContext, ReplyStream};
use tokio::time::sleep;
use tonic::{Request, Response, Status};

use super::selection::Selection;
use super::streams::{StreamLimiter, StreamSender};
use crate::parts::{Parts, WhenReady};
use crate::read::render;
use crate::tier::leaders::Leaders;

const MAX_EXPORTS: usize = 8;
const PAGE_ROWS: u32 = 4096;
/// Most shards fit in one page, so the first pages of this many shards are fetched at once.
const SHARDS_AHEAD: usize = 4;
/// How long a page is retried before the export fails.
const TIMEOUT: Duration = Duration::from_secs(10);

pub struct Exports {
    parts: WhenReady,
    stop: Stop,
    streams: StreamLimiter,
}

impl Exports {
    pub fn new(parts: WhenReady, stop: Stop) -> Self {
        Self { parts, stop, streams: StreamLimiter::new("exports", MAX_EXPORTS) }
    }

    fn start(&self, request: &Request<v1::ExportRequest>) -> Result<Response<ReplyStream>> {
        let (context, request) = (CallContext::of(request.extensions()), request.get_ref());
        let Parts { cache, leaders, .. } = self.parts.get()?;
        let first = Arc::clone(&cache.catalog());
        let selection = Selection::parse(&first.schema, &request.otypes, &request.atypes)?;
        if first
            .schema
            .declared_assoc_types()
            .any(|it| first.schema.is_filling(it.number) && selection.has_atype(it.number))
        {
            return Err(tao_model::Cause::SchemaChanging
                .because("an inverse is still being filled; wait for that with `tao jobs wait`"));
        }
        let export =
            Export { cache: Arc::clone(cache), leaders: Arc::clone(leaders), selection, first };
        Ok(self.streams.reserve(context)?.open(&self.stop, |sender| export.run(sender)))
    }
}

#[tonic::async_trait]
impl ExportService for Exports {
    type ExportStream = ReplyStream;

    async fn export(
        &self,
        request: Request<v1::ExportRequest>,
    ) -> Result<Response<ReplyStream>, Status> {
        self.start(&request).map_err(to_status)
    }
}

struct Export {
    cache: Arc<ReadThrough>,
    leaders: Arc<Leaders>,
    selection: Selection,
    /// The catalog at the start. It picks which side of each pair to export, which must not change.
    first: Arc<Catalog>,
}

/// An encoded page, and the scan for the next page if there is one.
type Page = (Vec<u8>, Option<Scan>);

impl Export {
    async fn run(self, sender: StreamSender) -> Result<()> {
        let sharding = self.cache.catalog().sharding;
        for sweep in self.selection.sweeps(self.first.level) {
            let scans = sharding.shards().map(move |shard| Scan { shard, sweep, limit: PAGE_ROWS });
            let mut firsts =
                stream::iter(scans).map(|scan| self.page(scan)).buffered(SHARDS_AHEAD).boxed();
            while let Some(mut page) = firsts.next().await.transpose()? {
                loop {
                    let (message, next) = page;
                    if !message.is_empty() {
                        sender.send(message).await;
                    }
                    let Some(scan) = next else { break };
                    page = self.page(scan).await?;
                }
            }
        }
        Ok(())
    }

    async fn page(&self, mut scan: Scan) -> Result<Page> {
        let (mut backoff, mut deadline) = (Backoff::default(), None);
        loop {
            match self.try_page(scan).await {
                Err(error) if error.reason == Reason::ReplyTooLarge && scan.limit > 1 => {
                    scan.limit = scan.limit.div_ceil(8);
                }
                // Time from the first failure, since a slow caller can leave this future unpolled.
                Err(error)
                    if error.reason.is_retryable()
                        && !deadline.get_or_insert(Deadline::after(TIMEOUT)).has_passed() =>
                {
                    sleep(backoff.pause(error.retry_after)).await;
                }
                page => return page,
            }
        }
    }

    async fn try_page(&self, scan: Scan) -> Result<Page> {
        let rows = self.leaders.scan(scan).await?;
        // Grow the limit again, so that a few large rows do not slow the rest of the shard.
        let next =
            scan.after(&rows).map(|next| Scan { limit: PAGE_ROWS.min(next.limit * 2), ..next });
        Ok((self.render(&self.cache.catalog().schema, &rows)?, next))
    }

    fn render(&self, schema: &Schema, rows: &Scanned) -> Result<Vec<u8>> {
        let mut out = Vec::new();
        for object in rows.objects.iter().filter(|object| {
            self.selection.has_otype(object.otype) && !schema.is_dropped(object.otype)
        }) {
            let otype = schema.object_type(object.otype)?;
            let object = Object { fields: otype.fields.rewrite(&object.fields), ..*object };
            render::object(&mut out, 1, (&otype.name, &Default::default()), object.borrowed());
        }
        for (list, assoc) in
            rows.assocs.iter().filter(|(list, _)| self.selection.has_atype(list.atype))
        {
            let atype = schema.assoc_type(list.atype)?;
            // Claims and timers follow from the other rows.
            if schema.is_declared(list.atype) && self.stands_for_pair(schema, atype, *list, assoc) {
                let assoc = Assoc { fields: atype.fields.rewrite(&assoc.fields), ..*assoc };
                render::association(
                    &mut out,
                    2,
                    (&atype.name, &Default::default()),
                    list.id1,
                    &assoc,
                );
            }
        }
        Ok(out)
    }

    /// Whether to export this side of a pair. If both types are selected, only one side is
    /// exported: the side whose section of the schema names the other as its inverse.
    fn stands_for_pair(
        &self,
        schema: &Schema,
        atype: &AssocType,
        list: ListKey,
        assoc: &Assoc,
    ) -> bool {
        let earlier = self
            .first
            .schema
            .assoc_type(atype.number)
            .ok()
            .filter(|it| it.inverse == atype.inverse);
        let (schema, atype) = earlier.map_or((schema, atype), |atype| (&self.first.schema, atype));
        let inverse =
            schema.inverse_of(atype).filter(|inverse| self.selection.has_atype(inverse.number));
        inverse.is_none_or(|inverse| {
            (atype.is_implied, atype.number, list.id1)
                <= (inverse.is_implied, inverse.number, assoc.id2)
        })
    }
}
