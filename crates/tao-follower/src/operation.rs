//! The operations of a `Batch` or `Pipeline`, and their outcomes.

use std::sync::Arc;
use std::time::Duration;

use futures_util::FutureExt;
use futures_util::future::BoxFuture;
use prost::Message;
use tao_cache::{Now, View};
use tao_link::Deadline;
use tao_model::{Catalog, Error, Reason, Result, Schema};
use tao_node::CallContext;
use tao_node::access::ReadOnly;
use tao_node::budget::Account;
use tao_node::telemetry::metrics;
use tao_proto::request::{check_size, malformed, tag_of};
use tao_proto::v1::operation::Call;
use tao_proto::v1::outcome::Reply;
use tao_proto::{v1, wire};

use crate::graph::Graph;
use crate::read::{Read, ReadRequest};
use crate::render;
use crate::room::{self, NoRoom};

/// No outcome of a write, and no error, takes more than this.
pub const SMALL_OUTCOME_BYTES: usize = Error::MAX_MESSAGE_BYTES + 64;
/// What an outcome adds around a read's response.
const FRAMING_BYTES: usize = 24;

/// An operation that could not be answered at once. Nothing has been done for it yet.
pub struct Waiting {
    pub work: Work,
    timeout_ms: u32,
}

pub enum Work {
    Read(TaggedRead),
    /// With its tag.
    Write(u64, Box<Call>),
}

impl Waiting {
    pub fn refuse(self, out: &mut Vec<u8>, error: Error) {
        let (Work::Read(TaggedRead { tag, .. }) | Work::Write(tag, _)) = self.work;
        append_error(out, tag, error);
    }
}

pub struct TaggedRead {
    tag: u64,
    outcome_field: u8,
    read: Read,
}

/// The call that carries operations.
pub struct Carrier {
    pub graph: Arc<Graph>,
    pub context: CallContext,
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
        let Self { graph, context, read_only, .. } = self;
        let catalog = graph.mirror.catalog();
        let decoded = check_size(encoded.len())
            .and_then(|()| v1::Operation::decode(encoded).map_err(malformed));
        let tag = decoded.as_ref().map_or_else(|_| tag_of(encoded), |operation| operation.tag);
        let timeout_ms = decoded.as_ref().map_or(0, |operation| operation.timeout_ms);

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
                None => return Some(Waiting { work: Work::Write(tag, write.into()), timeout_ms }),
            },
        };
        match read {
            Ok(read) => {
                let hit = graph.try_read(&catalog, &read.read, now, |view| {
                    read.append(&context.account, out, &catalog.schema, view, max_bytes)
                });
                (!matches!(hit, Some(Ok(()))))
                    .then_some(Waiting { work: Work::Read(read), timeout_ms })
            }
            Err(error) => {
                append_error(out, tag, error);
                None
            }
        }
    }

    /// That of an operation that arrived `waited` ago.
    pub fn deadline_of(&self, waiting: &Waiting, waited: Duration) -> Deadline {
        let timeout =
            Some(Duration::from_millis(waiting.timeout_ms.into())).filter(|it| !it.is_zero());
        self.deadline
            .earlier(self.context.deadline(timeout.map(|time| time.saturating_sub(waited))))
    }

    /// Sends a write on its way at once. The wait ends with the encoded outcome.
    pub fn write(&self, tag: u64, call: Call, deadline: Deadline) -> BoxFuture<'static, Vec<u8>> {
        self.graph.write(call, deadline).map(move |reply| outcome(tag, reply)).boxed()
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
        Carrier { graph, context, .. }: &Carrier,
        deadline: Deadline,
        max_bytes: impl Fn() -> usize,
    ) -> Vec<u8> {
        let (mut out, account) = (Vec::new(), &context.account);
        let show = |schema: &Schema, view: View<'_>| {
            let appended = self.append(account, &mut out, schema, view, max_bytes());
            // What was rendered and then taken back would stay allocated.
            out.shrink_to(2 * out.len());
            appended
        };
        if let Err(error) = room::read(graph, &self.read, (account, deadline), show).await {
            append_error(&mut out, self.tag, error);
        }
        out
    }

    #[inline]
    fn append(
        &self,
        account: &Account,
        out: &mut Vec<u8>,
        schema: &Schema,
        view: View<'_>,
        max_bytes: usize,
    ) -> Result<(), NoRoom> {
        let expected_bytes = render::expected_bytes(&view);
        let render = |out: &mut Vec<u8>| {
            wire::nested(out, 1, expected_bytes, |out| {
                wire::varint(out, 1, self.tag);
                wire::nested(out, self.outcome_field, expected_bytes, |out| {
                    render::response(out, schema, &self.read, view, max_bytes - FRAMING_BYTES)
                })
            })
        };
        if let Err(error) = room::append(account, out, expected_bytes.min(max_bytes), render)? {
            append_error(out, self.tag, error);
        }
        Ok(())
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
