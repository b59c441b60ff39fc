//! The answering end of an exchange between two servers.

use std::collections::HashMap;
use std::sync::Arc;

use bytes::Bytes;
use futures_util::future::{AbortHandle, BoxFuture, abortable};
use futures_util::{FutureExt, Stream};
use parking_lot::Mutex;
use prost::Message;
use tao_cache::Now;
use tao_link::Deadline;
use tao_model::{ClusterId, Error, Reason, Result};
use tao_proto::peer::relay::Kind::{Mend, Parcel, Write};
use tao_proto::peer::{call, reply};
use tao_proto::request::malformed;
use tao_proto::{CLUSTER_HEADER, Frames, peer, to_status, wire};
use tonic::{Request, Status};
use tracing::Instrument;

use crate::budget::{self, Account};
use crate::telemetry::{metrics, trace};
use crate::{Admission, Deferred, Handler, Multiplexer, Started, Turn};

pub type Later = BoxFuture<'static, Result<reply::Kind>>;

pub enum Step {
    Now(reply::Kind),
    /// A read, whose reply may be thrown away and made again.
    Read(Later),
    Write(Later),
}

/// Another cluster's server may have taken over an address since the caller last looked.
pub fn check_cluster<T>(request: &Request<T>, cluster: ClusterId) -> Result<(), Status> {
    if request.metadata().get(CLUSTER_HEADER).is_none_or(|named| *named != cluster.to_string()) {
        return Err(to_status(Reason::Unreachable.because("it belongs to another cluster")));
    }
    Ok(())
}

pub fn unknown_call() -> Error {
    Reason::Malformed.because("this server does not take calls of that kind")
}

/// A server, as far as it answers the calls of others.
pub trait Dispatch: Send + Sync + 'static {
    fn now(&self) -> Now;

    /// Begins a write at once. A read begins only when its future is polled.
    fn dispatch(self: &Arc<Self>, call: call::Kind, deadline: Deadline, now: Now) -> Result<Step>;
}

/// One server's stream of calls to another.
pub struct Exchange<D> {
    server: Arc<D>,
    account: Account,
    /// The reads under way, by tag, so that their caller can cancel them.
    reads: Mutex<HashMap<u64, AbortHandle>>,
}

impl<D: Dispatch> Exchange<D> {
    pub fn serve<I>(server: Arc<D>, account: Account, calls: I) -> Multiplexer<Self, I>
    where
        I: Stream<Item = Result<Frames, Status>> + Unpin,
    {
        let exchange = Self { server, account: account.clone(), reads: Mutex::default() };
        Multiplexer::new(Arc::new(exchange), account, calls)
    }

    fn step(
        self: &Arc<Self>,
        tag: u64,
        call: call::Kind,
        deadline: Deadline,
        turn: Turn,
    ) -> Result<Step> {
        // Pulls keep hits right, and are few.
        let is_refused = turn.admission != Admission::Open && !matches!(call, call::Kind::Pull(_));
        let is_write = match &call {
            call::Kind::Relay(relay) => matches!(relay.kind, Some(Write(_) | Mend(_) | Parcel(_))),
            call => matches!(call, call::Kind::Write(_)),
        };
        // Writes that pile up before a slow database must leave room for reads.
        if is_write && (is_refused || !self.account.has_room_for_bulk()) {
            return Err(budget::no_room());
        }
        match self.server.dispatch(call, deadline, turn.now)? {
            Step::Read(_) if is_refused => Err(budget::no_room()),
            Step::Read(read) => {
                let ((read, handle), exchange) = (abortable(read), Arc::clone(self));
                self.reads.lock().insert(tag, handle);
                Ok(Step::Read(Box::pin(read.map(move |answer| {
                    exchange.reads.lock().remove(&tag);
                    answer.unwrap_or_else(|_| Err(Reason::Expired.because("the caller has gone")))
                }))))
            }
            step => Ok(step),
        }
    }
}

impl<D: Dispatch> Handler for Exchange<D> {
    /// More than another server ever sends, so that its writes cannot hold up its reads or pings.
    const MAX_WAITING: (usize, usize) = (32_768, 64 << 20);

    fn now(&self) -> Now {
        self.server.now()
    }

    fn start(self: &Arc<Self>, encoded: &Bytes, turn: Turn, out: &mut Vec<u8>) -> Started {
        let mut call = peer::Call::default();
        let decoded = call.merge(encoded.clone()).map_err(malformed);
        if let Some(call::Kind::Cancel(tag)) = call.kind {
            self.reads.lock().get(&tag).inspect(|read| read.abort());
            return Started::Answered;
        }
        let (tag, deadline) = (call.tag, Deadline::after_ms(call.timeout_ms));
        let span = trace::resume(name_of(call.kind.as_ref()), &call.traceparent);
        let step = decoded.and_then(|()| {
            span.in_scope(|| self.step(tag, call.kind.ok_or_else(unknown_call)?, deadline, turn))
        });
        let (answer, is_repeatable) = match step {
            Ok(Step::Read(answer)) => (answer, true),
            Ok(Step::Write(answer)) => (answer, false),
            Ok(Step::Now(kind)) => return append(out, tag, Ok(kind)),
            Err(error) => return append(out, tag, Err(error)),
        };
        let reply = answer.map(move |answer| {
            let mut out = Vec::new();
            append(&mut out, tag, answer);
            out
        });
        Started::Deferred(Deferred { reply: reply.instrument(span).boxed(), is_repeatable })
    }
}

fn name_of(call: Option<&call::Kind>) -> &'static str {
    match call {
        Some(call::Kind::Fetch(_)) => "fetch",
        Some(call::Kind::Pull(_)) => "pull",
        Some(call::Kind::Write(_)) => "commit",
        Some(call::Kind::Read(_)) => "forwarded read",
        Some(call::Kind::Sync(_)) => "word of a write",
        Some(call::Kind::Relay(_)) => "relayed call",
        _ => "exchange",
    }
}

fn append(out: &mut Vec<u8>, tag: u64, answer: Result<reply::Kind>) -> Started {
    let kind = answer
        .inspect_err(metrics::count_refusal)
        .unwrap_or_else(|error| reply::Kind::Error(error.into()));
    wire::message(out, 1, &peer::Reply { tag, kind: Some(kind) });
    Started::Answered
}
