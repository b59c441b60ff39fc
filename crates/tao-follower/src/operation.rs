//! The operations of a `Batch` or `Pipeline`, and their outcomes.

use std::sync::Arc;

use futures_util::FutureExt;
use futures_util::future::BoxFuture;
use prost::Message;
use tao_cache::{Now, View};
use tao_link::Deadline;
use tao_model::{Catalog, Error, Reason, Result, Schema};
use tao_node::access::ReadOnly;
use tao_node::telemetry::metrics;
use tao_proto::request::{check_size, malformed, tag_of};
use tao_proto::v1::operation::Call;
use tao_proto::v1::outcome::Reply;
use tao_proto::{v1, wire};

use crate::graph::Graph;
use crate::read::{Read, ReadRequest};
use crate::render;

/// No outcome of a write, and no error, takes more than this.
pub const SMALL_OUTCOME_BYTES: usize = Error::MAX_MESSAGE_BYTES + 64;
/// What an outcome adds around a read's response.
const FRAMING_BYTES: usize = 24;

/// An operation that could not be answered at once.
pub enum Waiting {
    Read(TaggedRead, Deadline),
    /// Already on its way to the leader. Ends with the encoded outcome.
    Write(BoxFuture<'static, Vec<u8>>),
}

pub struct TaggedRead {
    tag: u64,
    outcome_field: u8,
    read: Read,
}

/// The call that carries operations.
pub struct Carrier {
    pub graph: Arc<Graph>,
    pub deadline: Deadline,
    pub read_only: Option<ReadOnly>,
}

impl Carrier {
    /// Appends the operation's outcome to `out`, in at most `max_bytes`, unless it has to wait.
    #[inline]
    pub fn begin(
        &self,
        encoded: &[u8],
        now: Now,
        out: &mut Vec<u8>,
        max_bytes: usize,
    ) -> Option<Waiting> {
        let Self { graph, deadline, read_only } = self;
        let catalog = graph.mirror.catalog();
        let decoded = check_size(encoded.len())
            .and_then(|()| v1::Operation::decode(encoded).map_err(malformed));
        let tag = decoded.as_ref().map_or_else(|_| tag_of(encoded), |operation| operation.tag);
        let timeout_ms = decoded.as_ref().map_or(0, |operation| operation.timeout_ms);
        let deadline = || deadline.earlier(Deadline::after_ms(timeout_ms));
        let read = match decoded.map(|operation| operation.call) {
            Err(error) => Err(error),
            Ok(None) => {
                Err(Reason::Malformed
                    .because("the operation has no call; set one, such as obj_get"))
            }
            Ok(Some(Call::ObjGet(request))) => TaggedRead::parse(tag, request, &catalog),
            Ok(Some(Call::AssocGet(request))) => TaggedRead::parse(tag, request, &catalog),
            Ok(Some(Call::AssocCount(request))) => TaggedRead::parse(tag, request, &catalog),
            Ok(Some(Call::AssocRange(request))) => TaggedRead::parse(tag, request, &catalog),
            Ok(Some(Call::AssocTimeRange(request))) => TaggedRead::parse(tag, request, &catalog),
            Ok(Some(write)) => match read_only {
                Some(read_only) => Err(read_only.refusal()),
                None => {
                    return Some(Waiting::Write(
                        graph
                            .write(write, deadline())
                            .map(move |reply| outcome(tag, reply))
                            .boxed(),
                    ));
                }
            },
        };
        match read {
            Ok(read) => {
                let hit = graph.try_read(&catalog, &read.read, now, |view| {
                    read.append(out, &catalog.schema, view, max_bytes)
                });
                hit.is_none().then(|| Waiting::Read(read, deadline()))
            }
            Err(error) => {
                append_error(out, tag, error);
                None
            }
        }
    }
}

impl TaggedRead {
    #[inline]
    fn parse<R: ReadRequest>(tag: u64, request: R, catalog: &Catalog) -> Result<Self> {
        Ok(Self { tag, outcome_field: R::OUTCOME_FIELD, read: request.parse(catalog)? })
    }

    /// The encoded outcome. `max_bytes` is asked at the moment when the answer has arrived.
    pub async fn finish(
        self,
        graph: &Graph,
        deadline: Deadline,
        max_bytes: impl Fn() -> usize,
    ) -> Vec<u8> {
        let mut out = Vec::new();
        let show =
            |schema: &Schema, view: View<'_>| self.append(&mut out, schema, view, max_bytes());
        if let Err(error) = graph.read(&self.read, deadline, show).await {
            append_error(&mut out, self.tag, error);
        }
        out
    }

    #[inline]
    fn append(&self, out: &mut Vec<u8>, schema: &Schema, view: View<'_>, max_bytes: usize) {
        let (before, expected_bytes) = (out.len(), render::expected_bytes(&view));
        let rendered = wire::nested(out, 1, expected_bytes, |out| {
            wire::varint(out, 1, self.tag);
            wire::nested(out, self.outcome_field, expected_bytes, |out| {
                render::response(out, schema, &self.read, view, max_bytes - FRAMING_BYTES)
            })
        });
        if let Err(error) = rendered {
            out.truncate(before);
            append_error(out, self.tag, error);
        }
    }
}

fn append_error(out: &mut Vec<u8>, tag: u64, error: Error) {
    metrics::count_refusal(&error);
    wire::message(out, 1, &v1::Outcome { tag, reply: Some(Reply::Error(error.into())) });
}

fn outcome(tag: u64, reply: Reply) -> Vec<u8> {
    let mut out = Vec::new();
    match reply {
        Reply::Error(error) => append_error(&mut out, tag, error.into()),
        reply => wire::message(&mut out, 1, &v1::Outcome { tag, reply: Some(reply) }),
    }
    out
}
