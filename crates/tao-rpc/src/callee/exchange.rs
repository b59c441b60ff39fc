//! The answering end of an `Exchange` stream between two servers.

use std::collections::HashMap;
use std::sync::Arc;

use bytes::Bytes;
use futures_util::future::{AbortHandle, BoxFuture, abortable};
use futures_util::{FutureExt, Stream};
use parking_lot::Mutex;
use prost::Message;
use tao_model::{Cause, ClusterId, Error, Reason, Result};
use tao_proto::peer::{call, reply};
use tao_proto::request::malformed;
use tao_proto::{CLUSTER_HEADER, CallClass, Frames, peer, to_status, wire};
use tonic::{Request, Status};
use tracing::Instrument;

use crate::budget::{self, Account};
use crate::{Admission, Deadline, Deferred, Handler, Multiplexer, StartConditions, Started, trace};

/// What a server does with a call.
pub enum Handling {
    Answered(reply::Kind),
    /// A read that must wait. Its reply may be thrown away and made again.
    Read(BoxFuture<'static, Result<reply::Kind>>),
    /// A write, which has begun already.
    Write(BoxFuture<'static, Result<reply::Kind>>),
}

/// Refuses another cluster's caller, which can happen when an address is reused.
pub fn check_cluster<T>(request: &Request<T>, cluster: ClusterId) -> Result<(), Status> {
    if request.metadata().get(CLUSTER_HEADER).is_none_or(|named| *named != cluster.to_string()) {
        return Err(to_status(Cause::WrongServer.because("it belongs to another cluster")));
    }
    Ok(())
}

pub fn unknown_call() -> Error {
    Reason::Malformed.because("this server does not take calls of that kind")
}

/// The part of a server that answers the calls of other servers.
pub trait Dispatch: Send + Sync + 'static {
    /// As [`Handler::Now`].
    type Now: Copy;

    fn now(&self) -> Self::Now;

    /// Begins a write at once. A read begins only when its future is polled.
    fn dispatch(
        self: &Arc<Self>,
        call: call::Kind,
        deadline: Deadline,
        now: Self::Now,
    ) -> Result<Handling>;

    /// Counts a call that has ended in an error.
    fn count_refusal(error: &Error);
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

    fn admit(
        self: &Arc<Self>,
        tag: u64,
        call: call::Kind,
        deadline: Deadline,
        terms: StartConditions<D::Now>,
    ) -> Result<Handling> {
        let (class, _) = call.describe();
        let is_refused = terms.admission != Admission::Open && class != CallClass::Pull;
        // Writes that queue for a slow database must leave memory for reads.
        if class == CallClass::Write && (is_refused || !self.account.has_room_for_bulk()) {
            return Err(budget::no_room());
        }
        match self.server.dispatch(call, deadline, terms.now)? {
            Handling::Read(_) if is_refused => Err(budget::no_room()),
            Handling::Read(read) => {
                let ((read, handle), exchange) = (abortable(read), Arc::clone(self));
                self.reads.lock().insert(tag, handle);
                Ok(Handling::Read(Box::pin(read.map(move |answer| {
                    exchange.reads.lock().remove(&tag);
                    answer.unwrap_or_else(|_| Err(Reason::Expired.because("the caller has gone")))
                }))))
            }
            handling @ (Handling::Answered(_) | Handling::Write(_)) => Ok(handling),
        }
    }

    fn append(out: &mut Vec<u8>, tag: u64, answer: Result<reply::Kind>) -> Started {
        let answer = answer.inspect_err(D::count_refusal);
        let kind = answer.unwrap_or_else(|error| reply::Kind::Error(error.into()));
        wire::message(out, 1, &peer::Reply { tag, kind: Some(kind) });
        Started::Answered
    }
}

impl<D: Dispatch> Handler for Exchange<D> {
    /// Above what another server ever sends, so that its writes cannot hold up its reads or pings.
    const MAX_WAITING: (usize, usize) = (32_768, 64 << 20);

    type Now = D::Now;

    fn now(&self) -> D::Now {
        self.server.now()
    }

    fn start(
        self: &Arc<Self>,
        encoded: &Bytes,
        terms: StartConditions<D::Now>,
        out: &mut Vec<u8>,
    ) -> Started {
        let mut call = peer::Call::default();
        let decoded = call.merge(encoded.clone()).map_err(malformed);
        if let Some(call::Kind::Cancel(tag)) = call.kind {
            self.reads.lock().get(&tag).inspect(|read| read.abort());
            return Started::Answered;
        }
        let (tag, deadline) = (call.tag, Deadline::after_ms(call.timeout_ms));
        let name = call.kind.as_ref().map_or("exchange", |kind| kind.describe().1);
        let span = trace::resume(name, &call.traceparent);
        let handling = decoded.and_then(|()| {
            span.in_scope(|| self.admit(tag, call.kind.ok_or_else(unknown_call)?, deadline, terms))
        });
        let (answer, is_repeatable) = match handling {
            Ok(Handling::Read(answer)) => (answer, true),
            Ok(Handling::Write(answer)) => (answer, false),
            Ok(Handling::Answered(kind)) => return Self::append(out, tag, Ok(kind)),
            Err(error) => return Self::append(out, tag, Err(error)),
        };
        let reply = answer.map(move |answer| {
            let mut out = Vec::new();
            Self::append(&mut out, tag, answer);
            out
        });
        Started::Deferred(Deferred { reply: reply.instrument(span).boxed(), is_repeatable })
    }
}
