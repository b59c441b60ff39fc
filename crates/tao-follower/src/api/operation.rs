//! The operations of a `Batch` or `Pipeline`, and their outcomes.

#![deny(clippy::wildcard_enum_match_arm)]

use std::sync::Arc;
use std::time::Duration;

use futures_util::FutureExt;
use futures_util::future::BoxFuture;
use prost::Message;
use tao_cache::{Now, View};
use tao_coherence::ReadThrough;
use tao_model::{Catalog, Error, Reason, Result, Schema};
use tao_proto::request::{check_size, malformed, tag_of};
use tao_proto::v1::operation::Call;
use tao_proto::v1::outcome::Reply;
use tao_proto::{v1, wire};
use tao_rpc::Deadline;
use tao_rpc::budget::Account;
use tao_server::CallContext;
use tao_server::access::ReadOnly;
use tao_server::telemetry::metrics;

use super::reply_memory::{self, NoRoom};
use crate::read::local::LocalReader;
use crate::read::lookup::{self, Lookup};
use crate::read::reader::Reader;
use crate::read::render;
use crate::read::request::{Read, ReadRequest, TaggedRead};
use crate::write::Writer;

/// No error takes more than this, and no outcome of a write without increments, except a commit's.
pub const SMALL_OUTCOME_BYTES: usize = Error::MAX_MESSAGE_BYTES + 96;

/// An operation that could not be answered at once. Nothing has been done for it yet.
pub struct Waiting {
    pub work: Work,
    timeout_ms: u32,
}

pub enum Work {
    Read(TaggedRead),
    /// A write and its tag.
    Write(u64, Box<Call>),
    Lookup(u64, Box<Lookup>),
}

impl Waiting {
    pub fn refuse(self, out: &mut Vec<u8>, error: Error) {
        let (Work::Read(TaggedRead { tag, .. }) | Work::Write(tag, _) | Work::Lookup(tag, _)) =
            self.work;
        append_error(out, tag, error);
    }
}

/// What all the operations of one `Batch` or `Pipeline` call share.
pub struct RequestContext {
    pub cache: Arc<ReadThrough>,
    pub local: Arc<LocalReader>,
    pub reader: Arc<Reader>,
    pub writer: Arc<Writer>,
    pub call: CallContext,
    pub deadline: Deadline,
    pub read_only: Option<ReadOnly>,
}

impl RequestContext {
    /// Appends the operation's outcome to `out`, in at most `max_bytes`, unless it has to wait.
    #[inline]
    pub fn begin(
        &self,
        encoded: &[u8],
        now: Now,
        out: &mut Vec<u8>,
        max_bytes: usize,
    ) -> Option<Waiting> {
        let Self { cache, reader, call, read_only, .. } = self;
        let catalog = cache.catalog();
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
            Ok(Some(Call::ObjLookup(request))) => match Lookup::parse(request, &catalog) {
                Ok(lookup) => {
                    return Some(Waiting { work: Work::Lookup(tag, lookup.into()), timeout_ms });
                }
                Err(error) => Err(error),
            },
            Ok(Some(
                write @ (Call::ObjAdd(_)
                | Call::Commit(_)
                | Call::AssocUpdate(_)
                | Call::ObjUpdate(_)
                | Call::ObjDelete(_)
                | Call::AssocAdd(_)
                | Call::AssocDelete(_)
                | Call::AssocChangeType(_)),
            )) => match read_only {
                Some(read_only) => Err(read_only.refusal()),
                None => return Some(Waiting { work: Work::Write(tag, write.into()), timeout_ms }),
            },
        };
        match read {
            Ok(read) => {
                let hit = reader.try_read(&catalog, &read.read, now, |view| {
                    read.append(&call.account, out, &catalog.schema, view, max_bytes)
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

    /// The deadline of an operation that arrived `waited` ago.
    pub fn deadline_of(&self, waiting: &Waiting, waited: Duration) -> Deadline {
        let timeout =
            Some(Duration::from_millis(waiting.timeout_ms.into())).filter(|it| !it.is_zero());
        self.deadline.earlier(self.call.deadline(timeout.map(|time| time.saturating_sub(waited))))
    }

    /// Runs a lookup and encodes its outcome. `max_bytes` is called when the answer arrives.
    pub async fn look_up(
        &self,
        tag: u64,
        lookup: Box<Lookup>,
        deadline: Deadline,
        max_bytes: impl Fn() -> usize,
    ) -> Vec<u8> {
        let (mut out, catalog, account) =
            (Vec::new(), Arc::clone(&self.cache.catalog()), &self.call.account);
        let show = |schema: &Schema, read: &Read, view: View<'_>| {
            let tagged = TaggedRead { tag, outcome_field: lookup::FIELD, read: read.clone() };
            let appended = tagged.append(account, &mut out, schema, view, max_bytes());
            out.shrink_to(2 * out.len());
            appended
        };
        if let Err(error) =
            reply_memory::look_up((&self.reader, &catalog), &lookup, (account, deadline), show)
                .await
        {
            append_error(&mut out, tag, error);
        }
        out
    }

    /// Sends a write at once. The future resolves to the encoded outcome.
    pub fn write(&self, tag: u64, call: Call, deadline: Deadline) -> BoxFuture<'static, Vec<u8>> {
        self.writer.write(call, deadline).map(move |reply| outcome(tag, reply)).boxed()
    }
}

impl TaggedRead {
    #[inline]
    fn parse<R: ReadRequest>(tag: u64, request: R, catalog: &Catalog) -> Result<Self> {
        Ok(Self { tag, outcome_field: R::FIELD, read: request.parse(catalog)? })
    }

    /// Completes the read and encodes its outcome. `max_bytes` is called when the answer arrives.
    pub async fn finish(
        self,
        RequestContext { reader, call, .. }: &RequestContext,
        deadline: Deadline,
        max_bytes: impl Fn() -> usize,
    ) -> Vec<u8> {
        let (mut out, account) = (Vec::new(), &call.account);
        let show = |schema: &Schema, view: View<'_>| {
            let appended = self.append(account, &mut out, schema, view, max_bytes());
            // Free the capacity left by a reply that was rendered and then discarded.
            out.shrink_to(2 * out.len());
            appended
        };
        if let Err(error) = reply_memory::read(reader, &self.read, (account, deadline), show).await
        {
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
        let render = |out: &mut Vec<u8>| render::outcome(out, schema, self, view, max_bytes);
        if let Err(error) =
            reply_memory::append(account, out, expected_bytes.min(max_bytes), render)?
        {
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
    if let Reply::Error(error) = &reply {
        metrics::count_refusal(&error.clone().into());
    }
    wire::message(&mut out, 1, &v1::Outcome { tag, reply: Some(reply) });
    out
}
